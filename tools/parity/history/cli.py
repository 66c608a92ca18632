"""The command line."""

import argparse
import functools
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

from differ.kubeconfig import read_kubeconfig

from .chosen import explanation
from .cluster import Cluster
from .generate import generate
from .play import NODE_GRACE_SECONDS, Difference, play, prepare
from .shrink import shrink
from .steps import Step

# Controllers race each other on upstream too, so a difference counts only if every one of so many plays has one.
PLAYS = 3
DIFFERS = "differs"


def seeds(text: str) -> list[int]:
    """From `7`, `1-300`, or several of those with commas."""
    spans = [part.split("-") for part in text.split(",")]
    return [seed for span in spans for seed in range(int(span[0]), int(span[-1]) + 1)]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description="Plays random histories on upstream and on Skeg. Both must be throwaway clusters without nodes, in a "
        f"network namespace with no route out, started with --node-monitor-grace-period {NODE_GRACE_SECONDS}s."
    )
    parser.add_argument("upstream", type=Path, help="its kubeconfig")
    parser.add_argument("skeg", type=Path, help="its kubeconfig")
    parser.add_argument("--seeds", type=seeds, default="1-10", help="such as 7, or 1-300")
    parser.add_argument("--at-once", type=int, default=30, metavar="N", help="how many histories to play at a time")
    parser.add_argument("--no-shrink", action="store_true", help="show a difference with all the steps before it")
    parser.add_argument("--verbose", action="store_true", help="also show the differences that are chosen or do not repeat")
    return parser.parse_args()


def unchosen(clusters: tuple[Cluster, Cluster], steps: list[Step]) -> Difference | None:
    difference = play(clusters, steps)
    return None if difference is None or explanation(difference) else difference


def judge(clusters: tuple[Cluster, Cluster], seed: int, options: argparse.Namespace) -> tuple[str, list[Difference]]:
    """The verdict on one history, and the differences to show."""
    seen: list[Difference] = []
    while len(seen) < PLAYS:
        difference = play(clusters, generate(seed))
        if difference is None:
            return "agrees when played again" if seen else "agrees", seen if options.verbose else []
        seen.append(difference)
        if reason := explanation(difference):
            return f"agrees up to a chosen difference: {reason}", seen if options.verbose else []
    shortest = min(seen, key=lambda found: len(found.steps))
    return DIFFERS, [shortest if options.no_shrink else shrink(shortest, functools.partial(unchosen, clusters))]


def main() -> int:
    options = parse_options()
    clusters = (Cluster("upstream", read_kubeconfig(options.upstream)), Cluster("Skeg", read_kubeconfig(options.skeg)))
    for cluster in clusters:
        prepare(cluster)
    verdicts: Counter[str] = Counter()
    with ThreadPoolExecutor(options.at_once) as pool:
        plays = {pool.submit(judge, clusters, seed, options): seed for seed in options.seeds}
        for finished in as_completed(plays):
            verdict, differences = finished.result()
            verdicts[verdict] += 1
            print(f"seed {plays[finished]} {verdict}", *differences, sep="\n", flush=True)
    for verdict, count in verdicts.most_common():
        print(f"{count} of {len(options.seeds)}: {verdict}")
    return 1 if verdicts[DIFFERS] else 0
