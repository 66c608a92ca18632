"""Changes to what pods request. A node has 16 CPUs and 64Gi of memory."""

from random import Random

from ..objects import main_container, title
from ..parts import add_workload
from ..stack import Stack
from .edits import NODES, Change, pick, section, set_request


def large_request(stack: Stack, random: Random) -> str:
    workload = pick(random, stack.workloads())
    resource, quantity = random.choice([("cpu", "3"), ("cpu", "9"), ("cpu", "17"), ("memory", "40Gi"), ("memory", "256Gi")])
    set_request(workload, resource, quantity)
    return f"have {title(workload)} request {quantity} of {resource}"


def one_replica_for_each_node(stack: Stack, random: Random) -> str:
    workload = pick(random, stack.scalable_workloads())
    count = random.randint(NODES - 1, NODES + 1)
    workload["spec"]["replicas"] = count
    set_request(workload, "cpu", "9")
    return f"run {count} replicas of {title(workload)} with 9 CPUs each"


def low_limit(stack: Stack, random: Random) -> str:
    workload = pick(random, stack.workloads())
    limit = random.choice(["16Mi", "2Gi"])
    resources = section(main_container(workload), "resources")
    section(resources, "limits")["memory"] = limit
    return f"limit {title(workload)} to {limit}"


def extended_resource(stack: Stack, random: Random) -> str:
    workload = pick(random, stack.workloads())
    resources = section(main_container(workload), "resources")
    section(resources, "limits")["example.com/gpu"] = "1"
    return f"have {title(workload)} request a GPU"


def important_pods(stack: Stack, random: Random) -> str:
    priority_class = f"{stack.namespace}-important"
    stack.add("PriorityClass", priority_class, value=1000)
    count = random.randint(1, NODES)
    batch = add_workload(stack, "Deployment", "batch", replicas=count)
    batch["spec"]["template"]["spec"]["priorityClassName"] = priority_class
    set_request(batch, "cpu", "16")
    return f"add {count} important pods that need a whole node each"


CHANGES: list[Change] = [large_request, large_request, one_replica_for_each_node, low_limit, extended_resource, important_pods]
