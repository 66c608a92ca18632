"""The command line, which hands the seeds to the clusters as they become free."""

import argparse
import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from queue import Queue

from .api import Api, NotPlayed
from .changes.edits import NODES
from .cluster import prepare_nodes
from .corpus import Corpus
from .generate import Case, generate
from .judge import Outcome, Verdict, judge
from .oracle import Harm
from .play import Player
from .report import NOTABLE, Result, exit_status, print_report
from .shell import Shell


def seeds(text: str) -> list[int]:
    """From `7`, `1-300`, or several of those with commas."""
    spans = [part.split("-") for part in text.split(",")]
    numbers = [seed for span in spans for seed in range(int(span[0]), int(span[-1]) + 1)]
    if not numbers:
        raise ValueError(text)
    return numbers


def absolute(text: str) -> Path:
    return Path(text).resolve()


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description="Has `skeg check` predict random changes, and makes them on upstream. The clusters must be throwaway "
        f"ones from `tools/upstream up --full`, with {NODES} simulated nodes, in a network namespace with no route out.",
        epilog="The exit status is 1 if the verdicts fall short, and 2 if a seed could not be played.",
    )
    parser.add_argument("kubeconfigs", type=Path, nargs="+", help="each cluster plays one seed at a time")
    parser.add_argument("--skeg", type=absolute, required=True, help="the program whose verdicts are tested")
    parser.add_argument("--clients", type=absolute, required=True, help="the folder with kubectl, helm and helm3")
    parser.add_argument("--corpus", type=Path, required=True, help="the folder of third-party stacks")
    parser.add_argument("--seeds", type=seeds, default="1-12", help="such as 7, or 1-500")
    parser.add_argument("--keep", type=absolute, metavar="FOLDER", help="where to keep the files of wrong verdicts")
    parser.add_argument("--keep-all", action="store_true", help="keep the files of right verdicts there too")
    parser.add_argument("--patience", type=float, default=3, metavar="SECONDS", help="how long a trouble must last to count")
    return parser.parse_args()


def main() -> int:
    options = parse_options()
    corpus = Corpus(options.corpus)
    free_players: Queue[Player] = Queue()

    def play_seed(seed: int) -> Result:
        player = free_players.get()
        try:
            result = play_and_judge(player, generate(seed, corpus), options)
        finally:
            free_players.put(player)
        print(f"{result}\n", end="", flush=True)
        return result

    with tempfile.TemporaryDirectory(prefix="skeg-verdicts-") as homes:
        for number, kubeconfig in enumerate(options.kubeconfigs):
            api = Api(kubeconfig)
            prepare_nodes(api, corpus.node_labels())
            shell = Shell(Path(homes) / str(number), api.kubeconfig, options.clients)
            free_players.put(Player(api, shell, options.skeg, options.patience))
        with ThreadPoolExecutor(len(options.kubeconfigs)) as pool:
            results = list(pool.map(play_seed, options.seeds))
    print_report(results)
    return exit_status([result.outcome for result in results])


def play_and_judge(player: Player, case: Case, options: argparse.Namespace) -> Result:
    with tempfile.TemporaryDirectory(prefix="skeg-verdict-") as folder:
        try:
            verdict, harms = player.play(case, Path(folder))
            result = Result(case, judge(verdict, harms), in_short(verdict, harms), None)
        except NotPlayed as error:
            result = Result(case, Outcome.NOT_PLAYED, f"  {error}", None)
        if options.keep and (options.keep_all or result.outcome in NOTABLE):
            result.folder = options.keep / f"seed-{case.seed}"
            shutil.rmtree(result.folder, ignore_errors=True)
            shutil.copytree(folder, result.folder)
    return result


def in_short(verdict: Verdict, harms: list[Harm]) -> str:
    shown = [f"  upstream: {harm.symptom}: {harm.subject}" for harm in harms]
    said = [f"  check: {finding['severity']}[{finding['code']}] {finding['cause']}" for finding in verdict.findings]
    return "\n".join((shown or ["  upstream: no harm"]) + (said or ["  check: no findings"]))
