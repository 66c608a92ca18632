"""Gets an upstream cluster ready for a case, and empties it afterwards, so that no case sees anything of another."""

from .api import Api, path_of
from .changes.edits import NODES
from .kinds import KINDS
from .objects import Json, get, is_terminating, name_of
from .settle import wait_until
from .stack import manifest

# Workloads go before their pods, and pods before their claims.
CONTENTS = [kind for kind in KINDS if KINDS[kind].namespaced]
# Controllers may create these again until they have seen that their owners are gone.
RECREATED = ["ReplicaSet", "ControllerRevision", "Pod", "PersistentVolumeClaim", "Service", "Endpoints", "EndpointSlice"]


def prepare_nodes(api: Api, labels: dict[str, str]) -> None:
    nodes = api.items("Node")
    simulated = [node for node in nodes if "sim.skeg.dev/node" in get(node, "metadata.labels", {})]
    if len(nodes) != NODES or simulated != nodes:
        raise ValueError(f"the cluster of {api.kubeconfig} must have {NODES} simulated nodes, and no others")
    for node in nodes:
        api.send("PATCH", path_of("Node", name=name_of(node)), {"metadata": {"labels": labels}})


def create_namespace(api: Api, namespace: str) -> None:
    api.send("POST", path_of("Namespace"), manifest("Namespace", namespace, ""))
    wait_until(lambda: api.send("GET", path_of("ServiceAccount", namespace, "default")), "the namespace has its account")


def remove(api: Api, namespace: str, manifests: list[Json]) -> None:
    """Removes a case's namespace, what its manifests have outside of that, and its volumes."""
    outside = {(item["kind"], name_of(item)) for item in manifests if not KINDS[item["kind"]].namespaced}
    for kind, name in outside:
        if kind == "Namespace":
            remove_namespace(api, name)
        else:
            api.send("DELETE", path_of(kind, name=name))
    wait_until(lambda: not api.items("CustomResourceDefinition"), "the CRDs are gone")
    remove_namespace(api, namespace)
    wait_until(lambda: not api.items("PersistentVolume"), "the volumes are gone")


def remove_namespace(api: Api, name: str) -> None:
    """Does the work of upstream's namespace controller, which would wait five seconds before it began."""
    path = path_of("Namespace", name=name)
    namespace = api.send("GET", path)
    if namespace is None:
        return
    if not is_terminating(namespace):
        api.send("DELETE", path)
    delete_all(api, name, CONTENTS)
    wait_until(lambda: not delete_all(api, name, RECREATED), f"the namespace {name} is empty")
    api.send("PUT", f"{path}/finalize", manifest("Namespace", name, "", spec={"finalizers": []}))
    wait_until(lambda: api.send("GET", path) is None, f"the namespace {name} is gone")


def delete_all(api: Api, namespace: str, kinds: list[str]) -> bool:
    """Returns whether there was anything to delete."""
    options = {"gracePeriodSeconds": 0, "propagationPolicy": "Background"}
    answers = [api.send("DELETE", path_of(kind, namespace), options) for kind in kinds]
    return any(answer and answer.get("items") for answer in answers)
