"""Reads the shell blocks of a Markdown page, each with the `<!-- test: ... -->` comment before it."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

FENCE = "```"
PROMPT = "$ "
DIRECTIVE = re.compile(r"<!-- test: (.*) -->")

Mode = Literal["run", "serve", "stop", "covered", "skip"]


class Failure(Exception):
    """Something that is wrong at one line of a page, counted from 0."""

    def __init__(self, line: int, message: str) -> None:
        super().__init__(message)
        self.line = line


@dataclass
class Command:
    """A whole `sh` block, or one command of a `console` block."""

    line: int
    text: str
    # The line numbers of the output that the page shows. An `sh` block shows none, and any output is accepted.
    output: range | None = None


@dataclass
class Step:
    """A shell block, or a `stop` comment, with what the test is to do about it."""

    line: int
    mode: Mode = "run"
    commands: list[Command] = field(default_factory=list)
    # The exit status of the last command. Every earlier command must succeed.
    status: int = 0
    runs_last: bool = False
    covered_by: Path | None = None


def read_steps(lines: list[str]) -> list[Step]:
    """The steps of a page, in the order in which they run."""
    steps: list[Step] = []
    waiting: Step | None = None
    number = 0
    while number < len(lines):
        line = lines[number]
        if line.startswith(FENCE):
            end = closing_fence(lines, number)
            if commands := read_commands(lines, number, end):
                step = waiting or Step(number)
                step.commands = commands
                steps.append(step)
                waiting = None
            number = end
        elif line.lstrip().startswith(FENCE):
            raise Failure(number, "an indented block would not be run; move it to the margin")
        if waiting:
            raise Failure(waiting.line, "a shell block must follow this comment directly")
        if match := DIRECTIVE.fullmatch(line):
            step = read_directive(number, match[1])
            if step.mode == "stop":
                steps.append(step)
            else:
                waiting = step
        number += 1
    return sorted(steps, key=lambda step: step.runs_last)


def closing_fence(lines: list[str], start: int) -> int:
    try:
        return lines.index(FENCE, start + 1)
    except ValueError:
        raise Failure(start, "this block is never closed") from None


def read_directive(line: int, text: str) -> Step:
    if text == "serve":
        return Step(line, "serve")
    if text == "stop":
        return Step(line, "stop")
    if match := re.fullmatch(r"(last, )?status (\d+)", text):
        return Step(line, status=int(match[2]), runs_last=bool(match[1]))
    if match := re.fullmatch(r"covered by (\S+)", text):
        return Step(line, "covered", covered_by=Path(match[1]))
    if text.startswith("skip because "):
        return Step(line, "skip")
    raise Failure(line, f"unknown directive {text!r}")


def read_commands(lines: list[str], start: int, end: int) -> list[Command]:
    """The commands between two fences. A block in a language other than the shell has none."""
    language = lines[start].removeprefix(FENCE)
    if language == "sh":
        return [Command(start + 1, "\n".join(lines[start + 1 : end]))]
    if language in ("", "bash", "shell"):
        raise Failure(start, "name this block's language; a shell block is sh or console")
    if language != "console":
        return []

    if not lines[start + 1].startswith(PROMPT):
        raise Failure(start + 1, f"a console block starts with {PROMPT!r}")
    prompts = [number for number in range(start + 1, end) if lines[number].startswith(PROMPT)]
    commands = []
    for first, following in zip(prompts, [*prompts[1:], end], strict=True):
        last = first
        while lines[last].endswith("\\"):
            last += 1
        text = "\n".join(lines[first : last + 1]).removeprefix(PROMPT)
        commands.append(Command(first, text, range(last + 1, following)))
    return commands
