"""Changes that leave something out. Helm then deletes it, whereas `kubectl apply` leaves a whole object alone."""

from random import Random

from ..objects import get, title
from ..stack import Stack
from .edits import Change, maybe_restart, pick


def drop(*kinds: str) -> Change:
    def change(stack: Stack, random: Random) -> str:
        item = pick(random, stack.of_kind(*kinds))
        stack.manifests.remove(item)
        return f"drop {title(item)}" + maybe_restart(stack.users_of(item), random)

    return change


def drop_component(stack: Stack, random: Random) -> str:
    workload = pick(random, stack.workloads())
    for service in stack.services_with_pods():
        if stack.selected_by(service["spec"]["selector"]) == [workload]:
            stack.manifests.remove(service)
    stack.manifests.remove(workload)
    return f"drop {title(workload)} and its Services"


def drop_key(stack: Stack, random: Random) -> str:
    item = pick(random, [item for item in stack.in_use("ConfigMap", "Secret") if get(item, "data")])
    key = random.choice(sorted(item["data"]))
    item["data"]["other"] = item["data"].pop(key)
    return f"drop the key {key} of {title(item)}" + maybe_restart(stack.users_of(item), random)


def drop_replica(stack: Stack, random: Random) -> str:
    stateful_set = pick(random, stack.of_kind("StatefulSet"))
    stateful_set["spec"]["replicas"] -= 1
    return f"drop a replica of {title(stateful_set)}"


CHANGES: list[Change] = [
    drop("Deployment", "DaemonSet"),
    drop("StatefulSet"),
    drop("Service"),
    drop("ConfigMap", "Secret"),
    drop("ServiceAccount"),
    drop("PersistentVolumeClaim"),
    drop("CustomResourceDefinition"),
    drop("Namespace"),
    drop_component,
    drop_key,
    drop_replica,
]
