"""The steps that a history is made of. Each is a method of `Actor`, and does nothing if its object is not there."""

from dataclasses import dataclass, field

from differ.tree import Json

from .api import KINDS, Api
from .cluster import World
from .kubelet import NODES, SLOT, STATE, STUCK, Kubelet
from .state import line_of

FINALIZER = "example.com/hold"
STORAGE_CLASS = "disks"
PRIORITIES = {"low": 10, "high": 1000}
TAINT = "example.com/repair"
TOLERATION_SECONDS = 3
SLOTS_PER_NODE = 2
MISSING = 404
NO_UID = "00000000-0000-0000-0000-000000000001"


@dataclass(frozen=True)
class Step:
    action: str
    arguments: dict[str, Json] = field(default_factory=dict)

    def __str__(self) -> str:
        return " ".join([self.action, *(f"{name}={value}" for name, value in self.arguments.items())])


class Actor:
    """Takes steps on one cluster. Each gives a status code, which must be the same on the other."""

    def __init__(self, api: Api, world: World, kubelet: Kubelet) -> None:
        self.api = api
        self.world = world
        self.kubelet = kubelet
        self.marks = 0

    def take(self, step: Step) -> int:
        return int(getattr(self, step.action)(**step.arguments))

    def node_name(self, node: str) -> str:
        return f"{self.world.namespace}.{node}"

    def pod_spec(self, image: str, prefers: str, tolerates: bool = False) -> Json:
        """The pod goes to the first node in `prefers` that it fits: no other score comes near that preference."""
        preferences = [
            {"weight": weight, "preference": {"matchExpressions": [{"key": "letter", "operator": "In", "values": [node]}]}}
            for node, weight in zip(prefers, (100, 50))
        ]
        # Any constraint of its own turns off the spreading that the scheduler would add to the scores.
        no_spreading = {"maxSkew": 1000, "topologyKey": "letter", "whenUnsatisfiable": "DoNotSchedule"}
        return {
            "containers": [{"name": "main", "image": image}],
            "nodeSelector": {"play": self.world.namespace},
            "affinity": {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": preferences}},
            "topologySpreadConstraints": [no_spreading],
            "tolerations": [{"key": TAINT, "operator": "Exists"}] if tolerates else [],
            # Longer than any play, so that no pod's time runs out between two steps.
            "terminationGracePeriodSeconds": 3600,
        }

    def template(self, app: str, prefers: str, spread: str = "", tolerates: bool = False, held: bool = False) -> Json:
        spec = self.pod_spec("v1", prefers, tolerates)
        siblings = {"topologyKey": "letter", "labelSelector": {"matchLabels": {"app": app}}}
        if spread == "apart":
            spec["affinity"]["podAntiAffinity"] = {"requiredDuringSchedulingIgnoredDuringExecution": [siblings]}
        elif spread == "even":
            spec["topologySpreadConstraints"] = [siblings | {"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}]
        return {"metadata": {"labels": {"app": app}, "finalizers": [FINALIZER] if held else []}, "spec": spec}

    def create_workload(self, kind: str, name: str, pods: Json, spec: Json, claims: bool = False) -> int:
        template = self.template(name, **pods)
        if kind == "Job":
            template["spec"]["restartPolicy"] = "Never"
        else:
            spec = spec | {"selector": {"matchLabels": {"app": name}}}
        if claims:
            size = {"requests": {"storage": "1Gi"}}
            claim = {"accessModes": ["ReadWriteOnce"], "storageClassName": STORAGE_CLASS, "resources": size}
            spec = spec | {"volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": claim}]}
        return self.api.create(kind, name, spec=spec | {"template": template})

    def create_twin(self, name: str, suffix: str, replicas: int) -> int:
        """A ReplicaSet with a Deployment's template, as a restore from a backup makes it."""
        deployment = self.world.get("Deployment", name)
        if not deployment:
            return MISSING
        labels = {"app": name, "pod-template-hash": suffix}
        template = deployment["spec"]["template"]
        template = template | {"metadata": template["metadata"] | {"labels": labels}}
        spec = {"replicas": replicas, "selector": {"matchLabels": labels}, "template": template}
        return self.api.create("ReplicaSet", f"{name}-{suffix}", {"labels": labels}, spec=spec)

    def create_pod(self, name: str, app: str, prefers: str, priority: str = "", slots: int = 0, patient: bool = False) -> int:
        spec = self.pod_spec("v1", prefers) | {"priorityClassName": priority}
        spec["containers"][0]["resources"] = {"limits": {SLOT: str(slots)}} if slots else {}
        if slots:
            # Among several nodes, preemption would choose by chance.
            spec["nodeSelector"]["letter"] = prefers[0]
        if patient:
            spec["tolerations"] = [
                {"key": TAINT, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": TOLERATION_SECONDS}
            ]
        # A workload that adopts it, and then has one too many, must not choose by chance.
        return self.api.create("Pod", name, {"labels": {"app": app}, "annotations": self.next_mark()}, spec=spec)

    def create(self, kind: str, name: str, fields: Json) -> int:
        return self.api.create(kind, name, **fields)

    def create_dependent(self, name: str, owners: list[Json]) -> int:
        references = []
        for owner in owners:
            found = self.world.get(owner["kind"], owner["name"])
            uid = found["metadata"]["uid"] if found else NO_UID
            references.append({"apiVersion": KINDS[owner["kind"]][0], "uid": uid} | owner)
        return self.api.create("ConfigMap", name, {"ownerReferences": references})

    def edit(self, kind: str, name: str, spec: Json) -> int:
        return self.api.merge(kind, name, spec=spec)

    def set_image(self, kind: str, name: str, image: str) -> int:
        return self.api.patch(kind, name, spec={"template": {"spec": {"containers": [{"name": "main", "image": image}]}}})

    def delete(self, kind: str, name: str, policy: str = "Background") -> int:
        return self.api.delete(kind, name, propagationPolicy=policy)

    def hold(self, kind: str, name: str) -> int:
        return self.api.patch(kind, name, metadata={"finalizers": [FINALIZER]})

    def let_go(self) -> int:
        """Removes every finalizer that a step has added, and lets every stuck pod stop."""
        for (kind, name), found in sorted(self.world.objects().items()):
            if FINALIZER in found["metadata"].get("finalizers", []) or STUCK in found["metadata"].get("annotations", {}):
                self.api.patch(
                    kind, name, metadata={"$deleteFromPrimitiveList/finalizers": [FINALIZER], "annotations": {STUCK: None}}
                )
        return 200

    def delete_namespace(self) -> int:
        return self.api.delete("Namespace", self.world.namespace)

    def next_mark(self) -> dict[str, str]:
        """Makes a pod that a step has touched the first to be given up, where chance would choose among its like."""
        self.marks += 1
        return {"controller.kubernetes.io/pod-deletion-cost": str(-self.marks)}

    def on_pod(self, app: str, index: int, do: str) -> int:
        """The pods are put in an order that is the same on both clusters."""
        objects = self.world.objects()
        pods = [pod for pod in self.world.all("Pod") if pod["metadata"].get("labels", {}).get("app") == app]
        pods.sort(key=lambda pod: str(line_of(pod, objects)))
        if not pods:
            return MISSING
        name = pods[index % len(pods)]["metadata"]["name"]
        if do in ("delete", "force"):
            return self.api.delete("Pod", name, gracePeriodSeconds=0 if do == "force" else None)
        if do == "evict":
            eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
            return self.api.send("POST", self.api.path("Pod", f"{name}/eviction"), eviction)
        mark = self.next_mark()
        changes: Json = {
            "hold": {"annotations": mark, "finalizers": [FINALIZER]},
            "stick": {"annotations": mark | {STUCK: "true"}},
            "relabel": {"annotations": mark, "labels": {"app": "stray"}},
            "disown": {"annotations": mark, "ownerReferences": None},
        }
        return self.api.patch("Pod", name, metadata=changes.get(do, {"annotations": mark | {STATE: do}}))

    def add_node(self, node: str) -> int:
        name = self.node_name(node)
        labels = {"play": self.world.namespace, "letter": node, "topology.kubernetes.io/zone": name}
        annotations = {"volumes.kubernetes.io/controller-managed-attach-detach": "true"}
        room = {"cpu": "1000", "memory": "4000Gi", "pods": "110", SLOT: str(SLOTS_PER_NODE)}
        self.kubelet.set_health(name, "True")
        metadata = {"labels": labels, "annotations": annotations}
        return self.api.create("Node", name, metadata, status={"capacity": room, "allocatable": room})

    def add_nodes(self) -> int:
        return max(self.add_node(node) for node in NODES)

    def delete_node(self, node: str) -> int:
        self.kubelet.set_health(self.node_name(node), None)
        return self.api.delete("Node", self.node_name(node))

    def report_node(self, node: str, ready: str) -> int:
        self.kubelet.set_health(self.node_name(node), ready)
        return 200

    def silence_node(self, node: str) -> int:
        self.kubelet.set_health(self.node_name(node), None)
        return 200

    def cordon(self, node: str, on: bool) -> int:
        return self.api.merge("Node", self.node_name(node), spec={"unschedulable": on})

    def taint(self, node: str, effect: str, key: str = TAINT) -> int:
        """Without an effect, it takes off the taints that steps have added."""
        found = self.world.get("Node", self.node_name(node))
        if not found:
            return MISSING
        ours = (key,) if effect else (TAINT, "node.kubernetes.io/out-of-service")
        taints = [taint for taint in found["spec"].get("taints", []) if taint["key"] not in ours]
        taints += [{"key": key, "effect": effect}] if effect else []
        return self.api.merge("Node", self.node_name(node), spec={"taints": taints})
