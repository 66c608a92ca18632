"""What the changes have in common."""

from collections.abc import Callable
from random import Random

from ..objects import Json, get, main_container, pod_template
from ..stack import Stack

Change = Callable[[Stack, Random], str]

NODES = 3


class DoesNotApply(Exception):
    """The stack lacks what the change needs."""


def pick(random: Random, candidates: list[Json]) -> Json:
    if not candidates:
        raise DoesNotApply
    return random.choice(candidates)


def section(item: Json, field: str) -> Json:
    """The map in a field, which is created if it is missing or null."""
    item[field] = get(item, field, {})
    return item[field]


def append(item: Json, field: str, entry: Json) -> None:
    item[field] = [*get(item, field, []), entry]


def restart(workload: Json) -> None:
    """Has the workload replace its pods, as the checksum annotation of many charts does."""
    annotations = section(pod_template(workload)["metadata"], "annotations")
    annotations["example.com/checksum"] = "changed"


def maybe_restart(workloads: list[Json], random: Random) -> str:
    """Restarts the workloads more often than not, and returns the words to add to the description."""
    if not workloads or random.random() < 0.3:
        return ""
    for workload in workloads:
        restart(workload)
    return ", with a rollout"


def set_request(workload: Json, resource: str, quantity: str) -> None:
    resources = section(main_container(workload), "resources")
    section(resources, "requests")[resource] = quantity
    if resource in get(resources, "limits", {}):
        resources["limits"][resource] = quantity
