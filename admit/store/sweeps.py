"""Sweeps in Redis. See `lua/sweep_*.lua` for the contract of each change."""

import contextlib
import hashlib
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from admit.errors import Shortage
from admit.model.code import Code
from admit.model.sweep import (
    FORMAT,
    MOST_FAILURES_NAMED,
    STATES,
    Counts,
    GaveUp,
    KeptCode,
    SweepProgress,
    TrialAttempt,
    TrialFailure,
    count_states,
    too_new,
)
from admit.store.connection import Connection
from admit.store.keys import SweepKeys
from admit.store.listener import Listener
from admit.util import records
from admit.util.text import quoted

ALIVE_SECONDS = 8.0
"""A runner reports every second, and is taken for alive this long after."""
KEEP_MS = 90 * 86400 * 1000
_PAGE = 1000


class RunnerRecord(NamedTuple):
    host: str
    silent_seconds: float
    trials: list[str]

    @property
    def is_alive(self) -> bool:
        return self.silent_seconds < ALIVE_SECONDS


class SweepDetails(NamedTuple):
    runners: list[RunnerRecord]
    failures: list[TrialAttempt]
    """The first few."""
    silent_seconds: float


class SweepStore:
    """One sweep's record in Redis."""

    def __init__(self, connection: Connection, user: str, name: str) -> None:
        self._redis, self._name = connection, name
        self._id = _id_of(user, name)
        self._keys = sweep_keys(connection, self._id)
        self._listener: Listener | None = None

    def join(self, **call: object) -> records.Record:
        return self._call("sweep_join", call | {"alive_ms": ALIVE_SECONDS * 1000})

    def report(self, **call: object) -> records.Record:
        return self._call("sweep_report", call)

    def reopen_failed(self) -> int:
        count, lowest = 0, 0
        while found := self._redis.run("sweep_reopen", self._keys, lowest, _PAGE):
            count, lowest = count + len(found), int(found[-1]) + 1
        return count

    def take_hook(self, hook: str, epoch: int, joined_at: int) -> bool:
        terms = hook, epoch, joined_at, ALIVE_SECONDS * 1000
        return bool(self._redis.run("sweep_hook", self._keys, *terms))

    def cancel(self, user: str) -> None:
        self._redis.run("sweep_cancel", [self._keys.meta], user)

    def listen_for_the_end(self, ring: Callable[[], None]) -> None:
        """Have `ring` called when the last trial is reported, for as long as this process lives."""
        if not (self._listener and self._listener.alive):
            with contextlib.suppress(Shortage):  # the caller also reads once a second
                self._listener = Listener(self._redis, [self._keys.meta], ring)

    def overview(self) -> SweepProgress | None:
        meta, hosts = _read(self._redis, [self._id])
        if meta.get("format", "").isdigit() and int(meta["format"]) > FORMAT:
            raise too_new(f"sweep {quoted(self._name)}")
        return _overview(meta, hosts)

    def epoch(self) -> int | None:
        text = self._redis.call("HGET", self._keys.meta, "epoch")
        return int(text) if text and text.isdecimal() else None

    def code(self) -> KeptCode | None:
        text, digest, epoch = self._redis.call("HMGET", self._keys.meta, "code", "digest", "epoch")
        if not (code := records.from_text(Code, text)) or not str(epoch).isdecimal():
            return None
        fingerprints = self._redis.call("HGET", self._keys.runners, "fingerprints")
        return KeptCode(code, digest or "", int(epoch), fingerprints or "")

    def runners(self) -> list[RunnerRecord]:
        """The runners that have neither left nor been given up on."""
        ids, now = self._redis.call("ZRANGE", self._keys.deadlines, 0, -1), self._redis.now()
        return _runners(self._redis.call("HMGET", self._keys.runners, *ids) if ids else (), now)

    def failures(self, most: int) -> list[TrialAttempt]:
        return self.attempts(self._redis.call("ZRANGE", self._keys.failed, 0, most - 1))

    def attempts(self, trials: Sequence[str]) -> list[TrialAttempt]:
        return _parsed(self._redis.call("HMGET", self._keys.trials, *trials) if trials else ())

    def every_attempt(self) -> Iterator[TrialAttempt]:
        """Each trial's latest attempt, in no order and some perhaps twice.

        They are read in pages, so that a large sweep does not hold Redis up.
        """
        cursor = 0
        while True:
            cursor, page = self._redis.call("HSCAN", self._keys.trials, cursor, "COUNT", _PAGE)
            yield from _parsed(page.values())
            if not cursor:
                return

    def _call(self, script: str, call: dict[str, object]) -> records.Record:
        call |= {"format": FORMAT, "id": self._id, "keep_ms": KEEP_MS}
        # Lua takes JSON's null for true.
        given = {key: value for key, value in call.items() if value is not None}
        reply = records.loads(self._redis.run(script, self._keys, records.dumps(given)))
        if reply["verdict"] == "newer":
            raise too_new(f"sweep {quoted(self._name)}")
        return reply


