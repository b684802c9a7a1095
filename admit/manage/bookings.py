"""Booking this host's devices for a later time, and giving a booking more time."""

import contextlib
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

from admit.admission.policy_checks import check_reservation, reservation_length
from admit.errors import AdmitError, BadRequest, Impossible
from admit.machine.calendar import pool_calendar
from admit.machine.machine import Machine
from admit.machine.owners import check_guest, is_at_home
from admit.machine.permissions import require_admin
from admit.machine.reconcile import Reconciled, reconcile
from admit.manage.calendar import store, tell_of_change
from admit.manage.time_limits import offer_of
from admit.model.booking import MAX_BOOKINGS, is_live
from admit.model.booking_words import describe_times
from admit.model.claim import RESERVATION, Claim, Hardware
from admit.model.device import Device
from admit.model.policy import Policy
from admit.model.request import Request
from admit.planner.booking import Outlook, Refused, most_gpus_at_once
from admit.planner.calendar import blockers
from admit.planner.quota import QUOTA_SLACK
from admit.planner.selection import eligible
from admit.util.moments import format_in_full
from admit.util.text import counted
from admit.util.units import MAX_SECONDS, format_duration
from admit.util.users import current_user, known_name

_MOST_TRIES = 20
_NEED_A_PROCESS = "share", "preemptible", "fallback", "idle_timeout", "max_used", "max_util"


@dataclass(frozen=True)
class Wish:
    """A booking as it was asked for, on whatever host."""

    id: str
    user: str
    request: Request
    begins_at: float
    seconds: float | None


@dataclass(frozen=True)
class Quote:
    """A booking as one host has made it, or would."""

    booking: Claim
    blockers: tuple[Claim, ...] = ()


class Taken(Impossible):
    """The devices can't be had at that time."""

    def __init__(self, cause: str, fix: str, first_time: float | None) -> None:
        super().__init__(cause, fix)
        self.first_time = first_time


def check_options(request: Request) -> None:
    if unfit := next((option for option in _NEED_A_PROCESS if getattr(request, option)), None):
        flag = "--" + unfit.replace("_", "-")
        raise BadRequest(f"a booking can't have {flag}", "leave it out, or give it to the jobs")


def quote(machine: Machine, wish: Wish) -> Quote:
    """What `book` would do now."""
    machine.warm_up()
    return _quote(machine, wish, *_look(machine, machine.probe.read()))


def book(machine: Machine, wish: Wish) -> Quote:
    machine.warm_up()
    devices = machine.probe.read()
    with machine.folder.calendar.locked():
        for _ in range(_MOST_TRIES):
            outlook, reconciled = _look(machine, devices)
            booking = _quote(machine, wish, outlook, reconciled).booking
            if store(machine, booking, reconciled, "book"):
                break
        else:
            raise _too_many_changes()
    tell_of_change(machine)
    # A job that has started meanwhile is found now, since it would else have seen the booking.
    holders = {c.id: c for c in outlook.holders}
    scan = machine.folder.scan()
    holders |= {c.id: c for c in scan.held}
    with contextlib.suppress(AdmitError):  # only Redis knows of one in another container
        holders |= {c.id: c for c in reconcile(machine, scan, booking.devices).holders}
    return Quote(booking, tuple(blockers(booking, devices, list(holders.values()), time.time())))


def extend(machine: Machine, booking_id: str, seconds: float) -> Claim:
    """Move the end of one of this host's bookings later, and return the booking."""
    machine.warm_up()
    devices = machine.probe.read()
    with machine.folder.calendar.locked():
        for _ in range(_MOST_TRIES):
            outlook, reconciled = _look(machine, devices)
            booking = machine.folder.calendar.get(booking_id)
            if not booking or not is_live(booking, outlook.now):
                raise AdmitError(f"{booking_id} has ended", "book again")
            longer = _longer(machine, booking, seconds, outlook, reconciled)
            if store(machine, longer, reconciled, "extend"):
                tell_of_change(machine)
                return longer
    raise _too_many_changes()


def _look(machine: Machine, devices: Sequence[Device]) -> tuple[Outlook, Reconciled]:
    scan = machine.folder.scan()
    found = reconcile(machine, scan, tuple(device.uuid for device in devices))
    if found.outage and machine.settings.on_outage != "local":
        raise AdmitError(str(found.outage), "try again when it is back")
    waiters = machine.folder.live_waiters(scan) + found.foreign_waiters
    return Outlook(devices, found.holders, waiters, found.booked, found.policy, time.time()), found


def _quote(machine: Machine, wish: Wish, outlook: Outlook, reconciled: Reconciled) -> Quote:
    policy, host = outlook.policy, machine.settings.host
    is_admin = policy.is_admin(current_user())
    # Its beginning may have passed during a slow login or reading, and that time been another's.
    wish = replace(wish, begins_at=max(wish.begins_at, math.floor(outlook.now)))
    asked = _as_a_claim(machine, wish, policy)
    check_guest(asked, policy)
    if not is_admin:
        _check_ahead(asked, policy, outlook.now)
        check_reservation((asked.until or 0) - wish.begins_at, policy)
    if len(outlook.booked) >= MAX_BOOKINGS:
        cause = f"{host} has {MAX_BOOKINGS:,} bookings, which is the most allowed"
        raise AdmitError(cause, "release some, or book fewer and longer")
    candidates = eligible(wish.request, outlook.devices, host)
    booking = outlook.choose(asked, candidates, may_delay=is_admin)
    if isinstance(booking, Refused):
        raise _taken(booking, asked, outlook.first_time(asked, candidates, is_admin), outlook)
    _check_quota(machine, booking, outlook, reconciled)
    labels = tuple(device.label for device in outlook.devices if device.uuid in booking.devices)
    booking = replace(booking, request=replace(booking.request, devices=labels))
    return Quote(booking, tuple(blockers(booking, outlook.devices, outlook.holders, outlook.now)))


