"""The differences that Skeg has on purpose. `docs/concepts/controllers.md` gives the reason for each."""

import re
from collections.abc import Callable

from .play import Difference


def late_dependent(difference: Difference) -> bool:
    """Skeg collects at once what is made for an owner that is being deleted in the foreground."""
    step = difference.steps[-1]
    if step.action != "create_dependent":
        return False
    if not all(line.startswith(f"ConfigMap {step.arguments['name']} ") for line in difference.only_upstream + difference.only_skeg):
        return False
    waiting = [line for line in difference.shared if "foregroundDeletion" in line]
    names = [f"{owner['kind']} {owner['name']} (deleted)" for owner in step.arguments["owners"]]
    return any(line.startswith(name) for line in waiting for name in names)


def spared_claim(difference: Difference) -> bool:
    """Skeg takes the owner off a claim that is to be kept, without waiting for its pod to be available."""
    are_claims = all(line.startswith("PersistentVolumeClaim ") for line in difference.only_upstream)
    without_owners = [re.sub(r'"owners": \["(Pod|StatefulSet)/[^"]+"\], ', "", line) for line in difference.only_upstream]
    return difference.steps[-1].action == "edit" and are_claims and without_owners == difference.only_skeg


def silent_after_unready(difference: Difference) -> bool:
    """Skeg marks the pods of a silent node as not ready, even if the node had reported that it was not."""
    step = difference.steps[-1]
    reports = [it for it in difference.steps if it.action == "report_node" and it.arguments["node"] == step.arguments.get("node")]
    return step.action == "silence_node" and bool(reports) and reports[-1].arguments["ready"] == "False"


CHOSEN: dict[str, Callable[[Difference], bool]] = {
    "a late dependent is collected": late_dependent,
    "a claim is spared at once": spared_claim,
    "a node that was not ready falls silent": silent_after_unready,
}


def explanation(difference: Difference) -> str | None:
    """Nothing excuses a deletion that upstream does not make."""
    if difference.lost:
        return None
    return next((name for name, applies in CHOSEN.items() if applies(difference)), None)
