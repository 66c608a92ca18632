"""Prints the figures of a run, and decides whether it passes."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from .generate import Case
from .judge import HARMFUL, HARMLESS, Outcome
from .own_chart import ORIGIN

MOST_FALSE_ERRORS = 0.01
WRONG_VERDICTS = 1
INCOMPLETE = 2
# The outcomes that are listed at the end, and whose folders are kept.
NOTABLE = [
    Outcome.FOUND_OTHER,
    Outcome.MISSED,
    Outcome.MISSED_PARTIAL,
    Outcome.FALSE_ERROR,
    Outcome.NO_VERDICT,
    Outcome.NOT_PLAYED,
]


@dataclass
class Result:
    case: Case
    outcome: Outcome
    # What upstream showed and what the check said, in short.
    detail: str
    folder: Path | None

    def __str__(self) -> str:
        lines = [f"seed {self.case.seed} {self.outcome}: {self.case}"]
        if self.outcome in NOTABLE:
            lines.append(self.detail)
        if self.folder:
            lines.append(f"  kept in {self.folder}")
        return "\n".join(lines)


def print_report(results: list[Result]) -> None:
    for result in results:
        if result.outcome in NOTABLE:
            print(f"\n{result}")
    print_table(results, "change", lambda case: case.kind)
    print_table(results, "stack", stack_and_deployer)
    counts = Counter(result.outcome for result in results)
    harmful = sum(counts[outcome] for outcome in HARMFUL)
    harmless = sum(counts[outcome] for outcome in HARMLESS)
    false_errors = counts[Outcome.FALSE_ERROR]
    print(f"\n{len(results)} changes: upstream showed harm for {harmful}, and none for {harmless}.")
    print(f"Misses: {counts[Outcome.MISSED]} with a clean verdict, and {counts[Outcome.MISSED_PARTIAL]} with a partial one.")
    print(f"False errors: {false_errors}, which is {false_errors / len(results):.1%} of the changes.")


def stack_and_deployer(case: Case) -> str:
    origin = ORIGIN if case.before.origin == ORIGIN else "corpus"
    return f"{origin}, {case.deployer.name}"


def print_table(results: list[Result], heading: str, group_of: Callable[[Case], str]) -> None:
    groups: dict[str, list[Result]] = {}
    for result in sorted(results, key=lambda result: group_of(result.case)):
        groups.setdefault(group_of(result.case), []).append(result)
    groups["all"] = results
    width = max(len(group) for group in [heading, *groups])
    print()
    print(heading.ljust(width), "cases", *Outcome, sep=" | ")
    for group, members in groups.items():
        counts = Counter(member.outcome for member in members)
        cells = [str(counts[outcome]).rjust(len(outcome)) for outcome in Outcome]
        print(group.ljust(width), f"{len(members):5}", *cells, sep=" | ")


def exit_status(outcomes: list[Outcome]) -> int:
    counts = Counter(outcomes)
    if counts[Outcome.NOT_PLAYED]:
        return INCOMPLETE
    if counts[Outcome.MISSED] or counts[Outcome.MISSED_PARTIAL] or counts[Outcome.NO_VERDICT]:
        return WRONG_VERDICTS
    if counts[Outcome.FALSE_ERROR] > MOST_FALSE_ERRORS * len(outcomes):
        return WRONG_VERDICTS
    return 0
