"""Bringing the claim folder and Redis up to date from each other.

No daemon does this, so every process that looks at the devices does its part. It takes back the
leases of ended claims, renews reservations, and keeps each drain and booking in both places.
"""

import contextlib
import os
import time
from collections.abc import Sequence
from dataclasses import field, replace
from typing import TYPE_CHECKING

from admit.claims import clock_steps
from admit.claims.folder import FolderScan, Posted
from admit.errors import ConfigError, StoreDown, StoreError
from admit.machine import calendar
from admit.machine.fair_share import publish_standing
from admit.machine.machine import Machine
from admit.machine.rules import in_force, with_use_here
from admit.model.claim import Claim
from admit.model.policy import Policy
from admit.util.data import Frozen
from admit.util.users import current_user, user_name

if TYPE_CHECKING:
    from admit.store.leases import RedisView

# An ended claim from a pool that this process is not in is kept this long, for one that is.
_KEEP_PROOF_SECONDS = 86400


class Reconciled(Frozen):
    """Every live claim on some devices, from the folder and from Redis, and the pool's rules."""

    holders: list[Claim]
    foreign_waiters: list[Claim] = field(default_factory=list)
    """Those at the front of the queue in other claim folders, as in other containers."""
    contested: bool = False
    """Whether anyone from another claim folder holds or wants these devices."""
    policy: Policy = field(default_factory=Policy)
    redis_ahead: float | None = None
    """How far Redis's clock is ahead of this host's."""
    standing: Sequence[str | None] = ()
    """This user's, as `RedisView` has it."""
    outage: StoreDown | None = None
    """Set if Redis is down. The result then has only the folder's holders and remembered rules."""
    rules: str = ""
    """As `RedisView` has it. Empty if Redis and the folder differed in their claims or rules."""
    is_presumed: bool = False
    """Whether Redis was not read again, and is taken to have no news. The commit checks that."""
    booked: Sequence[Claim] = ()
    """The host's bookings that have not begun, the soonest first."""
    calendar_stamp: str | None = None
    """That of Redis's calendar, which the host's then agreed with."""


def reconcile(machine: Machine, scan: FolderScan, uuids: tuple[str, ...]) -> Reconciled:
    """Read what Redis has on these devices, mend both sides, and return the two joined.

    It writes to Redis and to the folder, and drops from `scan` what Redis says has been ended.
    Scan the folder first: a claim that Redis has and the scan lacks is then truly elsewhere.
    """
    if not machine.has_redis:
        return _without_redis(machine, scan)
    try:
        users = list(dict.fromkeys([current_user(), *(claim.user for claim in scan.waiters)]))
        view = machine.leases.look(machine.settings.host, uuids, scan.holders, users)
        if _bring_bookings_up_to_date(machine, scan, view):
            view = machine.leases.look(machine.settings.host, uuids, scan.holders, users)
            if calendar.exchange(machine, machine.folder.calendar, view.calendar_stamp):
                machine.folder.add_calendar(scan)
        redis_ahead = view.now - time.time()
        _mend_reservations(machine, scan, view)
        calendar.lease_what_has_begun(machine, scan)
        drains = _exchange_drains(machine, scan, view)
        booked = {claim.id for claim in scan.calendar} if view.claims else ()
        others = [
            clock_steps.corrected(claim)
            for claim in view.claims
            if claim.id not in booked and not _reclaim(machine, claim, scan)
        ]
        policy = in_force(machine, view.policy)
    except StoreDown as outage:
        return replace(_without_redis(machine, scan), outage=outage)
    foreign = [claim for claim in others if claim.folder != machine.folder.identity]
    uncounted = [c for c in scan.held if c.holds_lease and c.id in view.missing]
    if machine.is_guest:  # the host's quota is of what a user holds here, in whatever pool
        policy, uncounted = replace(policy, usage={}), scan.held
    return Reconciled(
        holders=scan.held + drains + [claim for claim in others if not claim.waiting],
        foreign_waiters=[claim for claim in foreign if claim.waiting],
        contested=bool(foreign),
        policy=with_use_here(policy, uncounted),
        redis_ahead=redis_ahead,
        standing=view.standing,
        rules="" if others or drains or uncounted or machine.is_guest else view.rules,
        booked=scan.booked,
        calendar_stamp=view.calendar_stamp,
    )


def _without_redis(machine: Machine, scan: FolderScan) -> Reconciled:
    policy = with_use_here(machine.rules.latest().policy, scan.held)
    return Reconciled(scan.held, policy=policy, booked=scan.booked)


def _bring_bookings_up_to_date(machine: Machine, scan: FolderScan, view: "RedisView") -> bool:
    """On both sides, and in the scan. Returns whether Redis may have changed since the view."""
    has_changed = calendar.exchange(machine, machine.folder.calendar, view.calendar_stamp)
    if has_changed or view.has_due_steps:
        calendar.pool_calendar(machine).take_due_steps()
    if scan.calendar is not machine.folder.calendar.entries():
        machine.folder.add_calendar(scan)
    return has_changed or view.has_due_steps


