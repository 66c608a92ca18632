"""What is compared: a line for each object, without the names, addresses and times that chance decides."""

import json
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from differ.tree import Json

from .cluster import Objects
from .kubelet import STATE, STUCK, condition

REVISION = "deployment.kubernetes.io/revision"


@dataclass(frozen=True)
class Line:
    """One object. Several may have one identity, as the pods of a ReplicaSet do."""

    identity: str
    facts: str
    is_deleted: bool

    def __str__(self) -> str:
        return f"{self.identity}{' (deleted)' if self.is_deleted else ''} {self.facts}"


# By uid.
State = dict[str, Line]


def short(name: str | None) -> str:
    """A node's name without that of its play."""
    return (name or "").partition(".")[2]


def image_of(template: Json) -> str:
    return str(template["spec"]["containers"][0]["image"])


def without_hash(name: str, found: Json, template: Json) -> str:
    """The hash of a template differs between clusters, so its image stands for it."""
    suffix = found["metadata"].get("labels", {}).get("pod-template-hash")
    return name.replace(f"-{suffix}", f"-{image_of(template)}") if suffix and not suffix.startswith("twin") else name


def pod_name(pod: Json) -> str:
    metadata = pod["metadata"]
    if "generateName" not in metadata or "statefulset.kubernetes.io/pod-name" in metadata.get("labels", {}):
        return str(metadata["name"])
    return without_hash(metadata["generateName"], pod, pod) + "*"


def counts(found: Json, *names: str) -> Json:
    return {name: found["status"].get(name) for name in names}


def conditions(found: Json) -> list[str]:
    return sorted(f"{known['type']}={known['status']}:{known.get('reason')}" for known in found["status"].get("conditions", []))


def describe_pod(pod: Json, _: Objects) -> tuple[str, Json]:
    annotations = pod["metadata"].get("annotations", {})
    disruption = condition(pod, "DisruptionTarget")
    return pod_name(pod), {
        "app": pod["metadata"].get("labels", {}).get("app"),
        "image": image_of(pod),
        "node": short(pod["spec"].get("nodeName")),
        "phase": pod["status"]["phase"],
        "ready": condition(pod, "Ready").get("status") == "True",
        "disrupted": disruption.get("status") == "True" and disruption.get("reason"),
        "state": annotations.get(STATE),
        "stuck": STUCK in annotations,
        "cost": annotations.get("controller.kubernetes.io/pod-deletion-cost"),
    }


def describe_deployment(found: Json, _: Objects) -> tuple[str, Json]:
    return found["metadata"]["name"], counts(found, "replicas", "updatedReplicas", "availableReplicas") | {
        "revision": found["metadata"].get("annotations", {}).get(REVISION),
        "available": condition(found, "Available").get("status"),
        "complete": condition(found, "Progressing").get("reason") == "NewReplicaSetAvailable",
    }


def describe_replica_set(found: Json, _: Objects) -> tuple[str, Json]:
    name = without_hash(found["metadata"]["name"], found, found["spec"]["template"])
    revision = found["metadata"].get("annotations", {}).get(REVISION)
    return name, counts(found, "replicas", "readyReplicas") | {"wanted": found["spec"]["replicas"], "revision": revision}


def describe_stateful_set(found: Json, _: Objects) -> tuple[str, Json]:
    if "deletionTimestamp" in found["metadata"]:
        # Upstream stops reporting on one whose revisions have been orphaned.
        return found["metadata"]["name"], {}
    is_rolled_out = found["status"].get("currentRevision") == found["status"].get("updateRevision")
    facts = counts(found, "replicas", "readyReplicas", "currentReplicas", "updatedReplicas")
    return found["metadata"]["name"], facts | {"rolledOut": is_rolled_out}


def describe_daemon_set(found: Json, _: Objects) -> tuple[str, Json]:
    names = ("desiredNumberScheduled", "currentNumberScheduled", "updatedNumberScheduled", "numberReady", "numberMisscheduled")
    return found["metadata"]["name"], counts(found, *names)


def describe_job(found: Json, _: Objects) -> tuple[str, Json]:
    facts = counts(found, "active", "ready", "terminating", "succeeded", "failed", "completedIndexes", "failedIndexes")
    return found["metadata"]["name"], facts | {"conditions": conditions(found)}


def describe_revision(found: Json, _: Objects) -> tuple[str, Json]:
    workload = found["metadata"]["name"].rpartition("-")[0]
    return f"{workload}-{image_of(found['data']['spec']['template'])}", {"revision": found["revision"]}


def target_of(endpoint: Json, objects: Objects) -> str:
    if "targetRef" not in endpoint:
        return "manual"
    pod = objects.get(("Pod", endpoint["targetRef"]["name"]))
    return f"{pod_name(pod) if pod else 'gone'}@{short(endpoint.get('nodeName'))}"


