"""Runs kubectl, Helm and skeg against one cluster."""

import os
import shlex
import subprocess
from dataclasses import dataclass
from pathlib import Path

from .api import NotPlayed

TIMEOUT_SECONDS = 300


@dataclass
class Ran:
    command: str
    status: int
    output: str
    errors: str

    def __str__(self) -> str:
        return f"$ {self.command}\n{self.output}{self.errors}exit status {self.status}\n"


class Shell:
    def __init__(self, home: Path, kubeconfig: Path, clients: Path) -> None:
        """The folder `home` holds the clients' caches, which belong to this cluster alone."""
        self.home = home
        self.kubeconfig = kubeconfig
        # `skeg check` uses the helm on the PATH, so each version gets a folder in which it has that name.
        for helm in ["helm", "helm3"]:
            programs = home / helm
            programs.mkdir(parents=True)
            (programs / "helm").symlink_to(clients / helm)
            (programs / "kubectl").symlink_to(clients / "kubectl")

    def run(self, command: list[str], folder: Path, helm: str) -> Ran:
        environment = {
            "HOME": str(self.home),
            "KUBECONFIG": str(self.kubeconfig),
            "PATH": f"{self.home / helm}:{os.environ['PATH']}",
            # The clients are short-lived, and spend much of their time collecting garbage otherwise.
            "GOGC": "400",
        }
        line = shlex.join(command)
        try:
            ended = subprocess.run(
                command, cwd=folder, env=environment, capture_output=True, text=True, timeout=TIMEOUT_SECONDS, check=False
            )
        except subprocess.TimeoutExpired as error:
            raise NotPlayed(f"{line} did not end") from error
        return Ran(line, ended.returncode, ended.stdout, ended.stderr)