def _as_a_claim(machine: Machine, wish: Wish, policy: Policy) -> Claim:
    """The booking, as yet with no devices."""
    if (user := wish.user) != current_user() and (user := known_name(user)) != current_user():
        require_admin(machine, "book for another user")
    seconds = reservation_length(wish.seconds, wish.request, policy, user)
    return Claim(
        wish.id,
        kind=RESERVATION,
        user=user,
        host=machine.settings.host,
        name=wish.request.name,
        request=replace(wish.request, time_limit=None),
        at_home=is_at_home(user, policy),
        token=wish.id,
        since=wish.begins_at,
        started_at=wish.begins_at,
        begins_at=wish.begins_at,
        until=wish.begins_at + seconds,
        namespace=machine.namespace,
        hardware=Hardware(machine.gpus()),
    )


def _longer(
    machine: Machine, booking: Claim, seconds: float, outlook: Outlook, reconciled: Reconciled
) -> Claim:
    is_admin, now = outlook.policy.is_admin(current_user()), outlook.now
    if booking.user != current_user() and not is_admin:
        raise AdmitError(f"{booking.id} is {booking.user}'s", "only they or an admin can extend it")
    if not (ends_at := booking.ends_by):
        raise AdmitError(f"{booking.id} has no end", "end it with `admit undrain`")
    longer = replace(booking, until=min(ends_at + seconds, now + MAX_SECONDS))
    if other := outlook.overlap(longer, outlook.devices_of(booking)):
        spare = (other.begins_at or 0) - ends_at
        raise Impossible(f"its devices are {describe_times(other)}", offer_of(spare, "book others"))
    if booking.is_drain:
        return longer
    check_guest(longer, outlook.policy)
    if not is_admin:
        check_reservation((longer.until or 0) - max(booking.begins_at or 0, now), outlook.policy)
        if waiter := outlook.delayed_by(longer):
            raise Impossible(_would_delay(waiter, now), "ask an admin")
    _check_quota(machine, longer, outlook, reconciled)
    return longer


def _check_ahead(booking: Claim, policy: Policy, now: float) -> None:
    begins_at, most = booking.begins_at or 0, policy.max_ahead(booking.user)
    if most is not None and begins_at - now > most + 1:  # a beginning is rounded up to the second
        who = ", ".join(policy.admins) or "root"
        raise Impossible(
            f"a booking may begin at most {format_duration(most)} ahead here",
            f"repeat this after {format_in_full(math.ceil(begins_at - most))}, or ask {who} to "
            "book it or to raise max_ahead",
        )


def _check_quota(machine: Machine, booking: Claim, outlook: Outlook, found: Reconciled) -> None:
    if not booking.is_charged or (limit := outlook.policy.max_gpus(booking.user)) is None:
        return
    others = [*outlook.holders, *outlook.booked]
    if machine.has_redis and not found.outage and not machine.is_guest:
        in_the_pool = (entry.claim for entry in machine.registry.everything())
        others = [*in_the_pool, *pool_calendar(machine).live(), *others]
    gpus = most_gpus_at_once(booking, list({claim.id: claim for claim in others}.values()))
    if gpus > limit + QUOTA_SLACK:
        together = "with their other bookings, " * (gpus > booking.weight)
        raise Impossible(
            f"{together}that is {gpus:.3g} GPUs, above {booking.user}'s quota of {limit:g}",
            "ask for less, or ask an admin to raise max_gpus",
        )


def _taken(
    refused: Refused, asked: Claim, first_time: float | None, outlook: Outlook
) -> Impossible:
    if refused.overlap:
        cause = f"too few devices are free then: some are {describe_times(refused.overlap)}"
    elif refused.delayed:
        cause = _would_delay(refused.delayed, outlook.now)
    else:
        lacking = counted(asked.request.fewest or 1, "suitable device")
        return Impossible(f"{asked.host} has not {lacking} in service", "see `admit status`")
    fix = "ask for fewer" if refused.overlap else "book once that has started, or ask an admin"
    if first_time:
        fix = f"the first time that would do is {format_in_full(first_time)}"
        most = outlook.policy.max_ahead(asked.user)
        if most and first_time - outlook.now > most and not outlook.policy.is_admin(current_user()):
            fix += f", which can be booked {format_duration(most)} ahead"
    return Taken(cause, fix, first_time)


def _would_delay(waiter: Claim, now: float) -> str:
    return (
        f"that would delay {waiter.who}, who has waited for {format_duration(now - waiter.since)}"
    )


def _too_many_changes() -> AdmitError:
    return AdmitError("the pool's bookings keep changing", "try again")
