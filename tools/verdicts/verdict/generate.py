"""Turns a seed into a case. The same seed and corpus always give the same case."""

import copy
from dataclasses import dataclass
from random import Random

from .changes import CHANGES, HOOKS, ROUTINE
from .changes.edits import Change, DoesNotApply
from .corpus import Corpus
from .deployers import HELMS, KUBECTLS, Deployer
from .objects import title
from .own_chart import own_chart
from .stack import Stack

ROUTINE_SHARE = 1 / 3
CORPUS_SHARE = 0.45
SECOND_CHANGE_SHARE = 0.3
STACKS_TRIED = 300


@dataclass
class Case:
    seed: int
    # The kind of its first change.
    kind: str
    deployer: Deployer
    before: Stack
    after: Stack
    descriptions: list[str]

    def __str__(self) -> str:
        return f"{self.before.origin}, {self.deployer.name}: " + "; ".join(self.descriptions)


def generate(seed: int, corpus: Corpus) -> Case:
    random = Random(seed)
    risky_kinds = [kind for kind in CHANGES if kind != ROUTINE]
    kind = ROUTINE if random.random() < ROUTINE_SHARE else random.choice(risky_kinds)
    while True:
        # The changes are chosen before the stack, so that those which need a rare stack are as common as the others.
        kinds = [kind]
        if random.random() < SECOND_CHANGE_SHARE:
            kinds.append(ROUTINE if kind == ROUTINE else random.choice([ROUTINE, random.choice(risky_kinds)]))
        changes = [random.choice(CHANGES[each]) for each in kinds]
        if len(set(changes)) < len(changes):
            continue
        for _ in range(STACKS_TRIED):
            before, deployer = random_stack(random, corpus, f"seed-{seed}", needs_helm=HOOKS in kinds)
            try:
                after, descriptions = changed(before, changes, random)
            except DoesNotApply:
                continue
            return Case(seed, kind, deployer, before, after, descriptions)


def random_stack(random: Random, corpus: Corpus, namespace: str, needs_helm: bool) -> tuple[Stack, Deployer]:
    if random.random() >= CORPUS_SHARE:
        return own_chart(random, namespace), random.choice(HELMS)
    deployers = HELMS if needs_helm else HELMS + KUBECTLS * 2
    return corpus.stack(random, namespace), random.choice(deployers)


def changed(before: Stack, changes: list[Change], random: Random) -> tuple[Stack, list[str]]:
    after = copy.deepcopy(before)
    descriptions = [change(after, random) for change in changes]
    titles = {title(item) for item in after.manifests}
    if len(titles) < len(after.manifests):
        # Both changes have added the same object.
        raise DoesNotApply
    return after, descriptions
