"""The differences that Skeg has on purpose. `docs/controllers.md` gives the reason for each."""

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


CHOSEN: dict[str, Callable[[Difference], bool]] = {
    "a late dependent is collected": late_dependent,
}


def explanation(difference: Difference) -> str | None:
    """Nothing excuses a deletion that upstream does not make."""
    if difference.lost:
        return None
    return next((name for name, applies in CHOSEN.items() if applies(difference)), None)
