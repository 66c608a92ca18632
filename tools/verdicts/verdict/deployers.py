"""The ways to deploy a stack: the files that each needs, its command, and the `skeg check` that predicts that command."""

from dataclasses import dataclass
from pathlib import Path

import yaml

from .objects import Json, name_of
from .stack import Stack

RELEASE = "shop"
# How long Helm waits for a hook. One that can run needs about a second.
HOOK_TIMEOUT = "15s"


def as_yaml(manifests: list[Json]) -> str:
    return str(yaml.dump_all(manifests, Dumper=yaml.CSafeDumper))


@dataclass(frozen=True)
class Kubectl:
    name: str
    flags: tuple[str, ...]
    # The check needs no Helm then, so any will do.
    helm = "helm"

    def write(self, stack: Stack, folder: Path) -> None:
        folder.mkdir()
        (folder / "manifests.yaml").write_text(as_yaml(stack.in_order()))

    def command(self, folder: str, namespace: str) -> list[str]:
        return ["kubectl", "apply", *self.flags, "-n", namespace, "-f", folder]

    def check_arguments(self, folder: str, namespace: str) -> list[str]:
        return [*self.flags, "-n", namespace, "-f", folder]


@dataclass(frozen=True)
class Helm:
    name: str
    # The program's name among upstream's clients.
    helm: str

    def write(self, stack: Stack, folder: Path) -> None:
        templates = folder / "templates"
        templates.mkdir(parents=True)
        (folder / "Chart.yaml").write_text(as_yaml([{"apiVersion": "v2", "name": RELEASE, "version": "1.0.0"}]))
        for item in stack.manifests:
            # Some of the corpus's ConfigMaps hold templates of their own, which Helm must leave alone.
            text = as_yaml([item]).replace("{{", '{{ "{{" }}')
            (templates / f"{item['kind'].lower()}-{name_of(item)}.yaml").write_text(text)

    def command(self, folder: str, namespace: str) -> list[str]:
        flags = ["--install", "--skip-schema-validation", "--timeout", HOOK_TIMEOUT]
        return ["helm", "upgrade", RELEASE, f"./{folder}", "-n", namespace, *flags]

    def check_arguments(self, folder: str, namespace: str) -> list[str]:
        return ["--chart", f"./{folder}", "--release", RELEASE, "-n", namespace]


Deployer = Kubectl | Helm

HELMS: list[Deployer] = [Helm("Helm 3", "helm3"), Helm("Helm 4", "helm")]
KUBECTLS: list[Deployer] = [Kubectl("kubectl apply", ()), Kubectl("kubectl apply --server-side", ("--server-side",))]
