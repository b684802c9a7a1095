"""A temporary folder and a process group, both of which end with the demo."""

import contextlib
import itertools
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil

from admit.demo import leftovers
from admit.errors import AdmitError

_START_SECONDS = 60.0
# The group's leader. If the demo is killed outright, its stdin closes, and it cleans up instead.
_KEEPER = """
trap "" TERM HUP; read _
kill -TERM 0; kill -CONT 0; sleep 3
"$@" "$0"; rm -rf "$0"; kill -KILL 0
"""


@dataclass(frozen=True)
class Child:
    name: str
    process: "subprocess.Popen[bytes]"
    log: Path

    def failure(self) -> AdmitError:
        lines = self.log.read_text(errors="replace").strip().splitlines()
        said = lines[-1].removeprefix("admit: ") if lines else "it said nothing; try again"
        return AdmitError(f"the demo's {self.name} failed: {said}")

    def wait_until(self, ready: Callable[[], object]) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while True:
            ended = self.process.poll() is not None
            if ready():
                return
            if ended or time.monotonic() > deadline:
                raise self.failure()
            time.sleep(0.05)


class Sandbox:
    """Starts the demo's processes, in a group of their own that Ctrl-C does not reach."""

    def __init__(self) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="admit-demo-"))
        self._numbers = itertools.count()
        self._running: list[subprocess.Popen[bytes]] = []
        self._keeper = subprocess.Popen(
            ["/bin/sh", "-c", _KEEPER, str(self.folder), sys.executable, "-m", leftovers.__name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            preexec_fn=os.setpgrp,
        )

    def start(self, name: str, command: Sequence[str], environment: Mapping[str, str]) -> Child:
        log = self.folder / f"{next(self._numbers)}.log"
        with log.open("wb") as output:
            process = subprocess.Popen(
                command,
                env=environment,
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                preexec_fn=lambda: os.setpgid(0, self._keeper.pid),
            )
        self._running = [*(p for p in self._running if p.poll() is None), process]
        return Child(name, process, log)

    def close(self) -> None:
        # Stopped first, so that none starts another while they are listed.
        os.killpg(self._keeper.pid, signal.SIGSTOP)
        live = (psutil.Process(p.pid) for p in self._running if p.returncode is None)
        descendants = [child for process in live for child in process.children(recursive=True)]
        os.killpg(self._keeper.pid, signal.SIGKILL)
        for descendant in descendants:  # some have a group of their own
            with contextlib.suppress(psutil.Error):
                descendant.kill()
        for process in self._running:
            process.wait()
        self._keeper.communicate()
        leftovers.end_all(self.folder)
        shutil.rmtree(self.folder, ignore_errors=True)


def free_address() -> str:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return f"127.0.0.1:{listener.getsockname()[1]}"


def is_listening(address: str) -> bool:
    host, _, port = address.partition(":")
    with socket.socket() as probe:
        return probe.connect_ex((host, int(port))) == 0
