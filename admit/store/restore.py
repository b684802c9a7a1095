"""Adding to a pool what a backup has and it lacks. Every step is brief, and safe to repeat."""

import contextlib
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence

from admit.errors import StoreError
from admit.model.job import Summary
from admit.model.standing import Standing
from admit.store import backup_records as held
from admit.store.backup import in_pages
from admit.store.backup_records import flat, unflat
from admit.store.connection import Argument, Connection
from admit.store.history import Entry, HistoryKeys, merged, read_entries
from admit.store.leases import parse_claims
from admit.store.registry import Registry
from admit.store.sweeps import KEEP_MS, sweep_keys
from admit.util import records
from admit.util.ids import new_id
from admit.util.spans import Span


def write_policy(connection: Connection, values: Mapping[str, str]) -> None:
    connection.run("restore_hash", [connection.keys.policy], *flat(values))


def write_gaps(connection: Connection, gaps: Iterable[Span]) -> None:
    edges = (_ms(edge) for gap in gaps for edge in gap)
    connection.run("restore_hash", [HistoryKeys.of(connection).gaps], *edges)


def restore_marks(connection: Connection, pool: held.Pool) -> None:
    """Which hosts were forgotten, and which drains ended, so that no host brings one back."""
    keys = connection.keys
    for key, marks in (keys.forgotten, pool.forgotten), (keys.undrained, pool.undrained):
        for mark in marks:
            connection.call("ZADD", key, "GT", _ms(mark.at), mark.name)


def restore_recent_use(
    connection: Connection, uses: Iterable[held.Use], at: float, half_life: float, was_lost: bool
) -> None:
    """With `was_lost`, all the use that Redis has counted is from after the backup."""
    keys, now = connection.keys, connection.now()
    for use in uses:
        faded = Standing(use.gpu_seconds, at=at, half_life=half_life).use_at(now)
        wanted = *keys.account(use.user), f"{keys.recent_use}:restored"
        connection.run("restore_use", wanted, use.user, faded, half_life, int(was_lost))


def restore_jobs(connection: Connection, jobs: Iterable[held.Job]) -> int:
    """Returns how many the pool lacked."""
    keys, count = connection.keys, 0
    for page in in_pages(jobs):
        wanted = [key for job in page for key in (keys.job(job.id), keys.job_news(job.user))]
        count += connection.run("restore_jobs", wanted, *map(_job_terms, page))
    return count


def restore_sweep(
    connection: Connection, sweep: held.Sweep, pages: Iterable[held.SweepPage]
) -> bool:
    """Returns whether the pool lacked it."""
    keys = sweep_keys(connection, sweep.id)
    parts = itertools.chain(((page.part, page.fields) for page in pages), [("meta", sweep.fields)])
    for number, (part, fields) in enumerate(parts):
        kind = "set" if part in held.SWEEP_SETS else "hash"
        terms = sweep.id, _ms(sweep.heard_at), KEEP_MS, getattr(keys, part), kind, int(not number)
        if not connection.run("restore_sweep", keys, *terms, *fields):
            return False
    return True


def lost_leases(connection: Connection, running: Sequence[held.Running], at: float) -> list[Entry]:
    """Entries for those of the leases that ran at this time of which the pool knows nothing now.

    They keep the hours up to then. If a lease goes on after all, its own ending replaces its entry.
    """
    lost = {lease.id: lease for lease in running}
    for lease_id in Registry(connection).find(list(lost)):
        del lost[lease_id]
    before = _ms(at) - 1  # so that it is older than any later ending
    # One may have ended before the backup, if that is of a Redis that its host had left.
    claims = parse_claims(unflat(lease.fields).get("lease") for lease in lost.values())
    since = min([before / 1000, *(claim.since + claim.redis_ahead for claim in claims)])
    for entry in read_entries(connection, since) if lost else ():
        for claim in parse_claims([entry.fields.get("lease")]):
            if claim.ended != "expired" or entry.milliseconds >= before:
                lost.pop(claim.id, None)
    return [Entry(before, unflat(lease.fields)) for lease in lost.values()]


def restore_history(connection: Connection, since: float, *sources: Iterable[Entry]) -> int:
    """Add the entries from `since` on that the history lacks, and return how many there were.

    If it fails, it takes them out again, since they may be what has filled Redis.
    """
    restored = HistoryKeys.of(connection).restored
    stream, count = f"{restored}:{new_id()}", 0
    entries = merged(read_entries(connection, since), *sources)
    lacking = (entry for source, entry in entries if source and entry.milliseconds >= since * 1000)
    try:
        for page in in_pages(_with_ids(lacking)):
            connection.run("restore_history", [stream, restored], *itertools.chain(*page))
            count += len(page)
    except BaseException:
        with contextlib.suppress(StoreError):
            connection.call("UNLINK", stream)
            connection.call("ZREM", restored, stream)
        raise
    return count


def missing_drains(connection: Connection, drains: Mapping[str, str]) -> list[str]:
    """The hosts of those of these drains that the pool neither has nor knows to have ended."""
    keys = connection.keys
    return [
        host
        for drain_id, host in drains.items()
        if not connection.call("HGET", keys.drains(host), drain_id)
        and connection.call("ZSCORE", keys.undrained, drain_id) is None
    ]


def _job_terms(job: held.Job) -> str:
    fields = unflat(job.fields)
    summary = records.from_text(Summary, fields.get("summary"))
    is_over = bool(summary and summary.attempt and summary.attempt.is_last)
    about = {"id": job.id, "changed_ms": _ms(job.changed_at), "is_over": is_over}
    return records.dumps(about | {"fields": fields})


def _with_ids(entries: Iterable[Entry]) -> Iterator[tuple[Argument, ...]]:
    """Each entry as `lua/restore_history.lua` takes it."""
    for milliseconds, at_once in itertools.groupby(entries, lambda entry: entry.milliseconds):
        for number, entry in enumerate(at_once, 1):
            yield f"{milliseconds}-{number}", 2 * len(entry.fields), *flat(entry.fields)


def _ms(seconds: float) -> int:
    return round(seconds * 1000)
