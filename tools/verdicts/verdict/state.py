"""Reads what the oracle needs to know of an upstream cluster."""

from .api import Api
from .objects import WORKLOADS, Json, get, is_true, name_of

# The objects of the whole cluster, by kind.
State = dict[str, list[Json]]

CUSTOM_RESOURCES = "custom resources"
KINDS_READ = [
    *WORKLOADS,
    "ReplicaSet",
    "Job",
    "Pod",
    "Service",
    "EndpointSlice",
    "Ingress",
    "HorizontalPodAutoscaler",
    "PodDisruptionBudget",
    "ResourceQuota",
    "PersistentVolumeClaim",
    "PersistentVolume",
    "CustomResourceDefinition",
    "Namespace",
]


def read_state(api: Api) -> State:
    state = {kind: api.items(kind) for kind in KINDS_READ}
    state[CUSTOM_RESOURCES] = []
    for crd in state["CustomResourceDefinition"]:
        if is_true(crd, "Established"):
            spec = crd["spec"]
            listed = api.send("GET", f"/apis/{spec['group']}/{spec['versions'][0]['name']}/{spec['names']['plural']}")
            state[CUSTOM_RESOURCES] += listed["items"] if listed else []
    return state


def find(state: State, kind: str, namespace: str, name: str) -> Json:
    """The object, or None."""
    for item in state[kind]:
        if name_of(item) == name and get(item, "metadata.namespace") == namespace:
            return item
    return None
