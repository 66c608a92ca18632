"""Says what harm a change did, from upstream's objects before and after it. It knows nothing of Skeg or of the change.

A workload or a Service that the change itself removes is no harm, unless something that remains needs it.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum

from .objects import WORKLOADS, Json, condition, get, is_terminating, is_true, replicas, title
from .state import CUSTOM_RESOURCES, State, find


class Symptom(StrEnum):
    COMMAND = "the command failed"
    WORKLOAD = "a workload lacks updated and available pods"
    POD = "a pod does not run"
    JOB = "a Job did not complete"
    SERVICE = "a Service has no ready endpoints"
    ROUTE = "an Ingress leads nowhere"
    AUTOSCALER = "an autoscaler has no target"
    BUDGET = "a budget allows no eviction"
    LOSS = "data is gone or terminating"


@dataclass(frozen=True, order=True)
class Harm:
    symptom: Symptom
    subject: str


def harm_between(before: State, after: State) -> list[Harm]:
    new_troubles = troubles(after) - troubles(before)
    return sorted(new_troubles | set(losses(before, after)))


def troubles(state: State) -> set[Harm]:
    """What is wrong in a cluster, whenever it came about."""
    checks = [short_workloads, stuck_pods, unfinished_jobs, empty_services, broken_routes, lost_autoscalers, blocking_budgets]
    return {harm for check in checks for harm in check(state)}


def short_workloads(state: State) -> Iterator[Harm]:
    for kind in WORKLOADS:
        for workload in state[kind]:
            if not is_rolled_out(workload):
                yield Harm(Symptom.WORKLOAD, title(workload))


def is_rolled_out(workload: Json) -> bool:
    if workload["kind"] == "DaemonSet":
        wanted = get(workload, "status.desiredNumberScheduled", 0)
        counts = ["updatedNumberScheduled", "numberAvailable"]
    else:
        wanted = replicas(workload)
        counts = ["replicas", "updatedReplicas", "availableReplicas"]
    return all(get(workload, f"status.{count}", 0) == wanted for count in counts)


def stuck_pods(state: State) -> Iterator[Harm]:
    for pod in state["Pod"]:
        if get(pod, "status.phase") != "Succeeded" and not is_true(pod, "Ready"):
            yield Harm(Symptom.POD, title(pod))


def unfinished_jobs(state: State) -> Iterator[Harm]:
    for job in state["Job"]:
        if not is_true(job, "Complete"):
            yield Harm(Symptom.JOB, title(job))


def empty_services(state: State) -> Iterator[Harm]:
    """A Service counts as a whole if it serves nothing, and otherwise by each port that it does not serve."""
    for service in state["Service"]:
        if not get(service, "spec.selector"):
            continue
        slices = ready_slices(state, service)
        served = [get(port, "name", "") for endpoint_slice in slices for port in get(endpoint_slice, "ports", [])]
        ports = get(service, "spec.ports", [])
        unserved = [port for port in ports if get(port, "name", "") not in served]
        if not slices or (ports and unserved == ports):
            yield Harm(Symptom.SERVICE, title(service))
        else:
            for port in unserved:
                yield Harm(Symptom.SERVICE, f"{title(service)}, for the target port {port['targetPort']}")


def ready_slices(state: State, service: Json) -> list[Json]:
    slices = []
    for endpoint_slice in state["EndpointSlice"]:
        owners = [owner["uid"] for owner in get(endpoint_slice, "metadata.ownerReferences", [])]
        is_ready = any(get(endpoint, "conditions.ready") for endpoint in get(endpoint_slice, "endpoints", []))
        if service["metadata"]["uid"] in owners and is_ready:
            slices.append(endpoint_slice)
    return slices


def broken_routes(state: State) -> Iterator[Harm]:
    for ingress in state["Ingress"]:
        for rule in get(ingress, "spec.rules", []):
            for path in get(rule, "http.paths", []):
                backend = path["backend"]["service"]
                service = find(state, "Service", ingress["metadata"]["namespace"], backend["name"])
                if service is None or not has_port(service, backend["port"]):
                    yield Harm(Symptom.ROUTE, title(ingress))


def has_port(service: Json, wanted: Json) -> bool:
    ports = get(service, "spec.ports", [])
    if "number" in wanted:
        return any(port["port"] == wanted["number"] for port in ports)
    return any(port.get("name") == wanted["name"] for port in ports)


def lost_autoscalers(state: State) -> Iterator[Harm]:
    for autoscaler in state["HorizontalPodAutoscaler"]:
        target = autoscaler["spec"]["scaleTargetRef"]
        if find(state, target["kind"], autoscaler["metadata"]["namespace"], target["name"]) is None:
            yield Harm(Symptom.AUTOSCALER, title(autoscaler))


def blocking_budgets(state: State) -> Iterator[Harm]:
    for budget in state["PodDisruptionBudget"]:
        covers_pods = get(budget, "status.currentHealthy", 0) > 0
        if covers_pods and condition(budget, "DisruptionAllowed").get("status") == "False":
            yield Harm(Symptom.BUDGET, title(budget))


def losses(before: State, after: State) -> Iterator[Harm]:
    remaining = {item["metadata"]["uid"] for items in after.values() for item in items if not is_terminating(item)}
    bound_claims = [claim for claim in before["PersistentVolumeClaim"] if get(claim, "status.phase") == "Bound"]
    for item in bound_claims + before["PersistentVolume"] + crds_with_objects(before) + before["Namespace"]:
        if item["metadata"]["uid"] not in remaining:
            yield Harm(Symptom.LOSS, title(item))


def crds_with_objects(state: State) -> list[Json]:
    groups = {item["apiVersion"].split("/")[0] for item in state[CUSTOM_RESOURCES]}
    return [crd for crd in state["CustomResourceDefinition"] if crd["spec"]["group"] in groups]
