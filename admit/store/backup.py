"""Reading a pool for a backup, in pages and with only the rights of the pool's URL.

Those don't include listing keys, so each key is found through another.
"""

import contextlib
import itertools
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import TypeVar

import admit
from admit.errors import StoreDown
from admit.model.job import Summary
from admit.store import backup_records as held
from admit.store.backup_records import Heading, Item, flat, unflat
from admit.store.cards import read_stays
from admit.store.connection import Connection
from admit.store.fleet import Fleet, own_name
from admit.store.history import migrate, read_entries, read_gaps
from admit.store.host_drains import drained_hosts
from admit.store.jobs import read_runners
from admit.store.recent_use import read_standings
from admit.store.registry import Registry
from admit.store.sweeps import SweepStore, sweep_keys
from admit.util import records
from admit.util.ids import new_id

_PAGE = 500
# Left out of a job's record: who has answered since Redis last lost something, and what was taken.
_OF_ONE_EPOCH = re.compile("sure|listed_at|take|heard:.*", re.DOTALL)
_Value = TypeVar("_Value")


def begin_backup(connection: Connection, namespace: str) -> Heading:
    """Its one write gives the pool's data a name, by which a restore tells if that was lost."""
    migrate(connection)
    with contextlib.suppress(StoreDown):  # a Redis that is full most needs its backup
        connection.call("SET", _origin_key(connection), new_id(), "NX")
    return Heading(namespace, connection.now(), read_origin(connection), admit.__version__)


def read_origin(connection: Connection) -> str:
    return connection.call("GET", _origin_key(connection)) or ""


def read_items(connection: Connection, heading: Heading) -> Iterator[Item]:
    """The history is last, so a lease that ends meanwhile is there twice, and not missed."""
    yield (pool := _pool(connection))
    yield from _running(connection, heading.taken_at)
    submitters = connection.call("ZRANGE", f"{connection.keys.prefix}submitters", 0, -1)
    others = [use.user for use in pool.recent_use] + [r.user for r in read_runners(connection)]
    for user in sorted({*submitters, *others}):  # earlier releases listed no submitters
        yield from _jobs(connection, user)
    for sweep_id, milliseconds in _scores(connection, sweep_keys(connection, "").sweeps):
        yield from _sweep(connection, sweep_id, milliseconds / 1000)
    for entry in read_entries(connection, 0):
        yield held.Past(entry.milliseconds, flat(entry.fields))


def in_pages(values: Iterable[_Value]) -> Iterator[list[_Value]]:
    rest = iter(values)
    while page := list(itertools.islice(rest, _PAGE)):
        yield page


def _origin_key(connection: Connection) -> str:
    return f"{connection.keys.prefix}origin"


def _pool(connection: Connection) -> held.Pool:
    def marks(key: str) -> tuple[held.Mark, ...]:
        return tuple(held.Mark(name, ms / 1000) for name, ms in _scores(connection, key))

    keys, policy, stays = connection.keys, Registry(connection).policy(), read_stays(connection)
    standings = read_standings(connection, policy)
    names = {*Fleet(connection).hosts(), *drained_hosts(connection), *(s.host for s in stays)}
    hosts = sorted(set(map(own_name, names)))
    return held.Pool(
        policy=flat(policy.values),
        recent_use=tuple(held.Use(user, use.gpu_seconds) for user, use in standings.items()),
        stays=tuple(stays),
        gaps=tuple(itertools.starmap(held.Gap, read_gaps(connection))),
        forgotten=marks(keys.forgotten),
        undrained=marks(keys.undrained),
        drains=flat(
            (i, host) for host in hosts for i in connection.call("HGETALL", keys.drains(host))
        ),
    )


def _running(connection: Connection, now: float) -> Iterator[held.Running]:
    activities = connection.call("HGETALL", connection.keys.activity)
    for claim, _ in Registry(connection).everything():
        if claim.holds_lease and claim.is_started:
            ended = replace(claim, ended="expired", ended_at=now - claim.redis_ahead)
            lease, activity = records.dumps(ended.to_record()), activities.get(claim.id, "")
            yield held.Running(claim.id, ("lease", lease, "activity", activity))


def _jobs(connection: Connection, user: str) -> Iterator[held.Job]:
    for page in in_pages(_scores(connection, connection.keys.job_news(user))):
        _, *hashes = connection.run("job_read", [connection.keys.job(i) for i, _ in page])
        for (job_id, milliseconds), fields in zip(page, map(unflat, hashes), strict=True):
            summary = records.from_text(Summary, fields.get("summary"))
            is_over = summary and summary.attempt and summary.attempt.is_last
            if is_over or "written_off" in fields:
                kept = (pair for pair in fields.items() if not _OF_ONE_EPOCH.fullmatch(pair[0]))
                yield held.Job(job_id, user, milliseconds / 1000, flat(kept))


def _sweep(connection: Connection, sweep_id: str, heard_at: float) -> Iterator[Item]:
    """Nothing of a sweep that runs, since its machines put that back from their journals."""
    keys = sweep_keys(connection, sweep_id)
    meta = connection.call("HGETALL", keys.meta)
    runners = SweepStore(connection, meta.get("user", ""), meta.get("name", "")).runners()
    if not meta or any(runner.is_alive for runner in runners):
        return
    for part in held.SWEEP_HASHES:
        for page in in_pages(_fields(connection, getattr(keys, part))):
            yield held.SweepPage(sweep_id, part, flat(page))
    for part in held.SWEEP_SETS:
        for members in in_pages(_scores(connection, getattr(keys, part))):
            yield held.SweepPage(sweep_id, part, flat((m, f"{score:.0f}") for m, score in members))
    if connection.call("HGETALL", keys.meta) == meta:  # else it has been resumed meanwhile
        yield held.Sweep(sweep_id, heard_at, flat(meta))


def _fields(connection: Connection, key: str) -> Iterator[tuple[str, str]]:
    cursor = 0
    while True:
        cursor, page = connection.call("HSCAN", key, cursor, "COUNT", _PAGE)
        yield from page.items()
        if not cursor:
            return


def _scores(connection: Connection, key: str) -> Iterator[tuple[str, float]]:
    """The members are read at once, since one that moved between two pages could be missed."""
    for members in in_pages(connection.call("ZRANGE", key, 0, -1)):
        scores = connection.call("ZMSCORE", key, *members)
        yield from ((m, float(s)) for m, s in zip(members, scores, strict=True) if s is not None)
