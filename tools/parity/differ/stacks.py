"""Reads the corpus: folders of real manifests, one folder per stack."""

import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from .catalog import Resource, Unusable, by_kind, custom_resources
from .tree import Json, dig, load

FILES = ("crds.yaml", "objects.yaml", "samples.yaml", "webhooks.yaml")
CRD = "CustomResourceDefinition"
read = cache(load)


@dataclass(frozen=True)
class Document:
    file: str
    name: str
    resource: Resource
    object: Json


@dataclass(frozen=True)
class Stack:
    name: str
    documents: list[Document]
    borrowed: list[Json]  # CRDs that this stack uses and a neighbouring one defines


def load_stacks(source: Path | None, builtin: list[Resource]) -> list[Stack]:
    if source is None or not source.exists():
        raise Unusable(f"there is no corpus at {source}; see --objects")
    if source.is_file():
        return [load_stack(source.stem, [source], builtin)]
    folders = [folder for folder in (source, *sorted(source.iterdir())) if any((folder / name).is_file() for name in FILES)]
    return [load_stack(f.resolve().name, [f / name for name in FILES if (f / name).is_file()], builtin) for f in folders]


def load_stack(name: str, files: list[Path], builtin: list[Resource]) -> Stack:
    known = builtin + [r for path in files for doc in read(path) if doc["kind"] == CRD for r in custom_resources(doc)]
    documents, borrowed = [], []
    for path in files:
        for number, doc in enumerate(read(path), 1):
            kind = doc["apiVersion"], doc["kind"]
            if not by_kind(known, *kind) and (crd := neighbouring_crd(path, *kind)):
                borrowed.append(crd)
                known += custom_resources(crd)
            title = f"{path.name} {number} {doc['kind']} {dig(doc, 'metadata.name')}"
            if (resource := by_kind(known, *kind)) and dig(doc, "metadata.name"):
                documents.append(Document(path.name, title, resource, doc))
            else:
                print(f"parity: skipping {name}/{title}: it has no name, or no CRD defines it", file=sys.stderr)
    return Stack(name, documents, borrowed)


def neighbouring_crd(path: Path, api_version: str, kind: str) -> Json:
    group = f"group: {api_version.partition('/')[0]}".encode()
    for crds in sorted(path.resolve().parent.parent.glob("*/crds.yaml")):
        if group in crds.read_bytes():
            for crd in read(crds):
                if crd["kind"] == CRD and by_kind(custom_resources(crd), api_version, kind):
                    return crd
    return None