def recent_sweeps(connection: Connection, seconds: float, most: int) -> list[SweepProgress]:
    """The sweeps heard from within that time. Of too many, the latest."""
    ids = connection.run("sweep_recent", [sweep_keys(connection, "").sweeps], seconds * 1000, most)
    hashes = _read(connection, ids) if ids else []
    return list(filter(None, map(_overview, hashes[::2], hashes[1::2])))


def read_details(connection: Connection, sweeps: Sequence[SweepProgress]) -> list[SweepDetails]:
    """What the state of each sweep depends on besides its counts, in one round trip."""
    if not sweeps:
        return []
    every = (sweep_keys(connection, _id_of(sweep.user, sweep.name)) for sweep in sweeps)
    keys = [key for k in every for key in (k.deadlines, k.runners, k.failed, k.trials)]
    milliseconds, *found = connection.run("sweep_details", keys, MOST_FAILURES_NAMED)
    now = int(milliseconds) / 1000
    return [
        SweepDetails(_runners(runners, now), _parsed(failures), now - sweep.heard_at)
        for sweep, (runners, failures) in zip(sweeps, found, strict=True)
    ]


def _id_of(user: str, name: str) -> str:
    return hashlib.sha256(json.dumps([user, name]).encode()).hexdigest()[:24]


def sweep_keys(connection: Connection, sweep_id: str) -> SweepKeys:
    prefix = connection.keys.prefix
    own = (f"{prefix}sweep:{sweep_id}:{part}" for part in SweepKeys._fields[1:])
    return SweepKeys(f"{prefix}sweeps", *own)


def _read(connection: Connection, ids: Iterable[str]) -> list[dict[str, str]]:
    every = (sweep_keys(connection, sweep_id) for sweep_id in ids)
    flats = connection.run("sweep_read", [key for keys in every for key in (keys.meta, keys.hosts)])
    return [dict(zip(flat[::2], flat[1::2], strict=True)) for flat in flats]


def _overview(meta: dict[str, str], hosts: dict[str, str]) -> SweepProgress | None:
    """A sweep's counts from its two hashes. None if they are missing, or can't be read."""
    try:
        if int(meta["format"]) > FORMAT:
            return None
        by_host: dict[str, Counts] = {}
        gave_up: tuple[TrialFailure, ...] = ()
        for field, value in sorted(hosts.items()):
            state, _, host = field.partition(":")
            if state in STATES:
                by_host.setdefault(host, count_states(0))[state] = int(value)
            elif state == "gave_up" and (found := records.from_text(GaveUp, value)):
                gave_up += found.failures
        counts = count_states(int(meta["total"]), *(int(meta.get(s, 0)) for s in STATES[1:]))
        cancelled = int(meta.get("cancelled_at", 0)) > int(meta.get("joined_at", 0))
        cancelled_by = meta["cancelled_by"] if cancelled else None
        known_by = meta["digest"], int(meta.get("heard", meta.get("joined_at", 0))) / 1000
        about = meta["user"], meta["name"], counts, by_host, cancelled_by
        return SweepProgress(*about, *known_by, gave_up)
    except (KeyError, ValueError):
        return None


def _runners(texts: Iterable[Any], now: float) -> list[RunnerRecord]:
    found = []
    for text in texts:
        with contextlib.suppress(ValueError, KeyError, TypeError):
            runner = records.loads(text or "")
            silence = max(now - runner["heard"] / 1000, 0)
            found.append(RunnerRecord(str(runner["host"]), silence, list(runner["trials"])))
    return found


def _parsed(texts: Iterable[Any]) -> list[TrialAttempt]:
    return list(filter(None, (records.from_text(TrialAttempt, text) for text in texts)))
