"""The changes that a case can make to a stack, with a module for each kind of change.

A change edits the stack and says what it did. It does not say whether that is harmful, which only upstream decides.
Many of the risky ones do harm with some stacks or some numbers, and none with others.
"""

from . import budgets, drops, hooks, immutable, ports, quotas, renames, requests, routine, selectors
from .edits import Change

ROUTINE = "routine"
HOOKS = "hooks"

CHANGES: dict[str, list[Change]] = {
    ROUTINE: routine.CHANGES,
    "dropped objects": drops.CHANGES,
    "renamed objects": renames.CHANGES,
    "immutable fields": immutable.CHANGES,
    "selectors": selectors.CHANGES,
    "requests": requests.CHANGES,
    "quotas": quotas.CHANGES,
    "ports": ports.CHANGES,
    "budgets": budgets.CHANGES,
    HOOKS: hooks.CHANGES,
}
