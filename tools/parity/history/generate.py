"""Makes a random history from a seed."""

import random
from collections.abc import Callable

from differ.tree import Json

from .kubelet import BROKEN_IMAGE, NODES
from .steps import PRIORITIES, Step

WORKLOADS = {"web": "Deployment", "plain": "ReplicaSet", "db": "StatefulSet", "agent": "DaemonSet", "batch": "Job"}
STEPS = 14


class Generator:
    """Remembers what it has made, so that most steps find their object."""

    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed)
        self.apps = self.random.sample(sorted(WORKLOADS), self.random.choice([1, 1, 2]))
        # Kinds and names.
        self.made: list[tuple[str, str]] = []
        self.names = 0

    def history(self) -> list[Step]:
        makers: dict[Callable[[], list[Step]], int] = {
            self.edit_workload: 30,
            self.touch_pod: 25,
            self.touch_node: 15,
            self.obstruct: 12,
            self.delete: 8,
            self.hold: 4,
            self.create_workload: 4,
            self.create_service: 5,
            self.create_dependent: 4,
            self.create_pod: 5,
            self.create_budget: 3,
            self.create_quota: 2,
            lambda: [Step("let_go")]: 4,
        }
        steps = [step for app in self.apps for step in self.create_workload(app)]
        while len(steps) < STEPS:
            steps += self.random.choices(list(makers), list(makers.values()))[0]()
        return steps + ([Step("delete_namespace")] if self.chance(10) else [])

    def chance(self, percent: int) -> bool:
        return self.random.randrange(100) < percent

    def pick(self, *choices: Json) -> Json:
        return self.random.choice(choices)

    def app(self) -> str:
        return self.random.choice(self.apps)

    def preference(self) -> str:
        return "".join(self.random.sample(NODES, 2))

    def new_name(self, prefix: str) -> str:
        self.names += 1
        return f"{prefix}{self.names}"

    def retention(self) -> Json:
        policy = {"whenScaled": self.pick("Retain", "Delete"), "whenDeleted": self.pick("Retain", "Delete")}
        return {"persistentVolumeClaimRetentionPolicy": policy}

    def job_spec(self) -> Json:
        spec = {"parallelism": self.random.randint(1, 3), "backoffLimit": self.pick(0, 1, 6)}
        if self.chance(80):
            spec |= {"completions": self.random.randint(1, 4), "completionMode": self.pick("Indexed", "NonIndexed")}
        if spec.get("completionMode") == "Indexed" and self.chance(40):
            spec |= {"backoffLimitPerIndex": self.pick(0, 1)}
        ignore = {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]}
        return spec | self.pick({}, {"podReplacementPolicy": "Failed"}, {"podFailurePolicy": {"rules": [ignore]}})

    def workload_spec(self, kind: str) -> Json:
        replicas = {"replicas": self.random.randint(1, 4)}
        history = {"revisionHistoryLimit": self.pick(0, 1, 10)}
        limits = self.pick({}, {"maxSurge": 1, "maxUnavailable": 0}, {"maxSurge": 0, "maxUnavailable": 2})
        if kind == "Deployment":
            return replicas | history | {"strategy": {"type": "Recreate"} if self.chance(25) else {"rollingUpdate": limits}}
        if kind == "StatefulSet":
            return replicas | history | self.retention() | {"podManagementPolicy": self.pick("OrderedReady", "Parallel")}
        if kind == "DaemonSet":
            # With a rolling update that stalls, which node came first is up to chance.
            everywhere = self.pick({"maxUnavailable": 3}, {"maxSurge": 3, "maxUnavailable": 0})
            return history | {"updateStrategy": {"type": "OnDelete"} if self.chance(20) else {"rollingUpdate": everywhere}}
        return self.job_spec() if kind == "Job" else replicas

    def create_workload(self, app: str = "") -> list[Step]:
        app = app or self.app()
        kind = WORKLOADS[app]
        self.made.append((kind, app))
        pods: Json = {"prefers": self.preference()}
        if kind in ("ReplicaSet", "StatefulSet") and self.chance(40):
            pods["spread"] = self.pick("apart", "even")
        pods |= {"tolerates": True} if self.chance(20) else {}
        pods |= {"held": True} if self.chance(15) else {}
        spec = self.workload_spec(kind)
        if spec.get("podManagementPolicy") == "Parallel":
            # Pods that are made at once reach the scheduler in any order, and these have names.
            pods.pop("spread", None)
        claims = {"claims": True} if kind == "StatefulSet" and self.chance(70) else {}
        return [Step("create_workload", {"kind": kind, "name": app, "pods": pods, "spec": spec} | claims)]

    def edit_workload(self) -> list[Step]:
        app = self.app()
        kind = WORKLOADS[app]
        target = {"kind": kind, "name": app}
        if kind == "Job":
            return [
                Step("edit", target | {"spec": self.pick({"suspend": self.chance(50)}, {"parallelism": self.pick(0, 1, 2, 3)})})
            ]
        if kind == "DaemonSet" or self.chance(35):
            return [Step("set_image", target | {"image": self.pick("v1", "v2", "v3", BROKEN_IMAGE)})]
        spec = {"replicas": self.random.randint(0, 5)}
        if kind == "Deployment" and self.chance(10):
            return [Step("create_twin", {"name": app, "suffix": self.new_name("twin"), "replicas": self.pick(0, 1)})]
        if kind == "Deployment" and self.chance(25):
            spec = {"paused": self.chance(50)}
        if kind == "StatefulSet" and self.chance(35):
            partition = {"updateStrategy": {"rollingUpdate": {"partition": self.pick(0, 1, 2)}}}
            spec = self.pick(self.retention(), partition, {"ordinals": {"start": self.pick(0, 1)}})
        return [Step("edit", target | {"spec": spec})]

    def touch_pod(self) -> list[Step]:
        app = self.app()
        deeds = ["unready", "ready", "Failed", "Succeeded", "delete", "force", "evict", "hold", "stick", "relabel", "disown"]
        deeds += ["Succeeded", "Succeeded", "Failed"] if WORKLOADS[app] == "Job" else []
        return [Step("on_pod", {"app": app, "index": self.random.randrange(5), "do": self.random.choice(deeds)})]

    def obstruct(self) -> list[Step]:
        """An obstacle, and then something that runs into it. Such pairs would seldom come about by chance."""
        app = self.app()
        pod = {"app": app, "index": self.pick(0, 0, 1, -1)}
        target = self.target()
        obstacle = Step("on_pod", pod | {"do": self.pick("unready", "stick", "hold")})
        size = "parallelism" if WORKLOADS[app] == "Job" else "replicas"
        shrinking = Step("edit", {"kind": WORKLOADS[app], "name": app, "spec": {size: 1}})
        choices = [
            [obstacle, Step("on_pod", pod | {"do": self.pick("delete", "evict")})],
            [obstacle, *(self.edit_workload() if WORKLOADS[app] == "DaemonSet" else [shrinking])],
            [Step("hold", target), Step("delete", target | {"policy": self.pick("Background", "Foreground", "Orphan")})],
        ]
        return self.random.choice(choices)

    def touch_node(self) -> list[Step]:
        node = {"node": self.random.choice(NODES)}
        out_of_service = Step("taint", node | {"effect": "NoExecute", "key": "node.kubernetes.io/out-of-service"})
        choices: list[tuple[list[Step], int]] = [
            ([Step("cordon", node | {"on": self.chance(70)})], 5),
            ([Step("taint", node | {"effect": self.pick("NoSchedule", "NoExecute", "NoExecute")})], 6),
            ([Step("taint", node | {"effect": ""})], 3),
            ([Step("report_node", node | {"ready": "False"})], 3),
            ([Step("report_node", node | {"ready": "True"})], 2),
            ([Step("silence_node", node)], 2),
            ([Step("silence_node", node), out_of_service], 1),
            ([Step("delete_node", node)], 1),
        ]
        return self.random.choices([steps for steps, _ in choices], [weight for _, weight in choices])[0]

    def target(self) -> Json:
        kind, name = self.random.choice(self.made)
        if kind == "StatefulSet" and self.chance(25):
            return {"kind": "PersistentVolumeClaim", "name": f"data-db-{self.pick(0, 1)}"}
        return {"kind": kind, "name": name}

    def delete(self) -> list[Step]:
        target = self.target()
        steps = [Step("delete", target | {"policy": self.pick("Background", "Foreground", "Orphan")})]
        return steps + (self.create_workload(target["name"]) if target["kind"] == WORKLOADS.get(target["name"]) else [])

    def hold(self) -> list[Step]:
        return [Step("hold", self.target())]

    def create(self, kind: str, name: str, **fields: Json) -> list[Step]:
        self.made.append((kind, name))
        return [Step("create", {"kind": kind, "name": name, "fields": fields})]

    def create_service(self) -> list[Step]:
        name = self.new_name("service")
        spec: Json = {"ports": [{"port": 80}], "clusterIP": self.pick("", "None"), "publishNotReadyAddresses": self.chance(25)}
        if self.chance(75):
            return self.create("Service", name, spec=spec | {"selector": {"app": self.app()}})
        copied = {"labels": {"endpoints.kubernetes.io/managed-by": "endpoint-controller"}}
        subsets = [{"addresses": [{"ip": "192.0.2.1"}], "ports": [{"port": 80}]}]
        return self.create("Endpoints", name, metadata=copied, subsets=subsets) + self.create("Service", name, spec=spec)

    def create_dependent(self) -> list[Step]:
        owners = []
        for kind, name in sorted(set(self.random.choices(self.made, k=self.pick(1, 1, 2)))):
            owner = {"kind": kind, "name": name, "blockOwnerDeletion": self.chance(50)}
            owners.append(owner | ({"apiVersion": "apps/v1beta1"} if self.chance(15) else {}))
        name = self.new_name("dependent")
        self.made.append(("ConfigMap", name))
        return [Step("create_dependent", {"name": name, "owners": owners})]

    def create_pod(self) -> list[Step]:
        if self.chance(50):
            app = self.pick(self.app(), "stray")
            return [
                Step(
                    "create_pod",
                    {"name": self.new_name("bare"), "app": app, "prefers": self.preference(), "patient": self.chance(40)},
                )
            ]
        rivals = {"app": "stray", "prefers": self.preference()}
        priorities = self.random.sample(sorted(PRIORITIES), 2)
        return [
            Step("create_pod", rivals | {"name": self.new_name("bare"), "priority": it, "slots": self.pick(1, 2, 2)})
            for it in priorities
        ]

    def create_budget(self) -> list[Step]:
        demand = {self.pick("minAvailable", "maxUnavailable"): self.pick(0, 1, 2, "50%")}
        app = self.app()
        # Upstream tells only one of a pod's budgets of its changes, so each workload has one at most.
        return self.create("PodDisruptionBudget", f"for-{app}", spec=demand | {"selector": {"matchLabels": {"app": app}}})

    def create_quota(self) -> list[Step]:
        hard = {"pods": "100", "persistentvolumeclaims": "100", "count/replicasets.apps": "100"}
        return self.create("ResourceQuota", "usage", spec={"hard": hard})


def generate(seed: int) -> list[Step]:
    return Generator(seed).history()