def describe_slice(found: Json, objects: Objects) -> tuple[str, Json]:
    endpoints = []
    for endpoint in found.get("endpoints") or []:
        flags = sorted(flag for flag, holds in endpoint["conditions"].items() if holds)
        endpoints.append(f"{target_of(endpoint, objects)}:{'+'.join(flags)}")
    labels = found["metadata"]["labels"]
    facts = {"endpoints": sorted(endpoints), "by": labels["endpointslice.kubernetes.io/managed-by"].partition("-")[0]}
    return labels["kubernetes.io/service-name"], facts


def describe_endpoints(found: Json, objects: Objects) -> tuple[str, Json]:
    def targets(field: str) -> list[str]:
        return sorted(target_of(address, objects) for subset in found.get("subsets", []) for address in subset.get(field, []))

    return found["metadata"]["name"], {"ready": targets("addresses"), "notReady": targets("notReadyAddresses")}


def describe_node(found: Json, _: Objects) -> tuple[str, Json]:
    return short(found["metadata"]["name"]), {
        "ready": condition(found, "Ready").get("status"),
        "taints": sorted(f"{taint['key']}:{taint['effect']}" for taint in found["spec"].get("taints", [])),
        "volumes": len(found["status"].get("volumesAttached", [])),
    }


def describe_volume(found: Json, _: Objects) -> tuple[str, Json]:
    return found["spec"]["claimRef"]["name"], counts(found, "phase")


def describe_attachment(found: Json, objects: Objects) -> tuple[str, Json]:
    volume = objects.get(("PersistentVolume", found["spec"]["source"]["persistentVolumeName"]))
    return f"{volume['spec']['claimRef']['name'] if volume else 'gone'}@{short(found['spec']['nodeName'])}", {}


def by_name(*status_fields: str) -> Callable[[Json, Objects], tuple[str, Json]]:
    return lambda found, _: (found["metadata"]["name"], counts(found, *status_fields))


DESCRIBERS: dict[str, Callable[[Json, Objects], tuple[str, Json]]] = {
    "ConfigMap": by_name(),
    "ControllerRevision": describe_revision,
    "DaemonSet": describe_daemon_set,
    "Deployment": describe_deployment,
    "EndpointSlice": describe_slice,
    "Endpoints": describe_endpoints,
    "Job": describe_job,
    "Namespace": lambda *_: ("own", {}),
    "Node": describe_node,
    "PersistentVolume": describe_volume,
    "PersistentVolumeClaim": by_name("phase"),
    "Pod": describe_pod,
    "PodDisruptionBudget": by_name("expectedPods", "currentHealthy", "desiredHealthy", "disruptionsAllowed"),
    "ReplicaSet": describe_replica_set,
    "ResourceQuota": by_name("used"),
    "Service": by_name(),
    "StatefulSet": describe_stateful_set,
    "VolumeAttachment": describe_attachment,
}


def line_of(found: Json, objects: Objects) -> Line:
    metadata = found["metadata"]
    name, facts = DESCRIBERS[found["kind"]](found, objects)
    owners = []
    for owner in metadata.get("ownerReferences", []):
        is_hashed = found["kind"] == "Pod" and owner["kind"] == "ReplicaSet"
        owners.append(f"{owner['kind']}/{without_hash(owner['name'], found, found) if is_hashed else owner['name']}")
    facts |= {"owners": sorted(owners), "finalizers": sorted(metadata.get("finalizers", []))}
    present = {key: value for key, value in facts.items() if value}
    return Line(f"{found['kind']} {name}", json.dumps(present, sort_keys=True), "deletionTimestamp" in metadata)


def is_doomed_revision(found: Json, objects: Objects) -> bool:
    """Upstream goes on making revisions for a StatefulSet that is being deleted, and Skeg does not."""
    owners = (objects.get((owner["kind"], owner["name"])) for owner in found["metadata"].get("ownerReferences", []))
    return found["kind"] == "ControllerRevision" and any(owner and "deletionTimestamp" in owner["metadata"] for owner in owners)


def state_of(objects: Objects) -> State:
    compared = (found for found in objects.values() if not is_doomed_revision(found, objects))
    return {found["metadata"]["uid"]: line_of(found, objects) for found in compared}


def deletions(before: State, after: State) -> Counter[str]:
    """The identities of the objects that were deleted in between, even if others have taken their place."""
    kept = {uid for uid, line in after.items() if not line.is_deleted}
    gone = (line.identity for uid, line in before.items() if not line.is_deleted and uid not in kept)
    # Whether a disk is detached between a pod and its successor is a race on upstream too, and loses nothing.
    return Counter(identity for identity in gone if not identity.startswith("VolumeAttachment"))
