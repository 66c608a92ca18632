"""Changes to PodDisruptionBudgets, and to the workloads that they cover."""

from random import Random

from ..objects import Json, get, replicas, title
from ..parts import add_budget
from ..stack import Stack
from .edits import Change, pick


def random_allowance(workload: Json, random: Random) -> tuple[str, int | str]:
    allowances: list[tuple[str, int | str]] = [
        ("minAvailable", replicas(workload)),
        ("minAvailable", replicas(workload) - 1),
        ("minAvailable", "60%"),
        ("maxUnavailable", 0),
        ("maxUnavailable", "10%"),
    ]
    return random.choice(allowances)


def budgets_with_workloads(stack: Stack) -> list[tuple[Json, Json]]:
    pairs = []
    for budget in stack.of_kind("PodDisruptionBudget"):
        for workload in stack.selected_by(get(budget, "spec.selector.matchLabels")):
            if workload in stack.scalable_workloads():
                pairs.append((budget, workload))
    return pairs


def new_budget(stack: Stack, random: Random) -> str:
    covered = [workload for _, workload in budgets_with_workloads(stack)]
    workload = pick(random, [workload for workload in stack.scalable_workloads() if workload not in covered])
    field, value = random_allowance(workload, random)
    add_budget(stack, workload, **{field: value})
    return f"add a budget with {field} {value} to {title(workload)}"


def edit_budget(stack: Stack, random: Random) -> str:
    budget, workload = pick(random, budgets_with_workloads(stack))
    field, value = random_allowance(workload, random)
    budget["spec"] = {"selector": budget["spec"]["selector"], field: value}
    return f"give {title(budget)} {field} {value}"


def both_fields(stack: Stack, random: Random) -> str:
    budget, _ = pick(random, budgets_with_workloads(stack))
    budget["spec"] |= {"minAvailable": 1, "maxUnavailable": 1}
    return f"give {title(budget)} both minAvailable and maxUnavailable"


def scale_down(stack: Stack, random: Random) -> str:
    _, workload = pick(random, [pair for pair in budgets_with_workloads(stack) if replicas(pair[1]) > 1])
    workload["spec"]["replicas"] -= 1
    return f"take a replica from {title(workload)}, which has a budget"


CHANGES: list[Change] = [new_budget, new_budget, edit_budget, both_fields, scale_down]
