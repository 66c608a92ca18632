"""The differences that Skeg has on purpose. `docs/controllers.md` gives the reason for each."""

from collections.abc import Callable

from .play import Difference

CHOSEN: dict[str, Callable[[Difference], bool]] = {}


def explanation(difference: Difference) -> str | None:
    """Nothing excuses a deletion that upstream does not make."""
    if difference.lost:
        return None
    return next((name for name, applies in CHOSEN.items() if applies(difference)), None)
