"""Starting the demo's servers, and keeping its load going."""

import contextlib
import functools
import os
import shlex
import shutil
import signal
import sys
import textwrap
import time
from dataclasses import dataclass

import psutil

from admit.demo import leftovers
from admit.demo.prometheus import prometheus_command
from admit.demo.sandbox import Child, Sandbox, free_address, is_listening
from admit.demo.scenario import ADMIT, LOAD, MACHINES, PREPARATION, TRAIN, Routine
from admit.machine.machine import Machine
from admit.settings import PARSERS, Settings
from admit.store.jobs import read_runners
from admit.util.files import read_toml
from admit.util.users import SIMULATED_USER

_EXPORTER = (sys.executable, "-m", "admit_exporter", "--interval", "2s", "--idle-after", "15s")
# Any other ending may be the scenario's own, or the doing of someone who has joined in.
_COULD_NOT_START = (2, 126, 127)


@dataclass
class _Actor:
    routine: Routine
    child: Child | None = None
    rounds: int = 0
    due: float | None = 0.0
    stopped: bool = False


class Lab:
    """The demo's hosts, servers and load.

    It reads none of the user's settings, so it can't touch a real pool or claim folder.
    """

    def __init__(self, sandbox: Sandbox, redis_url: str = "") -> None:
        self._sandbox = sandbox
        self._redis_url = redis_url
        self._servers: list[Child] = []
        self._actors = [_Actor(routine) for routine in LOAD]
        self.exporters: dict[str, str] = {}
        self.prometheus: str | None = None

    @property
    def settings(self) -> Settings:
        return Settings(self._redis_url, self._sandbox.folder / "viewer")

    def start(self) -> None:
        for host, machine in MACHINES.items():
            (self._sandbox.folder / host).mkdir()
            (self._sandbox.folder / host / "machine.toml").write_text(textwrap.dedent(machine))
        self._redis_url = self._redis_url or self._start_redis()
        for host in MACHINES:
            self._write_wrapper(host)
        self._start_monitoring()
        for child in [self._begin(routine) for routine in PREPARATION]:
            child.wait_until(functools.partial(_has_succeeded, child))
        self.advance()

    def advance(self) -> None:
        """Start whatever is due. Call it every second or so."""
        for server in self._servers:
            if server.process.poll() is not None:
                raise server.failure()
        for actor in self._actors:
            self._advance(actor)

    def wrapper(self, host: str) -> str:
        """A program that is `admit` on one of the demo's hosts."""
        return str(self._sandbox.folder / host / "admit")

    def _advance(self, actor: _Actor) -> None:
        routine, child = actor.routine, actor.child
        if child is None:
            if actor.due is not None and time.monotonic() >= actor.due:
                actor.rounds += 1
                actor.child = self._begin(routine, actor.rounds)
        elif routine.loses_runner and _has_succeeded(child) and not actor.stopped:
            actor.stopped = self._kill_runner(routine)
        elif child.process.poll() is not None:
            if child.process.returncode in _COULD_NOT_START:
                raise child.failure()
            child.log.unlink()
            pause = routine.repeat_after
            actor.child, actor.due = None, None if pause is None else time.monotonic() + pause
        elif routine.frozen and not actor.stopped and _runs_its_job(child):
            child.process.send_signal(signal.SIGSTOP)
            actor.stopped = True

    def _kill_runner(self, routine: Routine) -> bool:
        """Kill the routine's runner, once Redis has its job and its waiter. Says whether it did."""
        with Machine(self.settings) as machine:
            queued = {(n.host, n.user) for n in read_runners(machine.connection) if n.queued}
            claims = [entry.claim for entry in machine.registry.everything()]
        waiting = {(claim.host, claim.user) for claim in claims if claim.waiting}
        if (routine.host, routine.user) not in queued & waiting:
            return False
        for process in leftovers.detached(self._sandbox.folder / routine.host):
            with contextlib.suppress(psutil.Error):
                is_theirs = process.environ().get(SIMULATED_USER) == routine.user
                if is_theirs and process.name() == "admit-runner":
                    process.kill()
        return True

    def _begin(self, routine: Routine, round_number: int = 1) -> Child:
        environment = self._environment(routine.host, routine.user)
        name = f"`{' '.join(routine.line.split()[:2])}`"
        return self._sandbox.start(name, routine.command(round_number), environment)

    def _start_redis(self) -> str:
        command = [*ADMIT, "server", "--listen", free_address()]
        server = self._serve("Redis", command, next(iter(MACHINES)))
        config = self._sandbox.folder / "admit/config.toml"
        server.wait_until(config.exists)
        return str((read_toml(config) or {})["redis_url"])

    def _start_monitoring(self) -> None:
        listeners = {}
        for host in MACHINES:
            self.exporters[host] = address = free_address()
            listeners[address] = self._serve("exporter", [*_EXPORTER, "--listen", address], host)
        if shutil.which("prometheus"):
            self.prometheus = address = free_address()
            command = prometheus_command(self._sandbox.folder, address, self.exporters.values())
            listeners[address] = self._serve("Prometheus", command, next(iter(MACHINES)))
        for address, server in listeners.items():
            server.wait_until(functools.partial(is_listening, address))

    def _serve(self, name: str, command: list[str], host: str) -> Child:
        self._servers.append(self._sandbox.start(name, command, self._environment(host, "admin")))
        return self._servers[-1]

    def _variables(self, host: str, user: str) -> dict[str, str]:
        folder = self._sandbox.folder
        # An empty value is the default, whatever a config file says.
        return {f"ADMIT_{key.upper()}": "" for key in PARSERS} | {
            "ADMIT_REDIS_URL": self._redis_url,
            "ADMIT_HOST": host,
            "ADMIT_LOCK_DIR": str(folder / host / "claims"),
            "ADMIT_LASTING_DIR": str(folder / host / "lasting"),
            "ADMIT_STATE_DIR": str(folder / host / "state"),
            "ADMIT_SIMULATE": str(folder / host / "machine.toml"),
            "ADMIT_SIMULATE_USER": user,
            "XDG_CONFIG_HOME": str(folder),
        }

    def _environment(self, host: str, user: str) -> dict[str, str]:
        kept = {k: v for k, v in os.environ.items() if not k.startswith(("ADMIT_", "CUDA_"))}
        return kept | self._variables(host, user)

    def _write_wrapper(self, host: str) -> None:
        variables = self._variables(host, "visitor")
        lines = [
            "#!/bin/sh",
            "unset ADMIT_LEASE CUDA_VISIBLE_DEVICES",
            *(f"export {name}={shlex.quote(value)}" for name, value in variables.items()),
            f'exec {shlex.join(ADMIT)} "$@"\n',
        ]
        with open(self.wrapper(host), "w", encoding="utf-8") as file:
            file.write("\n".join(lines))
        os.chmod(self.wrapper(host), 0o700)


def _has_succeeded(child: Child) -> bool:
    return child.process.poll() == 0


def _runs_its_job(wrapper: Child) -> bool:
    with contextlib.suppress(psutil.Error):
        children = psutil.Process(wrapper.process.pid).children(recursive=True)
        return any(child.cmdline()[: len(TRAIN)] == TRAIN for child in children)
    return False
