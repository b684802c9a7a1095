"""What happened in a storm: the jobs' own log, and what the storm did to them."""

import copy
import json
import math
import threading
import time
from collections import Counter
from dataclasses import dataclass, field, replace

from support.ledger import Run


@dataclass
class Ask:
    tag: str
    client: str
    site: str
    way: str
    """`run`, `acquire`, `loop`, `sweep`, `submit` or, to several hosts, `offer`. A booker's job
    is `booked` if it is in a booking, and `bounded` if it has a limit or is preemptible."""
    at: float
    n: int = 1
    share: bool = False
    terms: dict | None = None
    """For a job of `submitter.py`: its origin, retries and the like. `fates.py` judges those."""
    within: str | None = None
    """The id of the booking that it is to run in."""
    preemptible: bool = False


@dataclass
class Booking:
    id: str
    site: str
    host: str
    uuids: list
    begins_at: float
    until: float
    confirmed_at: float
    user: str | None = None
    """None for a maintenance window."""
    named: list | None = None
    """The leases that admit said may still be there. With None, any that had asked by then may."""
    extensions: list = field(default_factory=list)
    """When each was confirmed, and the new end."""
    asked_until: float = 0.0
    """The latest end that was asked for. A killed booker may have got it, and not said so."""
    releasing_at: float = math.inf
    """Just before the first try to release it."""
    released_at: float = math.inf

    def note(self, change, at, until):
        if change == "extending":
            self.asked_until = until
        elif change == "extended":
            self.extensions.append((at, until))
        elif change == "releasing":
            self.releasing_at = min(self.releasing_at, at)
        else:
            self.released_at = min(self.released_at, at)


@dataclass
class Listing:
    """The bookings that admit listed on a host, at some moment between two others."""

    host: str
    start: float
    end: float
    ids: list


@dataclass
class Refusal:
    tag: str
    at: float
    why: str
    had_queued: bool


@dataclass
class Kill:
    at: float
    """Just before the signal."""
    with_job: bool


@dataclass
class Fault:
    kind: str
    site: str
    start: float
    end: float = math.inf
    refuses: str = ""
    """A pattern for the error that it may give a request that arrives meanwhile."""
    stopped: str | None = None
    """The client that it stops."""


@dataclass
class Unfit:
    """Devices that NVML showed as broken, gone or in outside use for all of this time."""

    uuids: list
    why: str
    start: float
    end: float = math.inf


@dataclass
class History:
    asks: dict[str, Ask] = field(default_factory=dict)
    runs: list[Run] = field(default_factory=list)
    terminated: list[Run] = field(default_factory=list)
    """The trials that got a SIGTERM."""
    refusals: dict[str, Refusal] = field(default_factory=dict)
    printed_ids: dict[str, str] = field(default_factory=dict)
    """By tag, what `admit submit` printed."""
    endings: dict[str, str] = field(default_factory=dict)
    """By lease, how a run of `survivor.py` ended: `finished`, `failed` or `terminated`."""
    cancelled_at: dict[str, float] = field(default_factory=dict)
    """By a job's id, when `admit cancel` was first started."""
    shut_down: Counter = field(default_factory=Counter)
    """By a job's id, how often it had a supervisor as its host began to shut down."""
    unsupervised: Counter = field(default_factory=Counter)
    """By a job's id, how often its supervisor was killed after it had begun to start it."""
    kills: dict[str, Kill] = field(default_factory=dict)
    """By client."""
    faults: list[Fault] = field(default_factory=list)
    unfit: list[Unfit] = field(default_factory=list)
    bookings: dict[str, Booking] = field(default_factory=dict)
    """By id, those that were confirmed."""
    listings: list[Listing] = field(default_factory=list)
    given_up: set[str] = field(default_factory=set)
    """The tags of the requests that reached their `max_wait`, or the end of their booking."""

    def end_of(self, run):
        if run.end is not None:
            return run.end
        kill = self.kills.get(self.asks[run.tag].client)
        return kill.at if kill and kill.with_job else math.inf


def write(path, **entry):
    with open(path, "a") as log:
        log.write(json.dumps(entry) + "\n")


class LogReader:
    """Follows the log that `support/job.py` and the workers write."""

    def __init__(self, path, history):
        self._path, self._history = path, history
        self._lock = threading.Lock()
        self._offset = 0
        self._running, self._waiting = {}, {}

    def running(self):
        """Each job that has started and not ended, with its request."""
        self.catch_up()
        with self._lock:
            pairs = [(run, self._history.asks[run.tag]) for run in self._running.values()]
        kills = self._history.kills
        return [(r, a) for r, a in pairs if not (a.client in kills and kills[a.client].with_job)]

    def waiting(self):
        self.catch_up()
        with self._lock:
            return [ask for ask in self._waiting.values() if ask.client not in self._history.kills]

    def settled(self):
        """A copy of the history that leaves out running jobs, since they may yet be lost."""
        self.catch_up()
        with self._lock:
            runs = [run for run in self._history.runs if run.end is not None]
            bookings, listings = copy.deepcopy(self._history.bookings), self._history.listings
            growing = {"refusals": dict(self._history.refusals), "listings": list(listings)}
            return replace(self._history, runs=runs, bookings=bookings, **growing)

    def note_power_cut(self, uuids):
        """End the runs on these devices, now that their processes are gone."""
        self.catch_up()
        with self._lock:
            for key, run in list(self._running.items()):
                if not set(run.uuids).isdisjoint(uuids):
                    ask = self._history.asks[run.tag]
                    kill = None if ask.terms else self._history.kills.get(ask.client)
                    run.end = kill.at if kill else time.time()
                    del self._running[key]

    def catch_up(self):
        with self._lock, self._path.open("rb") as log:
            log.seek(self._offset)
            for line in log.read().split(b"\n")[:-1]:
                self._offset += len(line) + 1
                self._take(json.loads(line))

    def _take(self, entry):
        history = self._history
        if ask := entry.get("ask"):
            history.asks[ask["tag"]] = self._waiting[ask["tag"]] = Ask(**ask)
        elif refusal := entry.get("refusal"):
            history.refusals[refusal["tag"]] = Refusal(**refusal)
            self._waiting.pop(refusal["tag"], None)
        elif tag := entry.get("gave_up"):
            history.given_up.add(tag)
            del self._waiting[tag]
        elif booking := entry.get("booking"):
            history.bookings[booking["id"]] = Booking(**booking)
        elif listing := entry.get("listing"):
            history.listings.append(Listing(**listing))
        elif change := entry.get("change"):
            if booking := history.bookings.get(entry["id"]):
                booking.note(change, entry["at"], entry["until"])
        elif "printed" in entry:
            history.printed_ids[entry["tag"]] = entry["printed"]
        elif "start" in entry:
            key = entry.pop("key")
            run = self._running[key] = Run(**entry)
            history.runs.append(run)
            self._waiting.pop(run.tag, None)
        else:
            run = self._running.pop(entry["key"])
            run.end = entry["end"]
            if "ending" in entry:
                history.endings[run.lease] = entry["ending"]
            if entry.get("terminated"):
                history.terminated.append(run)
