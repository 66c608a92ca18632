"""The command line: checks the links of every page, and then plays the README and the guides."""

import argparse
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from .links import check_links
from .page import Failure
from .play import play

ROOT = Path(__file__).resolve().parents[3]
LINKED_PAGES = ["*.md", "docs/**/*.md", "examples/**/*.md", "tools/*/*.md"]
PLAYED_PAGES = ["README.md", "docs/guides/*.md"]


def main() -> int:
    parser = argparse.ArgumentParser(description="Run the commands in the README and the guides, and check the manual's links.")
    parser.add_argument("skeg", type=Path, help="the skeg program to test; kubectl, helm and etcd come from PATH")
    parser.add_argument("pages", type=Path, nargs="*", help="the pages to play (default: the README and every guide)")
    parser.add_argument("--update", action="store_true", help="write the output that differs into the pages")
    parser.add_argument("--jobs", type=int, default=2, help="how many pages to play at once (default: 2)")
    arguments = parser.parse_args()
    for path in [arguments.skeg, *arguments.pages]:
        if not path.is_file():
            parser.error(f"there is no file {path}")

    failed = 0
    for page in find(LINKED_PAGES):
        failed += report(page, check_links(ROOT, page))

    def play_and_report(page: Path) -> int:
        start = time.monotonic()
        failures = play(ROOT, page, arguments.skeg.resolve(), arguments.update)
        print(f"{'FAILED' if failures else 'ok':6} {page.name} ({time.monotonic() - start:.0f} s)", flush=True)
        return report(page, failures)

    pages = [page.resolve() for page in arguments.pages] or find(PLAYED_PAGES)
    with ThreadPoolExecutor(arguments.jobs) as pool:
        failed += sum(pool.map(play_and_report, pages))
    return 1 if failed else 0


def find(patterns: list[str]) -> list[Path]:
    return [page for pattern in patterns for page in sorted(ROOT.glob(pattern))]


def report(page: Path, failures: list[Failure]) -> int:
    for failure in failures:
        print(f"{page}:{failure.line + 1}: {failure}", file=sys.stderr)
    return len(failures)
