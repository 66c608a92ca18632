"""Cuts a history down to the steps that a difference needs."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from .play import Difference
from .steps import Step


def shrink(difference: Difference, play: Callable[[list[Step]], Difference | None]) -> Difference:
    """Ends when no step can be left out. A play takes long, so each round tries all of them at once."""
    while len(difference.steps) > 1:
        steps = difference.steps
        with ThreadPoolExecutor(len(steps)) as pool:
            outcomes = list(pool.map(play, (steps[:index] + steps[index + 1 :] for index in range(len(steps)))))
        shorter = [outcome for outcome in outcomes if outcome]
        if not shorter:
            break
        # Usually all the steps that are needless one by one are needless together.
        needed = [step for step, outcome in zip(steps, outcomes) if not outcome]
        together = play(needed) if needed and len(shorter) > 1 else None
        difference = together or min(shorter, key=lambda outcome: len(outcome.steps))
    return difference
