"""One Bash for one page, so that variables and servers last from block to block, as in a reader's terminal."""

import contextlib
import os
import re
import select
import shlex
import signal
import socket
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

TIME_LIMIT = 90
# What a page shows in place of the scratch folder.
SHOWN_FOLDER = "/home/you/skeg"
PORT = re.compile(r"(127\.0\.0\.1:|--secure-port )(\d+)")
# Without a kubeconfig, kubectl and Helm would try localhost:8080. With this one they refuse to connect at all.
NO_CLUSTER = "{apiVersion: v1, kind: Config, current-context: the-page-has-not-set-KUBECONFIG}\n"


class ShellError(Exception):
    """A command hung, or a server did not start or stop as it should."""


@dataclass
class Outcome:
    status: int
    output: str


class Shell:
    def __init__(self, scratch: Path, skeg: Path) -> None:
        """Starts Bash in `scratch/work`. It gets none of the caller's environment but `PATH`."""
        self.scratch = scratch
        self.folder = scratch / "work"
        self.scripts = 0
        self.servers: list[str] = []
        # The free port that stands in for each port that the page names.
        self.ports: dict[str, str] = {}

        for name in ("work", "home", "bin", "tmp"):
            (scratch / name).mkdir(exist_ok=True)
        (scratch / "bin/skeg").symlink_to(skeg)
        (scratch / "no-cluster").write_text(NO_CLUSTER)
        environment = {
            "PATH": f"{scratch}/bin:{os.environ['PATH']}",
            "HOME": f"{scratch}/home",
            "TMPDIR": f"{scratch}/tmp",
            "KUBECONFIG": f"{scratch}/no-cluster",
            "LC_ALL": "C.UTF-8",
        }
        self.bash = subprocess.Popen(
            ["bash", "-euo", "pipefail"],
            cwd=self.folder,
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )

    def close(self) -> None:
        """Kills Bash and everything that it started."""
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.bash.pid, signal.SIGKILL)
        self.bash.communicate()

    def run(self, command: str, may_fail: bool) -> Outcome:
        """Runs a command. Unless it may fail, Bash ends at the first part of it that does."""
        script, log = self.write_script(command)
        source = f"source {shlex.quote(str(script))} >{shlex.quote(str(log))} 2>&1 </dev/null"
        answer = self.ask(f"{source} && echo 0 || echo $?" if may_fail else f"{source}; echo 0")
        status = int(answer) if answer else self.bash.wait()
        return Outcome(status, self.read_log(log))

    def serve(self, command: str, is_ready: Callable[[str], bool]) -> str:
        """Starts a server, and returns its output once it listens and `is_ready` accepts that output, or time is up."""
        if "skeg " in command and "--secure-port" not in command:
            command += " --secure-port 6443"
        named_ports = [match[2] for match in PORT.finditer(command)]
        if not named_ports:
            raise ShellError("a server must name its port, as 127.0.0.1:PORT or --secure-port PORT")
        script, log = self.write_script(f"exec {command}")
        pid = self.ask(f"(source {shlex.quote(str(script))}) >{shlex.quote(str(log))} 2>&1 </dev/null & echo $!")
        self.servers.append(pid)

        deadline = time.monotonic() + TIME_LIMIT / 3
        while not all(is_listening(int(self.ports[port])) for port in named_ports):
            has_ended = self.ask(f"kill -0 {pid} 2>/dev/null && echo running || echo ended") == "ended"
            if has_ended or time.monotonic() > deadline:
                raise ShellError(f"the server did not start:\n{self.read_log(log)}")
            time.sleep(0.05)
        while not is_ready(self.read_log(log)) and time.monotonic() < deadline:
            time.sleep(0.05)
        return self.read_log(log)

    def stop(self) -> None:
        """Stops the server that was started last, as Ctrl-C would."""
        if not self.servers:
            raise ShellError("no server is running")
        pid = self.servers.pop()
        status = self.ask(f"kill {pid} && wait {pid} && echo 0 || echo $?")
        if status != "0":
            raise ShellError(f"the server ended with status {status}")

    def ask(self, line: str) -> str:
        """Sends Bash a line that prints one line, and returns that. It is empty if Bash has ended."""
        assert self.bash.stdin and self.bash.stdout
        print(line, file=self.bash.stdin, flush=True)
        readable, _, _ = select.select([self.bash.stdout], [], [], TIME_LIMIT)
        if not readable:
            raise ShellError(f"the command was still running after {TIME_LIMIT} s")
        return str(self.bash.stdout.readline()).strip()

    def write_script(self, command: str) -> tuple[Path, Path]:
        """Writes a command to a file, with free ports for the page's own. Returns that file and one for the output."""
        self.scripts += 1
        script = self.scratch / f"{self.scripts}.sh"
        script.write_text(PORT.sub(lambda match: match[1] + self.port_for(match[2]), command) + "\n")
        log = script.with_suffix(".log")
        log.touch()
        return script, log

    def port_for(self, named: str) -> str:
        if named not in self.ports:
            with socket.socket() as probe:
                probe.bind(("127.0.0.1", 0))
                self.ports[named] = str(probe.getsockname()[1])
        return self.ports[named]

    def read_log(self, log: Path) -> str:
        """What a command printed, with the folder and the ports that the page names."""
        output = log.read_text().replace(str(self.folder), SHOWN_FOLDER)
        for named, actual in self.ports.items():
            output = output.replace(f"127.0.0.1:{actual}", f"127.0.0.1:{named}")
        return output


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
