"""The command line."""

import argparse
import re
import sys
import time
from pathlib import Path

import yaml

from .catalog import Unusable, builtin_resources
from .client import Connection, Server
from .known import load_known
from .kubeconfig import read_kubeconfig
from .release import release_of
from .report import Tally, summarise
from .runner import Plan, honours_dry_run, run_jobs
from .suites import SUITES
from .tree import ROOT

KNOWN = ROOT / "known-differences.yaml"


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="parity", description="Lists where two Kubernetes API servers differ.")
    add = parser.add_argument
    add("reference", metavar="REFERENCE_KUBECONFIG", type=Path)
    add("candidate", metavar="CANDIDATE_KUBECONFIG", type=Path)
    add("suites", metavar="SUITE", nargs="*", default=[], help=f"any of {', '.join(SUITES)} (default: all; corpus if given --objects)")
    add("--only", metavar="REGEX", default="", help="only cases whose 'suite/group: case' matches")
    add("--seed", metavar="N", type=int, default=0, help="picks the sample (default: 0)")
    add("--sample", metavar="N", type=int, help="mutations in validation (default: all) and per corpus stack (default: 50)")
    add("--objects", metavar="DIR_OR_FILE", type=Path, help="the corpus, one stack or one file")
    add("--known", metavar="FILE", type=Path, default=KNOWN, help=f"the differences to expect (default: {KNOWN.name})")
    add("-v", dest="verbose", action="store_true", help="show every difference, with its request")
    args = parser.parse_intermixed_args()
    if unknown := [suite for suite in args.suites if suite not in SUITES]:
        parser.error(f"unknown suite: {', '.join(unknown)}")
    if args.sample is not None and args.sample < 0:
        parser.error("--sample cannot be negative")
    if "corpus" in args.suites and args.objects is None:
        parser.error("the corpus suite needs --objects")
    args.suites = args.suites or [suite for suite in SUITES if suite != "corpus" or args.objects]
    return args


def run(args: argparse.Namespace) -> list[Tally]:
    servers = Server(read_kubeconfig(args.reference), True), Server(read_kubeconfig(args.candidate), False)
    resources = builtin_resources(Connection(servers[0]))
    release = release_of(Connection(servers[0]))
    only = re.compile(args.only)
    known = load_known(args.known, release)
    plans = [Plan(suite, release, resources, only, args.seed, args.sample, args.objects) for suite in args.suites]
    work = [(plan, SUITES[plan.suite](plan)) for plan in plans]
    for server in servers:
        server.honours_dry_run = honours_dry_run(server)
    tallies = []
    for plan, jobs in work:
        tally, started = Tally(plan.suite, known), time.monotonic()
        for result in run_jobs(plan, jobs, servers):
            tally.add(result, args.verbose)
        # Which cases the corpus has depends on the folder that is given.
        if not args.only and args.sample is None and plan.suite != "corpus":
            tally.note_unplayed()
        tally.seconds = time.monotonic() - started
        tallies.append(tally)
    return tallies


def main() -> int:
    args = arguments()
    try:
        tallies = run(args)
    except (Unusable, OSError, ValueError, re.error, yaml.YAMLError) as error:
        print(f"parity: {error}", file=sys.stderr)
        return 2
    if surprises := sum(tally.surprises for tally in tallies):
        print(f"parity: the reference broke {surprises} expectations, so this run proves nothing", file=sys.stderr)
    for tally in tallies:
        summarise(tally)
    if surprises or not any(tally.played for tally in tallies):
        return 2
    return 1 if any(tally.unexpected or tally.stale for tally in tallies) else 0
