"""Makes a stack out of the built-in objects of one of the corpus's stacks, so that it can run without its operators."""

import copy
from pathlib import Path
from random import Random

import yaml

from .kinds import KINDS
from .objects import WORKLOADS, Json, get, name_of, pod_spec
from .references import references
from .stack import HOOK, Stack

# Of a stack with more objects than this, a case takes only a few workloads and what belongs to them.
MOST_OBJECTS = 60
WORKLOADS_OF_A_LARGE_STACK = 3
# Every namespace gets these from its controllers.
PROVIDED = [("ServiceAccount", "default"), ("ConfigMap", "kube-root-ca.crt")]


class Corpus:
    def __init__(self, folder: Path) -> None:
        self.stacks: list[Stack] = []
        for file in sorted(folder.glob("*/objects.yaml")):
            documents = yaml.load_all(file.read_text(), yaml.CSafeLoader)
            built_in = [item for item in documents if item and item["kind"] in KINDS and item["kind"] != "Namespace"]
            stack = Stack(file.parent.name, "", built_in)
            if stack.workloads():
                self.stacks.append(stack)
        if not self.stacks:
            raise ValueError(f"{folder} has no stack with a workload")

    def node_labels(self) -> dict[str, str]:
        """The labels that the nodes need for all the pods of the corpus to run."""
        labels: dict[str, str] = {}
        for stack in self.stacks:
            for workload in stack.of_kind(*WORKLOADS, "Job"):
                labels |= get(pod_spec(workload), "nodeSelector", {})
        return labels

    def stack(self, random: Random, namespace: str) -> Stack:
        source = random.choice(self.stacks)
        is_large = len(source.manifests) > MOST_OBJECTS
        chosen = excerpt(source, random) if is_large else source.manifests
        stack = Stack(source.origin, namespace)
        for item in copy.deepcopy(chosen):
            if not stack.has(item["kind"], name_of(item)):
                stack.manifests.append(adapted(item, namespace))
        add_what_operators_would(stack)
        return stack


def excerpt(source: Stack, random: Random) -> list[Json]:
    """Some workloads, with the objects that they name and the Services and budgets that select them."""
    count = min(WORKLOADS_OF_A_LARGE_STACK, len(source.workloads()))
    part = Stack(source.origin, "", random.sample(source.workloads(), count))
    related = []
    for item in source.manifests:
        if item["kind"] == "Service":
            users = part.selected_by(get(item, "spec.selector"))
        elif item["kind"] == "PodDisruptionBudget":
            users = part.selected_by(get(item, "spec.selector.matchLabels"))
        else:
            users = part.users_of(item)
        if users:
            related.append(item)
    return part.manifests + related


def adapted(item: Json, namespace: str) -> Json:
    metadata = item["metadata"]
    metadata.pop("namespace", None)
    if KINDS[item["kind"]].namespaced:
        metadata["namespace"] = namespace
    # The corpus has its hooks as ordinary objects, and they stay so when it is wrapped as a chart.
    annotations = get(metadata, "annotations", {})
    metadata["annotations"] = {key: value for key, value in annotations.items() if not key.startswith(HOOK)}
    if item["kind"] == "Job":
        # A timer that deletes the Job would make the outcome depend on how fast the machine is.
        item["spec"].pop("ttlSecondsAfterFinished", None)
    # The cluster has only its default StorageClass.
    claims = [item] if item["kind"] == "PersistentVolumeClaim" else get(item, "spec.volumeClaimTemplates", [])
    for claim in claims:
        claim["spec"].pop("storageClassName", None)
    return item


def add_what_operators_would(stack: Stack) -> None:
    """Adds what the pods need and the stack lacks, such as the Secret with a webhook's certificate."""
    added: dict[tuple[str, str], Json] = {}
    for workload in stack.of_kind(*WORKLOADS, "Job"):
        for reference in references(pod_spec(workload)):
            wanted = (reference.kind, reference.name)
            if wanted not in PROVIDED and not stack.has(*wanted):
                added[wanted] = stack.add(*wanted)
            if wanted in added:
                for key in reference.keys:
                    data = added[wanted].setdefault("data", {})
                    data[key] = "ZHVtbXk="
