"""The part of an error's message that is protocol: all of a short one, and the opening words of a longer one."""

import json
import re

from .tree import Json

OPENING_WORDS = 12
SHOWN_VALUE_LENGTH = 60
# Stands for a value that upstream prints from its internal Go types. Whatever the candidate shows there agrees with it.
STRUCTURE = "<structure>"

PROBLEM = re.compile(r"(Invalid value|Unsupported value|Duplicate value|Not found|Too many|Required value|Forbidden|Too long)(: |$)")
SHOWS_VALUE = {"Invalid value", "Unsupported value", "Duplicate value", "Not found", "Too many"}
QUOTED = re.compile(r'"((?:[^"\\]|\\.)*?)(?:"|…(?=: |$))')
# What these start a message with is compared whole, and does not count towards its opening.
PREAMBLE = re.compile(
    r'\S+ in version "\S+" cannot be handled as a \S+: |\S+( "[^"]*")? is forbidden: '
    r'|Operation cannot be fulfilled on \S+ "[^"]*": |Internal error occurred: '
)
# An opening also ends before an example or a hint, a second line, a Go type, or the words of a library's own error.
ENDING = re.compile(
    "|".join(
        [
            r" \((?:e\.g\.|regex |at |\*core\.)",
            r"\n",
            r"(?<= into Go struct field) ",
            r"(?<= into Go value) ",
            r": cannot parse ",
            r": (?=couldn't get version/kind|the body is not valid)",
            *(
                rf"(?<={words}): "
                for words in (
                    "compilation failed",
                    "compile error",
                    "parsing regexp",
                    "decoding patch",
                    "JSON patch",
                    "key is not valid",
                    "JSON Patch",
                )
            ),
        ]
    )
)
# What each server picks for itself.
CHOSEN = re.compile(r"(?<=precondition \()\d+|(?<=current: )\d+|(?<=allocate IP )10\.[\d.]+")


def opening(message: str) -> str:
    preamble = found[0] if (found := PREAMBLE.match(message)) else ""
    explanation = ENDING.split(CHOSEN.sub("<chosen>", message.removeprefix(preamble)), maxsplit=1)[0]
    return preamble + " ".join(explanation.split()[:OPENING_WORDS]).rstrip(".,;:")


def cause_wording(message: str) -> Json:
    """A cause's message, such as `Invalid value: -1: must be positive`, as the value that it shows and its opening."""
    problem = PROBLEM.match(message)
    if not problem:
        return {"message": opening(message)}
    rest = message[problem.end() :]
    if problem[1] not in SHOWS_VALUE:
        return {"message": opening(rest)}
    value, rest = split_value(rest)
    return {"value": value, "message": opening(rest.removeprefix(": "))}


def split_value(text: str) -> tuple[Json, str]:
    if quoted := QUOTED.match(text):
        return quoted[1][:SHOWN_VALUE_LENGTH], text[quoted.end() :]
    try:
        value, end = json.JSONDecoder().raw_decode(text)
    except ValueError:
        # A long value is cut short, and some errors show none.
        _, cut, rest = text.partition("…")
        return STRUCTURE, rest if cut else text
    return STRUCTURE if value is None or isinstance(value, dict | list) else value, text[end:]
