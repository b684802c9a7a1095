"""What happened in a storm: the jobs' own log, and what the storm did to them."""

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
    """`run`, `acquire`, `loop`, `sweep`, `submit` or, to several hosts, `offer`."""
    at: float
    n: int = 1
    share: bool = False
    terms: dict | None = None
    """For a job of `submitter.py`: its origin, retries and the like. `fates.py` judges those."""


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
            return replace(self._history, runs=runs, refusals=dict(self._history.refusals))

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
