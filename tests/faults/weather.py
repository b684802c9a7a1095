"""A storm: users at work on each site, lanes of faults striking them, and then the verdict.

The seed fixes each lane's order of faults, their lengths and what each user asks for. How the
processes interleave is up to the kernel.
"""

import contextlib
import random
import threading
import time
import traceback
from collections import Counter
from dataclasses import dataclass, field

from faults import bookings, fates, judge, leftovers
from faults.crowd import Crowd
from faults.history import Fault, History, LogReader
from faults.services import Bookers, Exporter, Submissions, Submitters, Sweeps
from faults.sites import SITES, Site
from support.submitting import crashes_of_runners


@dataclass
class Forecast:
    """A storm lasts until every fault has struck each of its sites, and the counts are reached."""

    seed: int
    grants: int = 0
    faults: int = 0
    submitted: int = 0
    sites: tuple[str, ...] = tuple(SITES)
    only: tuple[str, ...] | None = None
    """The names of the faults to use."""
    job_seconds: float = 0.2
    """The mean length of a job."""
    calm_seconds: float = 0.5
    """The mean time between the faults of one lane."""
    wrapper_seconds: float = 2.0
    """The time between one `admit run` and the next."""
    submitter_seconds: float = 0.3
    """The mean time between the jobs of one `submitter.py`."""
    booker_seconds: float = 3.0
    """The mean time between the rounds of one `booker.py`."""
    most_seconds: float = 3600
    patience: float = 60
    """How long the users may take to finish, once the faults have stopped."""
    clean_up_seconds: float = 45
    """How long what killed processes left may take to go. It is more than the longest TTL."""


@dataclass
class Strike:
    """One fault's turn."""

    kind: str
    site: Site
    rng: random.Random
    storm: "Storm"
    has_landed: bool = False

    def __post_init__(self):
        self.crowd, self.log, self.history = self.storm.crowd, self.storm.log, self.storm.history

    @contextlib.contextmanager
    def landed(self, refuses="", stopped=None):
        """A fault counts only if it found something to strike."""
        fault = Fault(self.kind, self.site.name, time.time(), refuses=refuses, stopped=stopped)
        self.history.faults.append(fault)
        self.has_landed = True
        yield
        fault.end = time.time()

    def last(self, about=0.0):
        """Let the fault last for a while, often longer than `about`."""
        self.storm.over.wait(self.rng.uniform(0.2, 1.2) + about * self.rng.uniform(0.3, 1.2))

    def find(self, candidates, seconds=3):
        """One of `candidates()`, as soon as there is any."""
        deadline = time.monotonic() + seconds
        while not (found := candidates()):
            if time.monotonic() > deadline or self.storm.over.wait(0.1):
                return None
        return self.rng.choice(found)


@dataclass
class Outcome:
    forecast: Forecast
    history: History
    breaches: list[str] = field(default_factory=list)
    seconds: float = 0.0
    code: Counter = field(default_factory=Counter)
    """Of the projects that are edited under the submitted jobs."""
    fates: list[str] = field(default_factory=list)
    """The states of the jobs of `submitter.py`."""

    def report(self):
        history = self.history
        asks = [history.asks[run.tag] for run in history.runs]
        waits = [
            r.start - a.at
            for r, a in zip(history.runs, asks, strict=True)
            if a.way != "sweep" and not a.terms
        ]
        kinds = Counter(fault.kind.replace("_", " ") for fault in history.faults)
        lines = [
            f"seed {self.forecast.seed}, {self.seconds:.0f} s",
            f"grants: {len(asks)}",
            f"  by way: {_tally(ask.way for ask in asks)}",
            f"  by site: {_tally(ask.site for ask in asks)}",
            f"  by uid: {_tally(run.uid for run in history.runs)}",
            f"  longest wait: {max(waits, default=0):.1f} s",
            f"ids printed by admit submit: {sum(map(bool, history.printed_ids.values()))}",
            f"  on hosts that reboot: {_tally(self.fates)}",
            f"  in edited projects: {_tally(self.code.elements())}",
            f"bookings: {len(history.bookings)}",
            f"  of those: {_tally(_facts_of(history.bookings.values()))}",
            f"turned away on arrival by a fault: {len(history.refusals)}",
            f"trials ended because another copy superseded them: {len(history.terminated)}",
            f"faults: {len(history.faults)}",
            *(f"  {count:5} {kind}" for kind, count in sorted(kinds.items())),
            *self.breaches[:20],
            f"verdict: FAILED, {len(self.breaches)} breaches" if self.breaches else _PASSED,
        ]
        return "\n".join(lines)


_PASSED = (
    "verdict: no overlap, no lost job, no other code, every request served, every booking kept, "
    "nothing left behind"
)


