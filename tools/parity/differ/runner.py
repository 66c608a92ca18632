"""Plays each job against both servers and pairs up the results by case name."""

import re
import secrets
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from .catalog import Resource
from .client import Server
from .diff import ABSENT, Difference, differences
from .messages import APPLY, Request
from .probe import Probe, core_object
from .release import Release


@dataclass(frozen=True)
class Plan:
    """What a suite needs to know to lay out its jobs."""

    suite: str
    release: Release
    resources: list[Resource]
    only: re.Pattern[str]
    seed: int
    sample: int | None
    corpus: Path | None

    def wants(self, job: str, cases: Iterable[str]) -> bool:
        return any(self.only.search(f"{self.suite}/{job}: {case}") for case in cases)


@dataclass(frozen=True)
class Job:
    """A sequence of requests that does not depend on any other job."""

    name: str
    play: Callable[[Probe], None]
    isolated: bool = False  # has no cluster-wide effect, so may overlap with other such jobs


@dataclass(frozen=True)
class Case:
    name: str
    differences: list[Difference]
    request: Request


@dataclass(frozen=True)
class Result:
    job: str
    cases: list[Case]
    surprises: list[str]
    void: int


def run_jobs(plan: Plan, jobs: list[Job], servers: tuple[Server, Server]) -> Iterator[Result]:
    with ThreadPoolExecutor(8) as pool:
        yield from pool.map(lambda job: run_job(plan, job, servers), [job for job in jobs if job.isolated])
    yield from (run_job(plan, job, servers) for job in jobs if not job.isolated)


def run_job(plan: Plan, job: Job, servers: tuple[Server, Server]) -> Result:
    tag = "p" + secrets.token_hex(4)
    with ThreadPoolExecutor(2) as pool:
        reference, candidate = pool.map(lambda server: play(job, Probe(server, tag)), servers)
    cases = []
    for name, record in (reference.records | candidate.records).items():
        if name not in reference.void and plan.wants(job.name, [name]):
            seen = (side.records[name].seen if name in side.records else ABSENT for side in (reference, candidate))
            cases.append(Case(name, differences(*seen), record.request))
    return Result(job.name, cases, reference.surprises, len(reference.void))


def play(job: Job, probe: Probe) -> Probe:
    for phase in (job.play, Probe.clean_up):
        try:
            phase(probe)
        except Exception as error:  # an answer of an unforeseen shape: the cases not reached count as differing
            probe.surprises.append(f"stopped by {error!r}")
    return probe


def honours_dry_run(server: Server) -> bool:
    """Tried on a harmless object before any that would make the server dial out if it were stored."""
    probe = Probe(server, "p" + secrets.token_hex(4))
    collection, name = "/api/v1/namespaces", probe.namespace
    accepted = probe.send(Request("POST", f"{collection}?dryRun=All", core_object("Namespace", name))).ok
    probe.send(Request("PATCH", f"{collection}/{name}?dryRun=All&fieldManager=parity", core_object("Namespace", name), APPLY))
    absent = probe.send(Request("GET", f"{collection}/{name}")).status == 404
    probe.created = [] if absent else [f"{collection}/{name}"]
    probe.clean_up()
    return accepted and absent