def clean_up(machine: Machine, scan: FolderScan) -> None:
    """Remove this user's ended claims and stray files. Root removes everyone's.

    It leaves a claim that another thread is still releasing, which saves asking Redis twice.
    """
    for posted in list(scan.dead.values()):
        claim = posted.claim
        if claim.processes.holder_pid == os.getpid() and machine.folder.holder_is_alive(claim.id):
            continue
        if os.geteuid() in (0, posted.uid):
            with contextlib.suppress(StoreError):
                remove_ended(machine, posted)
    machine.folder.remove_stray_files(scan)
    for drain in (claim for claim in scan.held if claim.is_drain):
        calendar.keep_across_reboots(machine, drain)
    machine.folder.calendar.tidy(time.time())


def remove_ended(machine: Machine, posted: Posted) -> None:
    """Delete an ended claim's Redis lease, then its file.

    The unlocked file proves that the holder is gone. If it went first and Redis then failed,
    nobody could reclaim the lease before its TTL.
    """
    claim = posted.claim
    if claim.is_drain:
        calendar.drop_kept_drain(machine, claim)
    if claim.is_drain and machine.has_redis:
        enders = map(user_name, machine.folder.cancellers(claim.id))
        machine.registry.undrain(claim, next(enders, claim.user))
    elif not _proves_its_end(machine, claim):
        pass  # its lease is left to lapse
    elif claim.namespace and claim.namespace == machine.namespace:
        if claim.ended_at is None and not claim.has_process:
            claim = replace(claim, ended_at=time.time())
        machine.leases.release(claim)
    elif claim.namespace and time.time() - (claim.until or claim.since) < _KEEP_PROOF_SECONDS:
        return
    if claim.holds_lease and claim.user == current_user():
        publish_standing(machine)
    machine.folder.remove_all_of(claim.id)


def _proves_its_end(machine: Machine, ended: Claim) -> bool:
    """False for a file that is merely unlocked, and was made in another folder or another boot.

    A copy of a folder has no locks, so every claim in it looks dead.
    """
    return ended.ended != "died" or ended.folder == machine.folder.identity


def _reclaim(machine: Machine, leased: Claim, scan: FolderScan) -> bool:
    """Take a lease back before its TTL if its claim here has ended. Returns whether it did."""
    posted = scan.dead.get(leased.id)
    if not posted or not _proves_its_end(machine, posted.claim):
        return False
    remove_ended(machine, posted)
    return True


def _mend_reservations(machine: Machine, scan: FolderScan, view: "RedisView") -> None:
    """End each reservation that was cancelled through Redis, and restore any lease it has lost.

    A job's holder does this for itself, but a reservation has no process.
    """
    for posted in list(scan.holders.values()):
        claim = posted.claim
        is_plain = claim.holds_lease and not claim.has_process and not claim.is_booking
        if not is_plain or claim.namespace != machine.namespace:
            continue
        if claim.id in view.cancelled:
            _cancel_here(machine, posted, scan)
        elif claim.id in view.missing:
            machine.leases.renew(claim)


def _exchange_drains(machine: Machine, scan: FolderScan, view: "RedisView") -> list[Claim]:
    """Copy this host's drains each way, and return those that the folder lacked.

    The host's copy outlasts an outage of Redis, and Redis's reaches the other hosts. A drain for
    set times is a booking, and is not among these.
    """
    found = machine.host_drains.among(view.drains, machine.gpus())
    in_redis = {drain.id for drain in found}
    for posted in list(scan.holders.values()):
        drain = posted.claim
        is_unsent = drain.is_drain and not drain.is_booking and drain.id not in in_redis
        if is_unsent and not machine.registry.drain(drain):
            _cancel_here(machine, posted, scan)  # someone has undrained it from another machine
    new = []
    for drain in found:
        if drain.id in scan.dead:
            remove_ended(machine, scan.dead[drain.id])
        elif (kept := machine.folder.calendar.get(drain.id)) and kept.ended:
            machine.registry.undrain(drain, drain.user)
        elif drain.id not in scan.holders:
            new.append(drain)
            calendar.keep_across_reboots(machine, drain)
            with contextlib.suppress(ConfigError):  # an exporter may have the folder read-only
                machine.folder.post(drain).close()
    here = [claim for claim in scan.held if claim.is_drain and not claim.is_booking]
    machine.host_drains.note(here + new, machine.gpus())
    return new


def _cancel_here(machine: Machine, posted: Posted, scan: FolderScan) -> None:
    """End a reservation or a drain in the folder, and take it out of the scan."""
    with contextlib.suppress(ConfigError):
        machine.folder.cancel(posted.claim.id)
        del scan.holders[posted.claim.id]
        remove_ended(machine, replace(posted, claim=replace(posted.claim, ended="cancelled")))
