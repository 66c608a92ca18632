"""Checks that links between pages lead somewhere, both in the source tree and in the book."""

import re
from collections.abc import Iterator
from pathlib import Path

from .page import FENCE, Failure

LINK_TARGET = re.compile(r"\]\(([^)\s]+)\)")
HEADING = re.compile(r"#+ (.*)")


def check_links(root: Path, page: Path) -> list[Failure]:
    book = root / "docs"
    failures = []
    for number, link, target in links_of(page):
        anchor = link.partition("#")[2]
        if not target.exists():
            failures.append(Failure(number, f"{link} leads to no file"))
        elif page.is_relative_to(book) and not target.is_relative_to(book):
            failures.append(Failure(number, f"{link} leaves the book; name the path without a link"))
        elif anchor and (target.suffix != ".md" or anchor not in anchors_of(target)):
            failures.append(Failure(number, f"{link} leads to no heading"))

    summary = book / "SUMMARY.md"
    if page.is_relative_to(book) and page not in [summary, *(target for _, _, target in links_of(summary))]:
        failures.append(Failure(0, "docs/SUMMARY.md does not list this page"))
    return failures


def links_of(page: Path) -> Iterator[tuple[int, str, Path]]:
    """The line, the text and the target file of each link that is not a URL."""
    for number, line in prose_of(page):
        for link in LINK_TARGET.findall(line):
            if "://" not in link:
                path = link.partition("#")[0]
                yield number, link, (page.parent / path).resolve() if path else page


def anchors_of(page: Path) -> set[str]:
    """The anchors that mdBook and GitHub make from a page's headings."""
    headings = [match[1] for _, line in prose_of(page) if (match := HEADING.fullmatch(line))]
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def prose_of(page: Path) -> Iterator[tuple[int, str]]:
    """The numbered lines that are outside code blocks."""
    in_block = False
    for number, line in enumerate(page.read_text().splitlines()):
        if line.lstrip().startswith(FENCE):
            in_block = not in_block
        elif not in_block:
            yield number, line
