"""The differences that are known and meant. Any other fails a run, and so does an entry that no longer describes one."""

from dataclasses import dataclass
from pathlib import Path

import yaml

from .catalog import Unusable
from .diff import Difference
from .release import Release


@dataclass(frozen=True)
class KnownDifferences:
    """For each case, named `suite/group: case`, the places where its answers differ."""

    places: dict[str, frozenset[str]]

    def unexpected(self, case: str, differences: list[Difference]) -> list[Difference]:
        return [difference for difference in differences if difference.place not in self.places.get(case, ())]

    def stale(self, case: str, differences: list[Difference]) -> list[str]:
        """The listed places at which the servers now agree."""
        return sorted(self.places.get(case, frozenset()) - {difference.place for difference in differences})

    def cases_of(self, suite: str) -> set[str]:
        return {case for case in self.places if case.startswith(f"{suite}/")}


def load_known(path: Path, release: Release) -> KnownDifferences:
    places: dict[str, frozenset[str]] = {}
    for entry in yaml.safe_load(path.read_text()) or []:
        if not isinstance(entry, dict) or not entry.get("why") or not isinstance(entry.get("cases"), dict):
            raise Unusable(f"{path}: each entry needs `why` and `cases`")
        if not release.meets(entry.get("when", "")):
            continue
        for case, listed in entry["cases"].items():
            if not isinstance(listed, list) or not listed:
                raise Unusable(f"{path}: {case} needs a list of the places where it differs")
            places[case] = places.get(case, frozenset()) | frozenset(listed)
    return KnownDifferences(places)
