"""Finds the places where a pod spec names another object."""

from collections.abc import Iterator
from dataclasses import dataclass

from .objects import Json, get


@dataclass
class Reference:
    kind: str
    # The part of the pod spec that has the name, and the field that it is in.
    holder: Json
    field: str

    @property
    def name(self) -> str:
        return str(self.holder[self.field])

    @property
    def keys(self) -> list[str]:
        """The keys that the pod asks of a ConfigMap or a Secret."""
        if "key" in self.holder:
            return [self.holder["key"]]
        return [item["key"] for item in get(self.holder, "items", [])]


IN_VOLUME = [
    ("ConfigMap", "configMap", "name"),
    ("Secret", "secret", "secretName"),
    ("PersistentVolumeClaim", "persistentVolumeClaim", "claimName"),
]
IN_PROJECTION = [("ConfigMap", "configMap", "name"), ("Secret", "secret", "name")]
IN_ENV = [("ConfigMap", "valueFrom.configMapKeyRef", "name"), ("Secret", "valueFrom.secretKeyRef", "name")]
IN_ENV_FROM = [("ConfigMap", "configMapRef", "name"), ("Secret", "secretRef", "name")]


def references(spec: Json) -> Iterator[Reference]:
    if spec.get("serviceAccountName"):
        yield Reference("ServiceAccount", spec, "serviceAccountName")
    for volume in get(spec, "volumes", []):
        yield from references_in([volume], IN_VOLUME)
        yield from references_in(get(volume, "projected.sources", []), IN_PROJECTION)
    for container in get(spec, "initContainers", []) + spec["containers"]:
        yield from references_in(get(container, "env", []), IN_ENV)
        yield from references_in(get(container, "envFrom", []), IN_ENV_FROM)


def references_in(entries: list[Json], places: list[tuple[str, str, str]]) -> Iterator[Reference]:
    for entry in entries:
        for kind, path, field in places:
            if holder := get(entry, path):
                yield Reference(kind, holder, field)
