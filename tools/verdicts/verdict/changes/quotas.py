"""Changes that set a ResourceQuota or a LimitRange, or that run into one."""

from random import Random

from ..objects import Json, replicas, title
from ..parts import add_service
from ..stack import Stack
from .edits import NODES, Change, DoesNotApply, maybe_restart, pick, set_request


def set_quota(stack: Stack, resource: str, amount: int | str) -> None:
    quotas = stack.of_kind("ResourceQuota") or [stack.add("ResourceQuota", "team", spec={"hard": {}})]
    quotas[0]["spec"]["hard"][resource] = str(amount)


def pod_count(workload: Json) -> int:
    return NODES if workload["kind"] == "DaemonSet" else replicas(workload)


def workload_under_quota(stack: Stack, random: Random) -> Json:
    if not stack.of_kind("ResourceQuota"):
        raise DoesNotApply
    return pick(random, stack.scalable_workloads())


def limit_pods(stack: Stack, random: Random) -> str:
    running = sum(pod_count(workload) for workload in stack.workloads())
    allowed = max(0, running + random.choice([-1, 0, 0, 3]))
    set_quota(stack, "pods", allowed)
    workload = pick(random, stack.workloads())
    return f"allow {allowed} pods where {running} run" + maybe_restart([workload], random)


def demand_limits(stack: Stack, random: Random) -> str:
    set_quota(stack, "limits.memory", "100Gi")
    workload = pick(random, stack.workloads())
    return "set a quota on memory limits" + maybe_restart([workload], random)


def limit_services(stack: Stack, random: Random) -> str:
    allowed = len(stack.of_kind("Service")) + random.randint(0, 1)
    set_quota(stack, "services", allowed)
    add_service(stack, "second", pick(random, stack.workloads()), 8080)
    return f"allow {allowed} Services, and add one"


def scale_under_quota(stack: Stack, random: Random) -> str:
    workload = workload_under_quota(stack, random)
    count = random.choice([5, 13])
    workload["spec"]["replicas"] = count
    return f"scale {title(workload)} to {count} under a quota"


def request_under_quota(stack: Stack, random: Random) -> str:
    workload = workload_under_quota(stack, random)
    cpus = random.choice(["1", "3", "9"])
    set_request(workload, "cpu", cpus)
    return f"have {title(workload)} request {cpus} CPUs under a quota"


def limit_range(stack: Stack, random: Random) -> str:
    most = random.choice(["32Mi", "4Gi"])
    stack.add("LimitRange", "containers", spec={"limits": [{"type": "Container", "max": {"memory": most}}]})
    workload = pick(random, stack.workloads())
    return f"limit each container to {most}" + maybe_restart([workload], random)


CHANGES: list[Change] = [limit_pods, demand_limits, limit_services, scale_under_quota, request_under_quota, limit_range]
