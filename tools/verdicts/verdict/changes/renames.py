"""Changes that give an object another name, with or without the places that name it."""

from random import Random

from ..objects import Json, name_of, pod_spec, title
from ..references import references
from ..stack import Stack, manifest
from .edits import Change, maybe_restart, pick


def new_name(item: Json) -> str:
    # The names of Services, and those that become labels, have at most 63 characters.
    return f"new-{name_of(item)}"[:50].rstrip("-")


def rename_alone(*kinds: str) -> Change:
    def change(stack: Stack, random: Random) -> str:
        item = pick(random, stack.of_kind(*kinds))
        description = f"rename {title(item)} alone" + maybe_restart(stack.users_of(item), random)
        item["metadata"]["name"] = new_name(item)
        return description

    return change


def rename_everywhere(*kinds: str) -> Change:
    def change(stack: Stack, random: Random) -> str:
        item = pick(random, stack.in_use(*kinds))
        description = f"rename {title(item)}, also in the pods that use it"
        for workload in stack.users_of(item):
            for reference in references(pod_spec(workload)):
                if (reference.kind, reference.name) == (item["kind"], name_of(item)):
                    reference.holder[reference.field] = new_name(item)
        item["metadata"]["name"] = new_name(item)
        return description

    return change


def take_name_of_bystander(stack: Stack, random: Random) -> str:
    config_map = pick(random, stack.of_kind("ConfigMap"))
    description = f"rename {title(config_map)} to a name that someone else has"
    stack.bystanders.append(manifest("ConfigMap", "taken", stack.namespace, data={"owner": "someone else"}))
    config_map["metadata"]["name"] = "taken"
    return description


CHANGES: list[Change] = [
    rename_alone("Deployment", "DaemonSet"),
    rename_alone("StatefulSet"),
    rename_alone("Service"),
    rename_alone("ConfigMap", "Secret"),
    rename_alone("ServiceAccount"),
    rename_everywhere("ConfigMap", "Secret", "ServiceAccount"),
    rename_everywhere("PersistentVolumeClaim"),
    take_name_of_bystander,
]
