"""`admit restore`: a backup's policy replaces the pool's, and the rest is added to what it has."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import cast

from admit.errors import AdmitError, BadRequest, StoreError
from admit.machine.machine import Machine
from admit.machine.permissions import not_an_admin
from admit.machine.rules import in_force
from admit.manage.backup import in_words
from admit.manage.backup_file import BackupFile, open_backup
from admit.model.policy import Policy, show_value
from admit.model.standing import HALF_LIFE
from admit.store import backup_records as held
from admit.store import restore as store
from admit.store.backup import read_origin
from admit.store.backup_records import unflat
from admit.store.cards import restore_stays
from admit.store.connection import Connection
from admit.store.history import Entry, history_begins, migrate, read_gaps
from admit.util import spans
from admit.util.host_names import listed, natural_order
from admit.util.moments import format_iso, format_moment
from admit.util.text import quoted
from admit.util.users import current_user

_ORDER = {
    held.Pool: 0,
    held.Running: 1,
    held.Job: 2,
    held.SweepPage: 3,
    held.Sweep: 3,
    held.Past: 4,
}


@dataclass
class _Contents:
    """What is kept from the reading that checks a backup."""

    pool: held.Pool
    running: list[held.Running] = field(default_factory=list)
    sweeps: dict[str, held.Sweep] = field(default_factory=dict)


def restore_backup(machine: Machine, path: Path) -> None:
    with open_backup(path) as backup:
        if (namespace := backup.heading.namespace) != machine.settings.namespace:
            raise BadRequest(
                f"{path} is of the namespace {quoted(namespace)}, and this pool's is "
                f"{quoted(machine.settings.namespace)}",
                "give that with --namespace, or name this pool's backup",
            )
        if not (policy := machine.registry.policy()).trusts(current_user()):
            raise not_an_admin(policy, "restore a backup")
        contents = _check(backup)
        try:
            _restore(machine, backup, contents)
        except StoreError as error:
            cause = f"{error.cause}, so the restore is not complete"
            raise AdmitError(cause, "mend that and repeat it, which counts nothing twice") from None


def policy_to_restore(present: Policy, saved: Policy, user: str, history_age: float) -> Policy:
    """The backup's, unless it would lock this user out, make all admins, or delete history."""
    values = dict(saved.values)
    admins = saved.admins or present.admins
    if admins:
        is_locked_out = not Policy({"admins": ",".join(admins)}).is_admin(user)
        values["admins"] = ",".join([*admins, *[user] * is_locked_out])
    if (saved.keep_history() or math.inf) < min(history_age, present.keep_history() or math.inf):
        del values["keep_history"]
        values |= {name: text for name, text in present.values.items() if name == "keep_history"}
    return Policy(values)


def _check(backup: BackupFile) -> _Contents:
    """Read it to its end, where the checksum is, before anything changes."""
    items, last = backup.items(), (1, 0)
    if not isinstance(pool := next(items, None), held.Pool):
        raise backup.damaged()
    contents = _Contents(pool)
    for item in items:
        place = _ORDER[type(item)], item.ms if isinstance(item, held.Past) else 0
        if place < last:
            raise backup.damaged()
        last = place
        if isinstance(item, held.Running):
            contents.running.append(item)
        elif isinstance(item, held.Sweep):
            contents.sweeps[item.id] = item
    return contents


def _restore(machine: Machine, backup: BackupFile, contents: _Contents) -> None:
    connection, pool, taken_at = machine.connection, contents.pool, backup.heading.taken_at
    migrate(connection)
    # Store the gaps as they are, since older records would hide them if this is cut short.
    store.write_gaps(connection, gaps := read_gaps(connection))
    was_lost = backup.heading.origin not in ("", read_origin(connection))
    policy = _restore_policy(machine, Policy(unflat(pool.policy)), taken_at)
    half_life = policy.half_life() or HALF_LIFE
    store.restore_recent_use(connection, pool.recent_use, taken_at, half_life, was_lost)
    store.restore_marks(connection, pool)
    restore_stays(connection, pool.stays)

    oldest = max(connection.now() - (policy.keep_history() or math.inf), 0)
    counts = _restore_records(connection, backup, contents, oldest)
    unknown = [(0, oldest), *((gap.since, gap.until) for gap in pool.gaps), (taken_at, math.inf)]
    store.write_gaps(connection, gaps := spans.common(gaps, unknown))
    in_force(machine, machine.registry.policy())  # this host remembers it from now on

    added = f"the pool lacked {in_words(*counts)}"
    machine.say(f"restored the backup from {format_moment(taken_at)}; {added}")
    if not was_lost:
        return
    for start, end in spans.common(gaps, [(taken_at, math.inf)]):
        machine.say(
            f"reports lack what ended between {format_moment(start)} and {format_moment(end)}, "
            "which neither the backup nor Redis had"
        )
    if hosts := set(store.missing_drains(connection, unflat(pool.drains))):
        machine.say(
            f"Redis lacks drains that {listed(sorted(hosts, key=natural_order))} had "
            "then; a host puts back those that it still has, so check `admit status --all`"
        )


def _restore_policy(machine: Machine, saved: Policy, taken_at: float) -> Policy:
    """It says and records each value that it replaces, since the backup does not have those."""
    connection, present = machine.connection, machine.registry.policy()
    now = connection.now()
    age = now - (history_begins(connection) or now)
    policy = policy_to_restore(present, saved, current_user(), age)
    changes = [
        f"{name} is now {_shown(policy.values, name)}, and was {_shown(present.values, name)}"
        for name in sorted({*present.values, *policy.values})
        if policy.values.get(name) != present.values.get(name)
    ]
    store.write_policy(connection, policy.values)
    when = format_iso(taken_at)
    machine.registry.record("restore", "; ".join([f"the backup from {when}", *changes]))
    for change in changes:
        machine.say(change)
    if policy.keep_history() != saved.keep_history():
        shorter = _shown(saved.values, "keep_history")
        machine.say(
            f"keep_history stays as it is, since the backup's {shorter} would delete history"
        )
    return policy


def _restore_records(
    connection: Connection, backup: BackupFile, contents: _Contents, oldest: float
) -> tuple[int, int, int]:
    """Returns how many entries of history, jobs and sweeps the pool lacked."""
    lost = store.lost_leases(connection, contents.running, backup.heading.taken_at)
    jobs = sweeps = 0
    past: Iterable[held.Past] = ()
    for (kind, sweep_id), items in itertools.groupby(backup.items(), _section):
        if kind == _ORDER[held.Job]:
            jobs = store.restore_jobs(connection, cast(Iterator[held.Job], items))
        elif sweep := contents.sweeps.get(sweep_id):
            pages = (item for item in items if isinstance(item, held.SweepPage))
            sweeps += store.restore_sweep(connection, sweep, pages)
        elif kind == _ORDER[held.Past]:
            past = cast(Iterator[held.Past], items)
            break
    entries = (Entry(item.ms, unflat(item.fields)) for item in past)
    return store.restore_history(connection, oldest, lost, entries), jobs, sweeps


def _section(item: held.Item) -> tuple[int, str]:
    return _ORDER[type(item)], item.id if isinstance(item, held.SweepPage | held.Sweep) else ""


def _shown(values: Mapping[str, str], name: str) -> str:
    if name not in values:
        return "unset"
    key, _, user = name.partition(":")
    numbers = Policy(values).in_force(user)
    return show_value(key, numbers[key]) if key in numbers else values[name]
