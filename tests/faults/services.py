"""What runs on a site for the whole storm: sweeps, submitted jobs, bookers and an exporter."""

import itertools
import json
import random
import re
import sys
import time
import urllib.request
from pathlib import Path

from faults import demand, disk, edits
from faults.crowd import USERS
from support import until
from support.host import ADMIT
from support.sshd import on_far_host

REQUEUE_AFTER = 5
_TRIALS = 12
_TRIAL = Path(__file__).with_name("trial.py")
_MOST_SUBMITTED_PER_HOST = 2
_SUBMIT_AND_WAIT = (
    edits.SUBMIT
    + """
echo "$id"
printf '{"tag": "%s", "printed": "%s"}\\n' "$0" "$id" >>"$TEST_LEDGER"
exec admit wait "$id"
"""
)


class Sweeps:
    """A runner that is killed or turned away is started again, as its user would."""

    def __init__(self, site, crowd, seconds):
        self._site, self._crowd, self._seconds = site, crowd, seconds
        self._numbers = itertools.count()

    def begin_another_if_idle(self):
        if self._crowd.all_of(self._site, "sweep"):
            return
        name = f"{self._site.name}-sweep{next(self._numbers)}"
        for trial in range(_TRIALS):
            self._crowd.ask(f"{name}.{trial}", name, self._site, "sweep")
        for host in self._site.hosts:
            self._start_runner(name, host)

    def _start_runner(self, sweep, host):
        options = "--name", sweep, "--count", _TRIALS, "--parallel", 1
        options += "--requeue-after", f"{REQUEUE_AFTER}s"
        trial = "/usr/bin/env", sys.executable, "-SI", _TRIAL, f"{sweep}.{{trial}}", self._seconds
        words = ADMIT, "sweep", *options, "--", *trial
        name = f"{host.name}-runner{next(self._numbers)}"
        runner = self._crowd.start(name, "sweep", self._site, host, words, USERS[0])
        runner.successor = lambda: self._start_runner(sweep, host)


class Submissions:
    """Jobs for one host or for all, each followed by an `admit wait` that must exit with 0.

    They belong to the user who runs the storm, since only that one can log in to its sshd.
    """

    def __init__(self, site, crowd, seed, mean_seconds):
        self._site, self._crowd, self._mean_seconds = site, crowd, mean_seconds
        self._rng = random.Random(f"{seed} {site.name} submissions")
        self._numbers = itertools.count()
        self.project = edits.EditedProject(crowd.log_path.with_name(f"{site.name}-project"), seed)
        routes = [(host, "submit") for host in site.hosts]
        if site.network:
            routes = [(site.login, "offer"), *routes, *((host, "offer") for host in site.hosts)]
        self._routes = itertools.cycle(routes)

    def add_one_if_there_is_room(self):
        site, crowd = self._site, self._crowd
        if len(crowd.all_of(site, "submit")) >= _MOST_SUBMITTED_PER_HOST * len(site.hosts):
            return
        (host, way), wanted = next(self._routes), demand.draw(self._rng, self._mean_seconds)
        name = f"{host.name}-{way}{next(self._numbers)}"
        crowd.ask(name, name, site, way, **wanted.facts)
        flags, command = wanted.flags, wanted.command(name)
        if way == "offer":
            flags.append("--on=any")
            command = on_far_host(["env", f"TEST_LEDGER={crowd.log_path}", *command])
        script = f"project={self.project.folder}{_SUBMIT_AND_WAIT}"
        words = "sh", "-c", script, name, *flags, "--", *self.project.before(command)
        crowd.start(name, "submit", site, host, words, None)


class Submitters:
    """A `submitter.py` in each of a site's homes."""

    def __init__(self, site, crowd, seed, mean_seconds, pause):
        self._site, self._crowd = site, crowd
        self._orders = {"site": site.name, "mean_seconds": mean_seconds, "pause": pause}
        self._seed, self._lives = seed, itertools.count()
        for home in site.homes:
            self._start(home)

    def what_admit_says(self, patience):
        """By id, each job's status on the host that submitted it, once all are over."""
        told, deadline = {}, time.monotonic() + patience
        for home in self._site.homes:
            while True:
                said = self._site.command(home.host.name, "jobs", "--json", "--since", "2d")
                jobs = json.loads(said.out)["jobs"]
                own = {j["id"]: j for j in jobs if j["name"].startswith(f"{home.host.name}-sub")}
                is_over = all(job["state"] not in ("queued", "running") for job in own.values())
                if is_over or time.monotonic() > deadline:
                    break
            told |= own
        return told

    def _start(self, home):
        site, host = self._site, home.host
        name = f"{host.name}-submitter{next(self._lives)}"
        orders = self._orders | {
            "client": name,
            "origin": host.name,
            "seed": f"{self._seed} {name}",
            "offered_share": 1 if host is site.login else 0.1 if site.network else 0,
            "stop_file": str(self._crowd.stop_file),
        }
        words = *disk.BOUND_BY_MODES, sys.executable, "-m", "faults.submitter", json.dumps(orders)
        client = self._crowd.start(name, "submitter", site, host, words, None, home.variables)
        client.successor = lambda: self._start(home)


class Bookers:
    """A `booker.py` on each of a site's hosts, and a rival for it where there is only one host."""

    def __init__(self, site, crowd, seed, pause):
        self._site, self._crowd, self._pause = site, crowd, pause
        self._seed, self._lives = seed, itertools.count()
        for seat, host in zip(range(2), itertools.cycle(site.hosts)):
            self._start(host, seat)

    def reported_leases(self):
        if not self._site.redis:
            return []
        report = self._site.hosts[0].admit("report", "--leases", "--json", "--since=1d")
        return json.loads(report.out)["leases"]

    def _start(self, host, seat):
        site, name = self._site, f"{host.name}-booker{seat}"
        client = f"{name}-{next(self._lives)}"
        orders = {
            "client": client,
            "seat": name,
            "site": site.name,
            "seed": f"{self._seed} {client}",
            "shares_cards": len({one.simulate for one in site.hosts}) < len(site.hosts),
            "books_long": bool(site.homes),
            "pause": self._pause,
            "stop_file": str(self._crowd.stop_file),
        }
        words = sys.executable, "-m", "faults.booker", json.dumps(orders)
        booker = self._crowd.start(client, "booker", site, host, words, USERS[seat % len(USERS)])
        booker.successor = lambda: self._start(host, seat)


class Exporter:
    def __init__(self, site, crowd):
        self._site, self._crowd = site, crowd
        self._lives = itertools.count()
        self._start()

    def stop(self, patience):
        """Returns what is wrong with its last page, once the site is at rest."""
        try:
            until(lambda: not self._wrong_lines(), patience)
        except AssertionError:
            return [f"the exporter did not recover: {self._wrong_lines()}"]
        finally:
            self._client.process.terminate()
            self._client.process.ends()
        return []

    def _start(self):
        host = self._site.hosts[0]
        words = f"{ADMIT}-exporter", "--listen", "127.0.0.1:0", "--interval", "1s"
        name = f"{host.name}-exporter{next(self._lives)}"
        self._client = self._crowd.start(name, "exporter", self._site, host, words, USERS[-1])
        self._client.successor = self._start

    def _wrong_lines(self):
        if not (url := re.search(r"serving (\S+)", self._client.process.err)):
            return ["it is not serving"]
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(url[1], timeout=30) as reply:
            page = reply.read().decode()
        assert "admit_source_up" in page
        return re.findall(r"^admit_(?:(?:source|gpu)_up\{.* 0\.?0?|lease_info.*)$", page, re.M)
