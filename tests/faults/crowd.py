"""A storm's users: long-lived workers, and a stream of `admit run`."""

import contextlib
import itertools
import json
import os
import random
import re
import signal
import sys
import threading
import time
from dataclasses import dataclass

from faults import demand, history
from faults.history import Kill
from support import ROOT
from support.host import ADMIT, Host, Process

USERS = (61001, 61002) if os.geteuid() == 0 else (None,)
_MOST_WRAPPERS_PER_HOST = 2


@dataclass(eq=False)
class Client:
    name: str
    way: str
    site: object
    host: Host
    process: Process
    started_at: float
    successor: object = None
    """Starts another in its place, if it is killed or turned away."""

    @property
    def ended(self):
        return self.process.poll() is not None


class Crowd:
    def __init__(self, folder, seed, mean_seconds, story):
        self.log_path, self.stop_file = folder / "log", folder / "stop"
        self.log_path.touch()
        self.log_path.chmod(0o666)
        self.clients = {}
        """By name, those that have not been seen to end."""
        self.complaints = []
        self._seed, self._mean_seconds, self._history = seed, mean_seconds, story
        self._rng = random.Random(f"{seed} wrappers")
        self._numbers = itertools.count()
        self._down = set()
        self.lock = threading.RLock()
        """Held to start a process on any host, which only one thread may do at a time."""

    def start_workers(self, site):
        for host in site.hosts:
            for seat in range(site.workers_per_host):
                self._start_worker(site, host, seat, 0)

    def submit_somewhere(self, sites):
        site, host = self._rng.choice([(site, host) for site in sites for host in site.hosts])
        mig = site.mig_layout is not None and self._rng.random() < 0.3
        wanted = demand.draw(self._rng, self._mean_seconds, mig)
        with self.lock:
            wrappers = sum(client.host is host for client in self.all_of(site, "run"))
            if wrappers < _MOST_WRAPPERS_PER_HOST and host not in self._down:
                self.submit(site, host, wanted)

    def submit(self, site, host, wanted):
        number = next(self._numbers)
        name = f"{host.name}-run{number}"
        self.ask(name, name, site, "run", **wanted.facts)
        words = ADMIT, "run", "--name", name, *wanted.flags, "--", *wanted.command(name)
        return self.start(name, "run", site, host, words, USERS[number % len(USERS)])

    def all_of(self, site, way):
        with self.lock:
            return [c for c in self.clients.values() if c.site is site and c.way == way]

    def ask(self, tag, client, site, way, **facts):
        who = {"client": client, "site": site.name, "way": way}
        history.write(self.log_path, ask={"tag": tag, "at": time.time(), **who, **facts})

    def start(self, name, way, site, host, words, user, variables=None):
        path = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(ROOT / "tests")]))
        with self.lock:
            variables = {"TEST_LEDGER": self.log_path, **(variables or {})}
            # A worker imports the tests' own modules. This also keeps a sweep from being forked,
            # which would start it again before a killed one's children had let its journal go.
            if way not in ("run", "submit"):
                variables["PYTHONPATH"] = path
            started_at, process = time.time(), host.spawn(*words, env=variables, user=user)
            client = self.clients[name] = Client(name, way, site, host, process, started_at)
        return client

    def kill(self, client, with_job=False):
        """A worker or a booker is its own job, so it can't be killed without it."""
        with self.lock:
            if client.ended:
                return
            is_its_job = client.way in ("loop", "booker")
            self._history.kills[client.name] = Kill(time.time(), with_job or is_its_job)
            with contextlib.suppress(ProcessLookupError):
                (os.killpg if with_job else os.kill)(client.process.pid, signal.SIGKILL)
            client.process.wait()
            if client.successor:
                client.successor()

    @contextlib.contextmanager
    def leaving(self, host):
        """Kill a host's users, and start none there until the block is over."""
        with self.lock:
            self._down.add(host)
            gone = [c for c in self.clients.values() if c.host is host and not c.ended]
            successors = [client.successor for client in gone]
            for client in gone:
                client.successor = None
                self.kill(client, with_job=client.way != "submitter")
        yield
        with self.lock:
            self._down.remove(host)
            for successor in filter(None, successors):
                successor()

    def collect(self):
        """Look at how clients have ended. Returns those that have work left."""
        with self.lock:
            for client in [client for client in self.clients.values() if client.ended]:
                del self.clients[client.name]
                self._look_at(client)
            return [client for client in self.clients.values() if client.way != "exporter"]

    def stop_asking(self):
        self.stop_file.touch()

    def _start_worker(self, site, host, seat, life):
        name = f"{host.name}-worker{seat}-{life}"
        orders = {
            "client": name,
            "site": site.name,
            "seed": f"{self._seed} {name}",
            "mean_seconds": self._mean_seconds,
            "mig": site.mig_layout is not None and seat == 2,
            "stop_file": str(self.stop_file),
        }
        words = sys.executable, "-m", "faults.worker", json.dumps(orders)
        worker = self.start(name, "loop", site, host, words, USERS[seat % len(USERS)])
        worker.successor = lambda: self._start_worker(site, host, seat, life + 1)

    def _look_at(self, client):
        status, said = client.process.returncode, client.process.err
        # Python itself answers a Ctrl-C that comes before admit has been loaded.
        loading = r'(?s)Traceback((?!cli/main\.py", line \d+, in main\n).)*?\nKeyboardInterrupt\n'
        said = re.sub(loading, "", said)
        if "Traceback" in said:
            self.complaints.append(f"crash: {client.name}: {said[said.find('Traceback') :][:3000]}")
        elif status == 125 and not (client.way == "submit" and client.process.out):
            self._log_refusal(client, said)
        elif client.name not in self._history.kills and status:
            self.complaints.append(f"lost job: {client.name} ended with {status}: {said[-300:]}")

    def _log_refusal(self, client, said):
        if client.way not in ("run", "submit"):
            self.ask(client.name, client.name, client.site, client.way, at=client.started_at)
        complaint = next(line for line in reversed(said.splitlines()) if line.startswith("admit"))
        had_queued = " is waiting for " in said or " on simulated " in said
        at = client.process.err_path.stat().st_mtime + 0.01  # a file's clock is coarse
        refusal = {"tag": client.name, "at": at, "why": complaint, "had_queued": had_queued}
        history.write(self.log_path, refusal=refusal)
        if client.successor:
            client.successor()
