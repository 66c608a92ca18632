"""Stands in for the kubelets and the CSI driver of one play. It reports the same on both clusters."""

import itertools
import threading
import time

from differ.kubeconfig import Endpoint
from differ.tree import Json

from .api import Api
from .cluster import World

DRIVER = "disk.example.com"
SLOT = "example.com/slot"
NODES = ("a", "b", "c")
# A pod with this image runs, but is never ready.
BROKEN_IMAGE = "broken"
# A pod's annotations: `unready`, `Succeeded` or `Failed`; and whether its containers do not stop.
STATE = "example.com/state"
STUCK = "example.com/stuck"
HEARTBEAT_SECONDS = 4
# Ends that long ago leave no backoff of a Job to wait for.
LONG_AGO = "2020-01-01T00:00:00Z"
DAY_SECONDS = 24 * 3600


def timestamp(seconds: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))


def condition(found: Json, kind: str) -> Json:
    return next((known for known in found.get("status", {}).get("conditions", []) if known["type"] == kind), {})


def has_finished(pod: Json) -> bool:
    return pod["status"]["phase"] in ("Succeeded", "Failed")


class Kubelet:
    def __init__(self, endpoint: Endpoint, world: World) -> None:
        self.world = world
        self.api = Api(endpoint, world.namespace)
        self.leases = Api(endpoint, "kube-node-lease")
        # The Ready status that each node reports. One that is not here is silent.
        self.health: dict[str, str] = {}
        self.failure: Exception | None = None
        self._started = time.time()
        self._addresses = (f"10.244.{number // 250}.{number % 250 + 1}" for number in itertools.count())
        self._is_stopped = False
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def set_health(self, node: str, ready: str | None) -> None:
        others = {name: status for name, status in self.health.items() if name != node}
        self.health = others | ({node: ready} if ready else {})
        self.world.changed.set()

    def stop(self) -> None:
        self._is_stopped = True
        self.world.changed.set()
        self._thread.join()
        self.api.close()
        self.leases.close()

    def _run(self) -> None:
        next_heartbeat = 0.0
        try:
            while not self._is_stopped:
                self.world.changed.wait(1)
                # Changes come in bursts, and this one's own writes have to show first.
                time.sleep(0.1)
                self.world.changed.clear()
                if time.monotonic() > next_heartbeat:
                    next_heartbeat = time.monotonic() + HEARTBEAT_SECONDS
                    self._renew_leases()
                self._run_nodes()
                self._run_driver()
        except (OSError, RuntimeError) as error:
            self.failure = error

    def _renew_leases(self) -> None:
        for name in self.health:
            spec = {"holderIdentity": name, "renewTime": timestamp(time.time()).replace("Z", ".000000Z")}
            if self.leases.merge("Lease", name, spec=spec) == 404:
                self.leases.create("Lease", name, spec=spec)

    def _run_nodes(self) -> None:
        for name, ready in self.health.items():
            if node := self.world.get("Node", name):
                pods = [pod for pod in self.world.all("Pod") if pod["spec"].get("nodeName") == name]
                self._report_node(node, ready, pods)
                for pod in pods:
                    self._run_pod(pod)

    def _report_node(self, node: Json, ready: str, pods: list[Json]) -> None:
        name = node["metadata"]["name"]
        if condition(node, "Ready").get("status") != ready:
            now = timestamp(time.time())
            conditions = [{"type": "Ready", "status": ready, "lastHeartbeatTime": now, "lastTransitionTime": now}]
            self.api.merge("Node", f"{name}/status", status={"conditions": conditions})
        needed = {volume for pod in pods if not has_finished(pod) for volume in self._volumes_of(pod)}
        mounted = sorted(needed & {volume["name"] for volume in node["status"].get("volumesAttached", [])})
        if mounted != node["status"].get("volumesInUse", []):
            self.api.merge("Node", f"{name}/status", status={"volumesInUse": mounted})

    def _volumes_of(self, pod: Json) -> list[str]:
        sources = [volume.get("persistentVolumeClaim") for volume in pod["spec"].get("volumes", [])]
        claims = [self.world.get("PersistentVolumeClaim", source["claimName"]) for source in sources if source]
        return [f"kubernetes.io/csi/{DRIVER}^{claim['spec'].get('volumeName')}" for claim in claims if claim]

    def _run_pod(self, pod: Json) -> None:
        metadata = pod["metadata"]
        annotations = metadata.get("annotations", {})
        is_stopping = "deletionTimestamp" in metadata and STUCK not in annotations
        if has_finished(pod):
            if is_stopping and metadata["deletionGracePeriodSeconds"] > 0:
                self.api.delete("Pod", metadata["name"], gracePeriodSeconds=0, preconditions={"uid": metadata["uid"]})
        elif is_stopping:
            self._report_pod(pod, "Succeeded" if pod["spec"]["restartPolicy"] == "Always" else "Failed", False)
        elif annotations.get(STATE) in ("Succeeded", "Failed"):
            self._report_pod(pod, annotations[STATE], False)
        else:
            is_ready = annotations.get(STATE) != "unready" and pod["spec"]["containers"][0]["image"] != BROKEN_IMAGE
            if pod["status"]["phase"] != "Running" or condition(pod, "Ready").get("status") != str(is_ready):
                self._report_pod(pod, "Running", is_ready)

    def _report_pod(self, pod: Json, phase: str, is_ready: bool) -> None:
        # Workloads give up their youngest pod, and then the one with most restarts. Making both depend on the node
        # alone takes chance out of that choice.
        rank = NODES.index(pod["spec"]["nodeName"].partition(".")[2])
        # An indexed Job's pods on one node would otherwise be told apart by the second in which each was created.
        index = int(pod["metadata"].get("annotations", {}).get("batch.kubernetes.io/job-completion-index", 0))
        since = timestamp(self._started - DAY_SECONDS * 8**rank + index)
        ended = {"terminated": {"exitCode": int(phase == "Failed"), "finishedAt": LONG_AGO}}
        container = {
            "name": "main",
            "image": pod["spec"]["containers"][0]["image"],
            "imageID": "",
            "ready": is_ready,
            "restartCount": rank,
            "state": {"running": None} | ended if phase != "Running" else {"running": {"startedAt": since}},
        }
        status = {
            "phase": phase,
            "conditions": [{"type": "Ready", "status": str(is_ready), "lastTransitionTime": since}],
            "containerStatuses": [container],
        }
        if "podIP" not in pod["status"]:
            address = next(self._addresses)
            status |= {"podIP": address, "podIPs": [{"ip": address}]}
        version = {"resourceVersion": pod["metadata"]["resourceVersion"]}
        self.api.patch("Pod", f"{pod['metadata']['name']}/status", metadata=version, status=status)

    def _run_driver(self) -> None:
        for claim in self.world.all("PersistentVolumeClaim"):
            is_asked = claim["metadata"].get("annotations", {}).get("volume.kubernetes.io/storage-provisioner") == DRIVER
            if is_asked and "volumeName" not in claim["spec"]:
                self._provision(claim)
        attachments = self.world.all("VolumeAttachment")
        for attachment in attachments:
            if not attachment["status"]["attached"]:
                self.api.merge("VolumeAttachment", f"{attachment['metadata']['name']}/status", status={"attached": True})
        attached = {attachment["spec"]["source"]["persistentVolumeName"] for attachment in attachments}
        for volume in self.world.all("PersistentVolume"):
            metadata = volume["metadata"]
            if (
                volume["status"]["phase"] == "Released"
                and metadata["name"] not in attached
                and "deletionTimestamp" not in metadata
            ):
                self.api.delete("PersistentVolume", metadata["name"])

    def _provision(self, claim: Json) -> None:
        name = f"{self.world.namespace}.{claim['metadata']['uid']}"
        if self.world.get("PersistentVolume", name):
            return
        spec = {
            "accessModes": claim["spec"]["accessModes"],
            "capacity": claim["spec"]["resources"]["requests"],
            "claimRef": {key: claim["metadata"][key] for key in ("namespace", "name", "uid")},
            "csi": {"driver": DRIVER, "volumeHandle": name},
            "persistentVolumeReclaimPolicy": "Delete",
            "storageClassName": claim["spec"]["storageClassName"],
        }
        self.api.create("PersistentVolume", name, {"annotations": {"pv.kubernetes.io/provisioned-by": DRIVER}}, spec=spec)