class Storm:
    def __init__(self, forecast, folder, progress=None):
        self._forecast, self._folder, self._progress = forecast, folder, progress
        self.history = History()
        self.crowd = Crowd(folder, forecast.seed, forecast.job_seconds, self.history)
        self.log = LogReader(self.crowd.log_path, self.history)
        self.over = threading.Event()
        self._breaches = self.crowd.complaints
        self._projects, self._submitters, self._told = [], [], {}

    def run(self):
        began = time.monotonic()
        with contextlib.ExitStack() as cleanup:
            sites = [SITES[name](self._folder, cleanup) for name in self._forecast.sites]
            for site in sites:
                self.crowd.start_workers(site)
            pace = self._forecast.seed, self._forecast.booker_seconds
            bookers = [Bookers(site, self.crowd, *pace) for site in sites]
            exporters = [Exporter(site, self.crowd) for site in sites if site.has_exporter]
            with self._faults_striking(sites) as expected:
                self._rage(sites, expected)
            if not self._breaches:
                self._let_users_finish()
                self._breaches += judge.breaches(self.history)
                self._breaches += fates.breaches(self.history, self._told)
                self._breaches += (line for one in self._projects for line in one.breaches())
                self._breaches += crashes_of_runners(self._folder)
                leases = [lease for of_site in bookers for lease in of_site.reported_leases()]
                self._breaches += bookings.wrong_hours(self.history, leases, time.time())
            for exporter in exporters if not self._breaches else ():
                self._breaches += exporter.stop(self._forecast.patience)
                self.crowd.collect()
            if not self._breaches:
                self._check_for_leftovers(sites)
        seconds, code = time.monotonic() - began, sum((p.tally for p in self._projects), Counter())
        states = [status["state"] for status in self._told.values()]
        return Outcome(self._forecast, self.history, self._breaches, seconds, code, states)

    @contextlib.contextmanager
    def _faults_striking(self, sites):
        only, lanes, expected = self._forecast.only, [], set()
        for site in sites:
            for number, lane in enumerate(site.lanes):
                if faults := [fault for fault in lane if only is None or fault.__name__ in only]:
                    expected |= {(site.name, fault.__name__) for fault in faults}
                    rng = random.Random(f"{self._forecast.seed} {site.name} {number}")
                    lanes.append(threading.Thread(target=self._lane, args=[site, faults, rng]))
                    lanes[-1].start()
        try:
            yield expected
        finally:
            self.over.set()
            for lane in lanes:
                lane.join()

    def _lane(self, site, faults, rng):
        try:
            Strike("", site, random.Random(), self).find(
                lambda: [ask for _, ask in self.log.running() if ask.site == site.name], seconds=60
            )
            while True:
                for fault in rng.sample(faults, len(faults)):
                    strike = Strike(fault.__name__, site, random.Random(rng.random()), self)
                    pause = rng.expovariate(1 / self._forecast.calm_seconds)
                    while not strike.has_landed:
                        if self.over.wait(pause):
                            return
                        fault(strike)
                        pause = 0.3
        except Exception:
            self._breaches.append(f"the storm itself failed: {traceback.format_exc()}")

    def _rage(self, sites, expected):
        """It ends early at the first breach, so that the logs end near their cause."""
        forecast, history = self._forecast, self.history
        sweeps = [Sweeps(s, self.crowd, forecast.job_seconds) for s in sites if s.has_sweeps]
        submissions = [
            Submissions(site, self.crowd, forecast.seed, forecast.job_seconds)
            for site in sites
            if site.has_submitted_jobs
        ]
        pace = forecast.seed, forecast.job_seconds, forecast.submitter_seconds
        self._submitters = [Submitters(site, self.crowd, *pace) for site in sites if site.homes]
        self._projects = [stream.project for stream in submissions]
        began = edit_at = judge_at = submit_at = tell_at = time.monotonic()
        while not self._breaches:
            time.sleep(0.1)
            now = time.monotonic()
            self.crowd.collect()
            self.log.catch_up()
            if now >= edit_at:
                edit_at = now + 0.3
                for project in self._projects:
                    project.edit()
            if now >= submit_at:
                submit_at = now + forecast.wrapper_seconds
                self.crowd.submit_somewhere(sites)
                for series in sweeps:
                    series.begin_another_if_idle()
                for stream in submissions:
                    stream.add_one_if_there_is_room()
            if now >= judge_at:
                judge_at = now + 0.3 + len(history.runs) / 500
                self._breaches += judge.breaches_so_far(self.log.settled())
            if self._progress and now >= tell_at:
                tell_at = now + 15
                self._progress(history)
            to_come = expected - {(f.site, f.kind) for f in history.faults if f.end < time.time()}
            counts_reached = len(history.runs) >= forecast.grants
            counts_reached &= sum(map(bool, history.printed_ids.values())) >= forecast.submitted
            if counts_reached and len(history.faults) >= forecast.faults and not to_come:
                return
            if now > began + forecast.most_seconds:
                self._breaches.append(f"too slow: {len(history.runs)} grants, and no {to_come}")

    def _let_users_finish(self):
        self.crowd.stop_asking()
        deadline = time.monotonic() + self._forecast.patience
        while (left := self.crowd.collect()) or self.log.running():
            if time.monotonic() > deadline:
                self._breaches += [f"stuck: {c.name}: {c.process.err[-400:]}" for c in left]
                break
            time.sleep(0.1)
        for submitters in self._submitters:
            self._told |= submitters.what_admit_says(self._forecast.patience * 3)
        self.log.catch_up()

    def _check_for_leftovers(self, sites):
        deadline = time.monotonic() + self._forecast.clean_up_seconds
        while True:
            for broom in [broom for site in sites for broom in leftovers.sweep_up(site)]:
                if broom.ends():
                    self._breaches.append(f"never served: the last job: {broom.err}")
            found = [(site, thing) for site in sites for thing in leftovers.leftovers(site)]
            sites = [site for site in sites if any(site is dirty for dirty, _ in found)]
            if not sites or time.monotonic() > deadline:
                break
        self._breaches += [f"left behind: {thing}" for _, thing in found]


def _facts_of(bookings):
    for booking in bookings:
        yield from ["windows"] * (not booking.user) + ["extended"] * bool(booking.extensions)
        yield from ["released"] * (booking.released_at < booking.until)


def _tally(things):
    return ", ".join(f"{thing} {count}" for thing, count in sorted(Counter(things).items()))
