"""Changes to the ports of containers and Services."""

from random import Random

from ..objects import Json, get, main_container, pod_spec, title
from ..stack import Stack
from .edits import NODES, Change, append, pick


def services_with_ports(stack: Stack) -> list[Json]:
    return [service for service in stack.services_with_pods() if get(service, "spec.ports")]


def rename_container_port(stack: Stack, random: Random) -> str:
    workload = pick(random, [workload for workload in stack.workloads() if get(main_container(workload), "ports")])
    port = random.choice(main_container(workload)["ports"])
    port["name"] = "renamed"
    return f"rename the port {port['containerPort']} of {title(workload)}"


def target_port(stack: Stack, random: Random) -> str:
    service = pick(random, services_with_ports(stack))
    port = random.choice(service["spec"]["ports"])
    port["targetPort"] = "missing"
    return f"point the port {port['port']} of {title(service)} at a name that no container has"


def service_port(stack: Stack, random: Random) -> str:
    service = pick(random, services_with_ports(stack))
    field, value = random.choice([("port", 8000), ("name", "public")])
    service["spec"]["ports"][0][field] = value
    return f"change the {field} of the first port of {title(service)}"


def add_service_port(stack: Stack, random: Random) -> str:
    service = pick(random, services_with_ports(stack))
    first = service["spec"]["ports"][0]
    number = random.choice([first["port"], 9999])
    append(service["spec"], "ports", first | {"name": "extra", "port": number})
    return f"add the port {number} to {title(service)}"


def node_port(stack: Stack, random: Random) -> str:
    services = services_with_ports(stack)
    pick(random, services)
    # Upstream allocates from the start of the range last, so this port is free unless two Services ask for it.
    number = random.choice([30001, 30001, 8443])
    for service in services[:2]:
        service["spec"]["type"] = "NodePort"
        service["spec"]["ports"][0]["nodePort"] = number
    return f"give the node port {number} to " + " and ".join(title(service) for service in services[:2])


def host_port(stack: Stack, random: Random) -> str:
    workload = pick(random, [workload for workload in stack.scalable_workloads() if not pod_spec(workload).get("hostNetwork")])
    number = random.choice([9100, 9200])
    append(main_container(workload), "ports", {"name": "host", "containerPort": number, "hostPort": number})
    count = random.randint(NODES - 1, NODES + 1)
    workload["spec"]["replicas"] = count
    return f"give {count} replicas of {title(workload)} the host port {number}"


CHANGES: list[Change] = [rename_container_port, target_port, service_port, add_service_port, node_port, host_port]
