"""Plays one case on one cluster, and leaves its inputs and both outcomes in a folder."""

import json
from dataclasses import dataclass
from pathlib import Path

from . import cluster
from .api import Api, NotPlayed
from .deployers import as_yaml
from .generate import Case
from .judge import Verdict, read_verdict
from .oracle import Harm, Symptom, harm_between, troubles
from .settle import settled_state
from .shell import Ran, Shell
from .state import State

# Some of the corpus's stacks have these from the start, such as a Service for pods that an operator would create.
TOLERATED_AT_INSTALL = [Symptom.SERVICE, Symptom.BUDGET]


@dataclass
class Player:
    api: Api
    shell: Shell
    skeg: Path
    patience: float

    def play(self, case: Case, folder: Path) -> tuple[Verdict, list[Harm]]:
        (folder / "case.txt").write_text(f"seed {case.seed}: {case}\n")
        case.deployer.write(case.before, folder / "before")
        case.deployer.write(case.after, folder / "after")
        namespace = case.before.namespace
        try:
            cluster.create_namespace(self.api, namespace)
            before = self.install(case, folder)
            verdict = self.predict(case, folder)
            return verdict, self.deploy(case, folder, before)
        finally:
            cluster.remove(self.api, namespace, case.before.manifests + case.after.manifests)

    def install(self, case: Case, folder: Path) -> State:
        commands = [case.deployer.command("before", case.before.namespace)]
        if case.after.bystanders:
            (folder / "bystanders.yaml").write_text(as_yaml(case.after.bystanders))
            commands.append(["kubectl", "create", "-f", "bystanders.yaml"])
        state: State = {}
        for command in commands:
            ran = self.run(command, case, folder)
            if ran.status != 0:
                raise NotPlayed(f"the install failed:\n{ran}")
            state = settled_state(self.api, set(), self.patience)
        (folder / "upstream-before.json").write_text(json.dumps(state))
        if failures := [harm for harm in troubles(state) if harm.symptom not in TOLERATED_AT_INSTALL]:
            raise NotPlayed(f"the stack does not run before the change: {failures}")
        return state

    def predict(self, case: Case, folder: Path) -> Verdict:
        arguments = case.deployer.check_arguments("after", case.after.namespace)
        ran = self.run([str(self.skeg), "check", "-o", "json", *arguments], case, folder)
        (folder / "verdict.txt").write_text(str(ran))
        return read_verdict(ran)

    def deploy(self, case: Case, folder: Path, before: State) -> list[Harm]:
        ran = self.run(case.deployer.command("after", case.after.namespace), case, folder)
        after = settled_state(self.api, troubles(before), self.patience)
        harms = harm_between(before, after)
        if ran.status != 0:
            harms.insert(0, Harm(Symptom.COMMAND, ran.errors.strip()))
        lines = [f"{harm.symptom}: {harm.subject}\n" for harm in harms]
        (folder / "upstream.txt").write_text(f"{ran}\n" + "".join(lines))
        (folder / "upstream-after.json").write_text(json.dumps(after))
        return harms

    def run(self, command: list[str], case: Case, folder: Path) -> Ran:
        return self.shell.run(command, folder, case.deployer.helm)
