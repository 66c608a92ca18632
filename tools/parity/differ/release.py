"""Which Kubernetes the reference is. Fixtures, steps and known differences say `when` they apply."""

import re
from dataclasses import dataclass

from .catalog import Unusable
from .client import Connection
from .messages import Request

GATE = re.compile(r'^kubernetes_feature_enabled\{name="(\w+)",[^}]*\} 1$', re.MULTILINE)
CONDITION = re.compile(r"1\.(?P<since>\d+)\+|\.\.1\.(?P<until>\d+)|(?P<negated>!?)(?P<gate>[A-Z]\w+)")


@dataclass(frozen=True)
class Release:
    minor: int
    gates: frozenset[str]
    """The feature gates that are on."""

    def meets(self, when: str) -> bool:
        """Whether all of these hold: `1.35+` and `..1.36` for versions, `Gate` and `!Gate` for feature gates."""
        return all(self.meets_one(condition) for condition in when.split())

    def meets_one(self, condition: str) -> bool:
        match = CONDITION.fullmatch(condition)
        if not match:
            raise Unusable(f"`when` has {condition!r}, which is not like 1.35+, ..1.36, Gate or !Gate")
        if match["since"]:
            return self.minor >= int(match["since"])
        if match["until"]:
            return self.minor <= int(match["until"])
        return (match["gate"] in self.gates) != bool(match["negated"])


def release_of(reference: Connection) -> Release:
    version = reference.exchange(Request("GET", "/version"))
    metrics = reference.exchange(Request("GET", "/metrics", None, {"Accept": "text/plain"}))
    if not version.ok or not metrics.ok:
        raise Unusable("the reference does not answer GET /version and GET /metrics")
    return Release(int(version.body["minor"]), frozenset(GATE.findall(metrics.body)))
