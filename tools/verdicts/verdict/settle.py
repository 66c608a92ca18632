"""Waits until upstream has done all that it will do about a change."""

import time
from collections.abc import Callable, Iterator

from .api import Api, NotPlayed, path_of
from .objects import WORKLOADS, Json, condition, get, is_terminating, is_true, name_of, title
from .oracle import Harm, troubles
from .state import State, read_state

POLL_SECONDS = 0.1
# How long a cluster must be still if nothing new is wrong in it. With something wrong, the caller's patience counts.
STILL_SECONDS = 0.5
LIMIT_SECONDS = 120
# The simulated nodes bring this StorageClass, and provision its volumes at once.
DEFAULT_CLASS = "standard"


def settled_state(api: Api, known: set[Harm], patience: float) -> State:
    """Returns the state once no controller has work left and no object has changed for a while.

    No status says that a controller has given up, and upstream's controllers retry after a second or two. So
    troubles beyond the `known` ones must last for `patience` seconds.
    """
    deadline = time.monotonic() + LIMIT_SECONDS + patience
    revision = ""
    state: State = {}
    changed_at = time.monotonic()
    while time.monotonic() < deadline:
        latest_revision = still_revision(api)
        if latest_revision != revision:
            revision = latest_revision
            latest = read_state(api)
            if versions(latest) != versions(state):
                changed_at = time.monotonic()
            state = latest
            continue
        if wake_overlooked_pods(api, state):
            continue
        needed = patience if troubles(state) - known else STILL_SECONDS
        if not any(work_left(state)) and time.monotonic() - changed_at >= needed:
            return state
    raise NotPlayed("upstream did not settle: " + ", ".join(work_left(state)))


def wake_overlooked_pods(api: Api, state: State) -> bool:
    """Returns whether a pod waits for claims that are bound.

    Upstream's scheduler can miss a binding, and then looks again only after five minutes, or when a claim changes.
    """
    claims = state["PersistentVolumeClaim"]
    bound = {name_of(claim): claim for claim in claims if get(claim, "status.phase") == "Bound" and not is_terminating(claim)}
    has_woken = False
    for pod in state["Pod"]:
        volumes = get(pod, "spec.volumes", [])
        names = [name for volume in volumes if (name := get(volume, "persistentVolumeClaim.claimName"))]
        is_waiting = "unbound immediate" in condition(pod, "PodScheduled").get("message", "")
        if is_waiting and names and all(name in bound for name in names):
            path = path_of("PersistentVolumeClaim", pod["metadata"]["namespace"], names[0])
            api.send("PATCH", path, {"metadata": {"annotations": {"example.com/touched": str(time.monotonic())}}})
            has_woken = True
    if has_woken:
        time.sleep(STILL_SECONDS)
    return has_woken


def still_revision(api: Api) -> str:
    """Waits for a pause in the writes. Reading only then leaves the processor to the controllers."""
    revision = api.revision()
    while True:
        time.sleep(POLL_SECONDS)
        latest = api.revision()
        if latest == revision:
            return revision
        revision = latest


def versions(state: State) -> set[tuple[str, str]]:
    return {(title(item), item["metadata"]["resourceVersion"]) for items in state.values() for item in items}


def work_left(state: State) -> Iterator[str]:
    """Names what a controller, the scheduler or a node has yet to act on."""
    for kind in [*WORKLOADS, "ReplicaSet", "PodDisruptionBudget"]:
        for item in state[kind]:
            if get(item, "status.observedGeneration") != item["metadata"]["generation"]:
                yield f"{title(item)} is not observed"
    for quota in state["ResourceQuota"]:
        if get(quota, "status.hard") != get(quota, "spec.hard"):
            yield f"{title(quota)} is not counted"
    for crd in state["CustomResourceDefinition"]:
        if not is_true(crd, "Established"):
            yield f"{title(crd)} is not established"
    for pod in state["Pod"]:
        if is_on_its_way(pod):
            yield f"{title(pod)} is on its way"
    for claim in state["PersistentVolumeClaim"]:
        # A binding that meets a conflict is tried again only after 15 seconds.
        is_provisioned = get(claim, "spec.storageClassName") == DEFAULT_CLASS
        if is_provisioned and get(claim, "status.phase") == "Pending" and not is_terminating(claim):
            yield f"{title(claim)} is being bound"
    yield from garbage(state)


def is_on_its_way(pod: Json) -> bool:
    if is_terminating(pod):
        return True
    if get(pod, "spec.nodeName"):
        return not get(pod, "status.containerStatuses")
    return bool(condition(pod, "PodScheduled").get("reason") != "Unschedulable")


def garbage(state: State) -> Iterator[str]:
    existing = {item["metadata"]["uid"] for items in state.values() for item in items}
    for kind in ["ReplicaSet", "Pod", "PersistentVolumeClaim"]:
        for item in state[kind]:
            owners = {owner["uid"] for owner in get(item, "metadata.ownerReferences", [])}
            if owners and not owners & existing and not is_terminating(item):
                yield f"{title(item)} is not collected"


def wait_until(is_met: Callable[[], object], what: str) -> None:
    deadline = time.monotonic() + LIMIT_SECONDS
    while not is_met():
        if time.monotonic() > deadline:
            raise NotPlayed(f"gave up waiting until {what}")
        time.sleep(POLL_SECONDS)
