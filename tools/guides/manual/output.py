"""Decides whether a command printed what the page shows, apart from what differs on every run."""

import re

# Kubernetes generates names from these characters.
GENERATED = "[bcdfghjklmnpqrstvwxz2456789]"
VARYING = [
    (re.compile(rf"(-{GENERATED}{{6,10}})?-{GENERATED}{{5}}\b"), "-GENERATED"),
    # The scheduler breaks a tie between nodes at random.
    (re.compile(r"\bnode-\d+\b"), "NODE"),
    (re.compile(r"\b(\d+m)?\d+s\b"), "AGE"),
    (re.compile(r"\d{4}-\d\d-\d\dT[\d:]{8}Z"), "TIME"),
    (re.compile(r"\b\d+ objects( of \d+ kinds)?\b"), "OBJECTS"),
    (re.compile(r"\brevision \d+\b"), "REVISION"),
    # A table's columns are as wide as their values.
    (re.compile(r"(?<=\S) +"), " "),
]
# Skeg logs this on a machine that is busy.
SLOW_REQUEST = re.compile(r"\S+ +WARN a request took ")


def lines_of(output: str) -> list[str]:
    """The output of a command, as a page would show it."""
    return [line.rstrip() for line in output.rstrip().splitlines() if not SLOW_REQUEST.match(line)]


def agree(shown: list[str], printed: list[str]) -> bool:
    return [mask(line) for line in shown] == [mask(line) for line in printed]


def mask(line: str) -> str:
    for pattern, placeholder in VARYING:
        line = pattern.sub(placeholder, line)
    return line
