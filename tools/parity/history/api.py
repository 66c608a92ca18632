"""Requests to one cluster, for objects by kind and name."""

import http.client
import json
import ssl
from collections.abc import Iterator

from differ.kubeconfig import Endpoint
from differ.tree import Json

MERGE = "application/merge-patch+json"
STRATEGIC = "application/strategic-merge-patch+json"
TIMEOUT_SECONDS = 90

# Each kind's apiVersion and plural.
KINDS = {
    "ConfigMap": ("v1", "configmaps"),
    "ControllerRevision": ("apps/v1", "controllerrevisions"),
    "DaemonSet": ("apps/v1", "daemonsets"),
    "Deployment": ("apps/v1", "deployments"),
    "EndpointSlice": ("discovery.k8s.io/v1", "endpointslices"),
    "Endpoints": ("v1", "endpoints"),
    "Job": ("batch/v1", "jobs"),
    "Lease": ("coordination.k8s.io/v1", "leases"),
    "Namespace": ("v1", "namespaces"),
    "Node": ("v1", "nodes"),
    "PersistentVolume": ("v1", "persistentvolumes"),
    "PersistentVolumeClaim": ("v1", "persistentvolumeclaims"),
    "Pod": ("v1", "pods"),
    "PodDisruptionBudget": ("policy/v1", "poddisruptionbudgets"),
    "PriorityClass": ("scheduling.k8s.io/v1", "priorityclasses"),
    "ReplicaSet": ("apps/v1", "replicasets"),
    "ResourceQuota": ("v1", "resourcequotas"),
    "Service": ("v1", "services"),
    "ServiceAccount": ("v1", "serviceaccounts"),
    "StatefulSet": ("apps/v1", "statefulsets"),
    "StorageClass": ("storage.k8s.io/v1", "storageclasses"),
    "VolumeAttachment": ("storage.k8s.io/v1", "volumeattachments"),
}
CLUSTER_SCOPED = {"Namespace", "Node", "PersistentVolume", "PriorityClass", "StorageClass", "VolumeAttachment"}


class Api:
    """One connection, for one thread. A name may end in a subresource, as in `web/status`. Writes give their status code."""

    def __init__(self, endpoint: Endpoint, namespace: str = "") -> None:
        self.namespace = namespace
        self.headers = {"Authorization": f"Bearer {endpoint.token}"} if endpoint.token else {}
        self.link = http.client.HTTPSConnection(endpoint.host, endpoint.port, context=endpoint.tls, timeout=TIMEOUT_SECONDS)

    def path(self, kind: str, name: str = "") -> str:
        version, plural = KINDS[kind]
        root = "/api/v1" if version == "v1" else f"/apis/{version}"
        scope = f"/namespaces/{self.namespace}" if self.namespace and kind not in CLUSTER_SCOPED else ""
        return f"{root}{scope}/{plural}/{name}".rstrip("/")

    def send(self, method: str, path: str, body: Json = None, media_type: str = "application/json") -> int:
        payload = None if body is None else json.dumps(body)
        headers = self.headers | {"Content-Type": media_type}
        try:
            self.link.request(method, path, payload, headers)
            answer = self.link.getresponse()
        except (ConnectionError, ssl.SSLEOFError):
            # The server has closed a connection that was idle.
            self.link.close()
            self.link.request(method, path, payload, headers)
            answer = self.link.getresponse()
        text = answer.read().decode()
        if answer.status in (400, 401, 415):
            raise RuntimeError(f"{method} {path}: {text}")
        return answer.status

    def create(self, kind: str, name: str, metadata: Json = None, **fields: Json) -> int:
        manifest = {"apiVersion": KINDS[kind][0], "kind": kind, "metadata": {"name": name} | (metadata or {})}
        return self.send("POST", self.path(kind), manifest | fields)

    def exists(self, kind: str, name: str) -> bool:
        return self.send("GET", self.path(kind, name)) == 200

    def merge(self, kind: str, name: str, **fields: Json) -> int:
        return self.send("PATCH", self.path(kind, name), fields, MERGE)

    def patch(self, kind: str, name: str, **fields: Json) -> int:
        return self.send("PATCH", self.path(kind, name), fields, STRATEGIC)

    def delete(self, kind: str, name: str, **options: Json) -> int:
        return self.send("DELETE", self.path(kind, name), options)

    def watch(self, kind: str, resource_version: str) -> Iterator[Json]:
        """The events after a version, or from the present state on if that is 0."""
        self.link.timeout = None
        self.link.request("GET", f"{self.path(kind)}?watch=1&resourceVersion={resource_version}", headers=self.headers)
        for line in self.link.getresponse():
            yield json.loads(line)

    def close(self) -> None:
        self.link.close()
