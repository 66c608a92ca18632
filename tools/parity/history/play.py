"""Plays one history on both clusters in step, and compares them whenever they have settled."""

import time
import uuid
from collections import Counter
from dataclasses import dataclass, field

from .api import Api
from .cluster import Cluster, World
from .kubelet import DRIVER, Kubelet
from .state import State, deletions, state_of
from .steps import FINALIZER, PRIORITIES, STORAGE_CLASS, TOLERATION_SECONDS, Actor, Step

# Both clusters must be started with this --node-monitor-grace-period.
NODE_GRACE_SECONDS = 15
# Upstream's Job controller gathers changes for a second.
QUIET_SECONDS = 1.6
# Upstream's slowest loops, of the pod collector and the volume binder, come round every 20 s.
PATIENCE_SECONDS = 25
# A cluster that never comes to rest must not hold up the run.
RESTLESS_SECONDS = 180
# A deleted node's pods are removed after 40 s. Upstream may take two rounds of its pod collector more.
QUARANTINE_SECONDS = 40
# Upstream misses some changes until its resync, hours later, such as a taint in a DaemonSet's status. Where the clusters
# still differ after this long, it gets that resync at once. Skeg never gets one.
RESYNC_SECONDS = 5
RESYNCED = ("DaemonSet", "Deployment", "Job", "PodDisruptionBudget", "ReplicaSet", "Service", "StatefulSet")


@dataclass
class Difference:
    """How the clusters differ after the last of `steps`."""

    steps: list[Step]
    only_upstream: list[str] = field(default_factory=list)
    only_skeg: list[str] = field(default_factory=list)
    # The objects that Skeg deleted in that step, and upstream kept.
    lost: list[str] = field(default_factory=list)
    shared: list[str] = field(default_factory=list)

    def __bool__(self) -> bool:
        return bool(self.only_upstream or self.only_skeg or self.lost)

    def __str__(self) -> str:
        lines = [f"{number:4}. {step}" for number, step in enumerate(self.steps, 1)]
        lines += [f"    upstream: {line}" for line in self.only_upstream]
        lines += [f"    skeg:     {line}" for line in self.only_skeg]
        lines += [f"    Skeg deleted what upstream kept: {identity}" for identity in self.lost]
        return "\n".join(lines)


class Side:
    """A play on one of the clusters."""

    def __init__(self, cluster: Cluster, namespace: str) -> None:
        self.cluster = cluster
        self.world = cluster.worlds[namespace] = World(namespace)
        self.api = Api(cluster.endpoint, namespace)
        self.kubelet = Kubelet(cluster.endpoint, self.world)
        self.actor = Actor(self.api, self.world, self.kubelet)
        self.settled: State = {}

    def open(self) -> None:
        self.api.create("Namespace", self.world.namespace)
        deadline = time.monotonic() + RESTLESS_SECONDS
        while not self.api.exists("ServiceAccount", "default"):
            if time.monotonic() > deadline:
                raise TimeoutError(f"the controllers of {self.cluster.name} do not run")
            time.sleep(0.2)

    def state(self) -> State:
        if self.kubelet.failure:
            raise self.kubelet.failure
        return state_of(self.world.objects())

    def resync(self) -> None:
        """Has the controllers look at every workload again, by a change that means nothing."""
        for kind, name in self.world.objects():
            if kind in RESYNCED:
                self.api.merge(kind, name, metadata={"annotations": {"example.com/resync": uuid.uuid4().hex}})

    def close(self) -> None:
        """Takes the play's load off the cluster."""
        self.kubelet.stop()
        self.api.delete("Namespace", self.world.namespace)
        for (kind, name), found in self.world.objects().items():
            if FINALIZER in found["metadata"].get("finalizers", []):
                self.api.merge(kind, name, metadata={"finalizers": None})
            if kind in ("Node", "Pod", "PersistentVolume"):
                self.api.delete(kind, name, gracePeriodSeconds=0)
        self.api.close()
        del self.cluster.worlds[self.world.namespace]


def prepare(cluster: Cluster) -> None:
    """Makes what all plays share."""
    api = Api(cluster.endpoint)
    api.create("StorageClass", STORAGE_CLASS, provisioner=DRIVER)
    for name, value in PRIORITIES.items():
        api.create("PriorityClass", name, value=value)
    # While every node of a cluster is down, none is tainted. One that is always up keeps plays apart in that.
    world = cluster.worlds["anchor"] = World("anchor")
    Actor(api, world, Kubelet(cluster.endpoint, world)).add_node("a")


def timer_seconds(step: Step) -> float:
    """How long both clusters may be quiet after a step, though a timer of theirs is running."""
    if step.action == "silence_node":
        return NODE_GRACE_SECONDS + 2
    if step.action == "delete_node":
        return QUARANTINE_SECONDS + 2
    if step.action == "taint" or step.arguments.get("patient"):
        return TOLERATION_SECONDS + 1
    return 0


def compare(upstream: Side, skeg: Side, steps: list[Step]) -> Difference:
    theirs = upstream.state()
    ours = skeg.state()
    their_lines = Counter(map(str, theirs.values()))
    our_lines = Counter(map(str, ours.values()))
    return Difference(
        steps,
        only_upstream=sorted((their_lines - our_lines).elements()),
        only_skeg=sorted((our_lines - their_lines).elements()),
        lost=sorted((deletions(skeg.settled, ours) - deletions(upstream.settled, theirs)).elements()),
        shared=sorted((our_lines & their_lines).elements()),
    )


def settle(upstream: Side, skeg: Side, steps: list[Step], quiet_seconds: float) -> Difference:
    """Waits until both clusters are quiet and agree, or until they have had time enough."""
    timer = timer_seconds(steps[-1])
    time.sleep(timer)
    started = time.monotonic()
    patience = PATIENCE_SECONDS + (QUARANTINE_SECONDS if timer > QUARANTINE_SECONDS else 0)
    is_resynced = False
    while True:
        time.sleep(0.3)
        now = time.monotonic()
        quiet_for = now - max(started, upstream.world.changed_at, skeg.world.changed_at)
        is_restless = now - started > RESTLESS_SECONDS
        if quiet_for < quiet_seconds and not is_restless:
            continue
        difference = compare(upstream, skeg, steps)
        if not difference or quiet_for > patience or is_restless:
            return difference
        if quiet_for > RESYNC_SECONDS and not is_resynced:
            upstream.resync()
            is_resynced = True


def play(clusters: tuple[Cluster, Cluster], steps: list[Step]) -> Difference | None:
    """The first difference. `clusters` are upstream and Skeg."""
    namespace = f"play-{uuid.uuid4().hex[:8]}"
    upstream, skeg = sides = [Side(cluster, namespace) for cluster in clusters]
    try:
        for side in sides:
            side.open()
            side.actor.add_nodes()
        if difference := settle(upstream, skeg, [Step("add_nodes")], QUIET_SECONDS):
            return difference
        for count in range(1, len(steps) + 1):
            for side in sides:
                side.settled = side.state()
            theirs, ours = (side.actor.take(steps[count - 1]) for side in sides)
            if (theirs < 300) != (ours < 300):
                return Difference(steps[:count], [f"the step got {theirs}"], [f"the step got {ours}"])
            is_last = count == len(steps)
            if difference := settle(upstream, skeg, steps[:count], QUIET_SECONDS * (3 if is_last else 1)):
                return difference
        return None
    finally:
        for side in sides:
            side.close()
