"""Plays one page from top to bottom in a scratch folder that holds a copy of `examples`."""

import contextlib
import difflib
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

from .output import agree, lines_of
from .page import Command, Failure, Step, read_steps
from .shell import Shell, ShellError


@dataclass
class Mismatch:
    """A command that ran as it should, but printed something other than the page shows."""

    line: int
    shown_at: range
    printed: list[str]


def play(root: Path, page: Path, skeg: Path, update: bool) -> list[Failure]:
    """Returns what is wrong with a page. With `update`, output that differs is written into the page instead."""
    lines = page.read_text().splitlines()
    mismatches: list[Mismatch] = []
    failures: list[Failure] = []
    with tempfile.TemporaryDirectory(prefix="skeg-guides-") as folder:
        scratch = Path(folder).resolve()
        shutil.copytree(root / "examples", scratch / "work/examples")
        with contextlib.closing(Shell(scratch, skeg)) as shell:
            try:
                for step in read_steps(lines):
                    mismatches += play_step(root, shell, lines, step)
            except Failure as failure:
                failures.append(failure)

    if not update:
        return [describe(lines, mismatch) for mismatch in mismatches] + failures
    if mismatches:
        # From the bottom up, so that the line numbers above stay true.
        for mismatch in sorted(mismatches, key=lambda mismatch: mismatch.line, reverse=True):
            lines[mismatch.shown_at.start : mismatch.shown_at.stop] = mismatch.printed
        page.write_text("\n".join(lines) + "\n")
    return failures


def play_step(root: Path, shell: Shell, lines: list[str], step: Step) -> list[Mismatch]:
    if step.covered_by and not (root / step.covered_by).exists():
        raise Failure(step.line, f"there is no {step.covered_by}")
    if step.mode in ("covered", "skip"):
        return []
    mismatches = []
    try:
        if step.mode == "stop":
            shell.stop()
        for command in step.commands:
            printed = lines_of(execute(shell, step, command))
            if command.output is not None and not agree([lines[number] for number in command.output], printed):
                mismatches.append(Mismatch(command.line, command.output, printed))
    except ShellError as error:
        raise Failure(step.line, str(error)) from error
    return mismatches


def execute(shell: Shell, step: Step, command: Command) -> str:
    """Runs one command of a step, checks its exit status, and returns its output."""
    if step.mode == "serve":
        shown_lines = len(command.output or ())
        return shell.serve(command.text, is_ready=lambda output: len(lines_of(output)) >= shown_lines)
    expected = step.status if command is step.commands[-1] else 0
    if expected != 0 and command.output is None:
        raise Failure(step.line, "a command that fails belongs in a console block, which shows how it fails")
    outcome = shell.run(command.text, may_fail=expected != 0)
    if outcome.status != expected:
        raise Failure(command.line, f"exit status {outcome.status}, not {expected}:\n{command.text}\n{outcome.output}")
    return outcome.output


def describe(lines: list[str], mismatch: Mismatch) -> Failure:
    shown = [lines[number] for number in mismatch.shown_at]
    difference = "\n".join(difflib.unified_diff(shown, mismatch.printed, "the page", "the command", lineterm=""))
    return Failure(mismatch.line, f"the output differs; if the command is right, run again with --update\n{difference}")
