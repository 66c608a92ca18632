"""One cluster's objects, followed by watches and sorted by the play that they belong to.

Many plays run on a cluster at once. Each has a namespace, and its nodes and volumes have names that start with that
namespace's and a dot.
"""

import os
import threading
import time
import traceback

from differ.kubeconfig import Endpoint
from differ.tree import Json

from .api import KINDS, Api

WATCHED = sorted(KINDS.keys() - {"Lease", "PriorityClass", "ServiceAccount", "StorageClass"})

# By kind and name.
Objects = dict[tuple[str, str], Json]


class World:
    """The objects of one play on one cluster."""

    def __init__(self, namespace: str) -> None:
        self.namespace = namespace
        self.changed = threading.Event()
        self.changed_at = time.monotonic()
        self._objects: Objects = {}

    def apply(self, event: Json) -> None:
        key = (event["object"]["kind"], event["object"]["metadata"]["name"])
        if event["type"] == "DELETED":
            self._objects.pop(key, None)
        else:
            self._objects[key] = event["object"]
        self.changed_at = time.monotonic()
        self.changed.set()

    def objects(self) -> Objects:
        return self._objects.copy()

    def all(self, kind: str) -> list[Json]:
        return [found for (found_kind, _), found in self.objects().items() if found_kind == kind]

    def get(self, kind: str, name: str) -> Json:
        return self._objects.get((kind, name))


def namespace_of(found: Json) -> str:
    if found["kind"] == "VolumeAttachment":
        return str(found["spec"]["nodeName"].partition(".")[0])
    return str(found["metadata"].get("namespace") or found["metadata"]["name"].partition(".")[0])


class Cluster:
    def __init__(self, name: str, endpoint: Endpoint) -> None:
        self.name = name
        self.endpoint = endpoint
        self.worlds: dict[str, World] = {}
        for kind in WATCHED:
            threading.Thread(target=self._follow_or_exit, args=(kind,), daemon=True).start()

    def _follow_or_exit(self, kind: str) -> None:
        """Without one of its watches, the run would compare states that are out of date."""
        try:
            self._follow(kind)
        finally:
            traceback.print_exc()
            os._exit(2)

    def _follow(self, kind: str) -> None:
        resource_version = "0"
        while True:
            for event in Api(self.endpoint).watch(kind, resource_version):
                if event.get("type") not in ("ADDED", "MODIFIED", "DELETED"):
                    raise RuntimeError(f"{self.name} ended the watch of {kind}: {event}")
                resource_version = event["object"]["metadata"]["resourceVersion"]
                if world := self.worlds.get(namespace_of(event["object"])):
                    world.apply(event)
