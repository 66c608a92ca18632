"""Starts throwaway clusters, and calls their control API."""

import base64
import json
import ssl
import subprocess
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from importlib import metadata
from pathlib import Path
from typing import Any, Literal

Fault = Literal[
    "conflict",
    "too-many-requests",
    "internal-error",
    "lost-answer",
    "restart",
    "dropped-watch",
    "late-watch",
    "expired-watch",
]

# The command ends when its input closes, so the cluster never outlives this process.
HOLD = ["sh", "-c", 'echo "$SKEG_TEST_KUBECONFIG"; exec cat']


class SkegError(Exception):
    """A cluster did not start, or refused a request."""


class Cluster:
    """A throwaway cluster."""

    def __init__(self, test_kubeconfig: Path) -> None:
        #: For the test's own requests, which get no faults.
        self.test_kubeconfig = test_kubeconfig
        #: For the code under test.
        self.kubeconfig = test_kubeconfig.with_name("kubeconfig")
        config = json.loads(test_kubeconfig.read_bytes())
        cluster = config["clusters"][0]["cluster"]
        self.url: str = cluster["server"]
        self._token = config["users"][0]["user"]["token"]
        tls = ssl.create_default_context(cadata=base64.b64decode(cluster["certificate-authority-data"]).decode())
        no_proxy = urllib.request.ProxyHandler({})
        self._opener = urllib.request.build_opener(no_proxy, urllib.request.HTTPSHandler(context=tls))

    @staticmethod
    @contextmanager
    def start(*flags: str) -> Iterator["Cluster"]:
        """Runs a cluster with these flags of `skeg run`, until the `with` block ends."""
        command = [str(_program()), "run", *flags, "--", *HOLD]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
            path = process.stdout.readline().rstrip("\n") if process.stdout else ""
            if not path:
                raise SkegError("skeg did not start a throwaway cluster; see its standard error")
            yield Cluster(Path(path))

    @contextmanager
    def fork(self, checkpoint: str | None = None) -> Iterator["Cluster"]:
        """Runs another cluster with a checkpoint's objects, or the present ones, until the `with` block ends."""
        path = "fork" if checkpoint is None else f"{_checkpoint_path(checkpoint)}/fork"
        fork = Cluster(Path(self._call("POST", path)["testKubeconfig"]))
        try:
            yield fork
        finally:
            fork._call("POST", "stop")

    def checkpoint(self, name: str) -> None:
        """Saves the objects under a name."""
        self._call("PUT", _checkpoint_path(name))

    def reset(self, name: str) -> None:
        """Brings back the objects of a checkpoint."""
        self._call("POST", f"{_checkpoint_path(name)}/reset")

    def advance_clock(self, duration: timedelta) -> None:
        """Moves the clock forward by whole seconds."""
        self._call("POST", "clock", {"seconds": duration // timedelta(seconds=1)})

    def inject(
        self,
        fault: Fault,
        *,
        verb: str | None = None,
        resource: str | None = None,
        namespace: str | None = None,
        user: str | None = None,
        count: int = 1,
    ) -> None:
        """Makes the next matching requests go wrong."""
        requests = {"verb": verb, "resource": resource, "namespace": namespace, "user": user}
        self._call("POST", "faults", {"fault": fault, "count": count, **requests})

    def pending_faults(self) -> int:
        """How many of the faults that were asked for have yet to happen."""
        return int(self._call("GET", "faults")["pending"])

    def _call(self, method: str, path: str, body: dict[str, Any] | None = None) -> Any:
        data = None if body is None else json.dumps(body).encode()
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": "application/json"}
        request = urllib.request.Request(f"{self.url}/skeg/v1/{path}", data, headers, method=method)
        try:
            with self._opener.open(request) as response:
                return json.load(response)
        except urllib.error.HTTPError as error:
            raise SkegError(json.load(error)["message"]) from None


def _checkpoint_path(name: str) -> str:
    return f"checkpoints/{urllib.parse.quote(name, safe='')}"


def _program() -> Path:
    """The wheel's own program, whose folder need not be on the PATH."""
    for file in metadata.files("pytest-skeg") or []:
        if file.name == "skeg":
            return Path(file.locate())
    raise SkegError("the installed pytest-skeg has no program skeg")
