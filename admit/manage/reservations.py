"""Reservations: devices held until a deadline, with no process."""

import contextlib
import os
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from admit import release
from admit.admission.holder import Holder
from admit.admission.policy_checks import check_reservation, reservation_length
from admit.admission.request_context import RequestContext
from admit.admission.waiter import Waiter
from admit.claims import clock_steps
from admit.errors import AdmitError, BadRequest, ConfigError, DriverError, Impossible, StoreDown
from admit.machine import calendar
from admit.machine.machine import Machine
from admit.machine.owners import check_guest
from admit.machine.rules import read_policy
from admit.manage.calendar import live_bookings
from admit.manage.cancel import find_claim
from admit.manage.time_limits import offer_of
from admit.model.booking_words import describe_times
from admit.model.claim import LEASE, RESERVATION, Claim
from admit.model.request import Request
from admit.planner.calendar import is_on
from admit.settings import as_variables
from admit.util.moments import format_moment
from admit.util.programs import RESERVATION_WATCHER, python_command
from admit.util.spawning import detach
from admit.util.units import MAX_SECONDS, format_duration
from admit.util.users import current_user


def reserve(
    machine: Machine, request: Request, seconds: float | None, announce: Callable[[Holder], None]
) -> None:
    """Wait for devices and reserve them. If `announce` fails, nothing stays reserved."""
    if request.preemptible:
        raise BadRequest(
            "a reservation has no job to end, so it can't be preemptible", "use `admit run`"
        )
    machine.warm_up()
    policy = read_policy(machine)
    seconds = reservation_length(seconds, request, policy, current_user())
    check_reservation(seconds, policy)
    request = replace(request, time_limit=seconds)  # it must be over before any booking
    with Waiter(machine, request, RequestContext(kind=RESERVATION)) as waiter:
        holder = waiter.wait()
        holder.set_deadline(seconds)  # first, since a blocked stdout must not hold it for ever
        announce(holder)
        holder.abandon()
    claim_id = holder.claim.id
    machine.say(f"{claim_id} reserves {holder.describe()} for {format_duration(seconds)}")
    if holder.idle_timeout:
        detach(
            [*python_command(RESERVATION_WATCHER), claim_id, str(holder.idle_timeout)],
            env=os.environ | as_variables(machine.settings),
            # A pipe left open would keep `$(admit reserve 2>&1)` waiting.
            stderr=None if os.isatty(2) else subprocess.DEVNULL,
            pass_fds=release.lock_descriptors(),
        )


def my_bookings(machine: Machine) -> list[Claim]:
    """In the whole pool, those that have not begun."""
    mine = filter(_is_my_reservation, live_bookings(machine))
    return [claim for claim in mine if claim.since > time.time()]


def my_reservations(machine: Machine) -> list[Claim]:
    """Those that hold devices of this host now."""
    held = {claim.id: claim for claim in machine.folder.scan().held}
    if machine.has_redis:  # a reboot clears the folder, and a reservation outlasts it in Redis
        with contextlib.suppress(StoreDown):
            plain = (e.claim for e in machine.registry.everything() if not e.claim.is_booking)
            in_pool = filter(_is_my_reservation, plain)
            held |= {c.id: c for c in in_pool if c.id not in held and _was_made_here(machine, c)}
    return sorted(filter(_is_my_reservation, held.values()), key=lambda claim: claim.since)


def _is_my_reservation(claim: Claim) -> bool:
    return claim.is_reservation and not claim.has_process and claim.user == current_user()


def _was_made_here(machine: Machine, claim: Claim) -> bool:
    """Whether a claim in Redis is this machine's, as told by its cards.

    A name can be shared or changed. But within one boot, another name means another container.
    """
    if claim.host != machine.settings.host and clock_steps.is_of_this_boot(claim):
        return False
    try:
        devices = machine.probe.devices or machine.probe.identify()
    except DriverError:
        return False
    return any(claim.covers(device.uuid) for device in devices)


def pick_reservation(machine: Machine, typed: str | None) -> Claim:
    """The reservation named, else the one exported into this shell, else the user's only one.

    A booking that has not begun must be named, or a script that tidies up could end it.
    """
    if typed is not None:
        claim = find_claim(machine, typed)
        if claim.has_process:
            raise AdmitError(f"{claim.id} is not a reservation", "end it with `admit cancel`")
        return claim
    mine = my_reservations(machine)
    exported = [claim for claim in mine if claim.id == os.environ.get(LEASE)]
    if len(exported or mine) == 1:
        return (exported or mine)[0]
    if not mine:
        booked = listed(my_bookings(machine))
        fix = f"for a booking, give its id: {booked}" if booked else "see `admit status`"
        raise AdmitError(f"you have no reservation on {machine.settings.host}", fix)
    raise BadRequest("you have several reservations", f"name one: {listed(mine)}")


def own_reservation(machine: Machine, typed: str) -> Claim:
    """The reservation or the booking that `--in` names, which must be the user's own."""
    claim = find_claim(machine, typed)
    if not claim.is_reservation or claim.has_process:
        raise BadRequest(f"--in: {claim.id} is not a reservation", "make one with `admit reserve`")
    if claim.user != current_user():
        raise AdmitError(f"--in: {claim.id} is {claim.user}'s", "name one of your own")
    return claim


def is_here(machine: Machine, reservation: Claim) -> bool:
    if reservation.is_booking and not machine.folder.calendar.get(reservation.id):
        _fetch_bookings(machine)
    if machine.folder.scan().find(reservation.id):
        return True
    return not reservation.is_booking and _was_made_here(machine, reservation)


def _fetch_bookings(machine: Machine) -> None:
    """From Redis, which knows this machine's by its cards."""
    if machine.has_redis:
        with contextlib.suppress(DriverError):
            machine.probe.identify()
        calendar.fetch(machine, machine.folder.calendar)


def reservation_to_run_in(machine: Machine, typed: str) -> Claim:
    """`own_reservation`, which must also be on this host."""
    if not is_here(machine, claim := own_reservation(machine, typed)):
        fix = "give this command there, or use `admit submit`"
        raise AdmitError(f"--in: {claim.id} is on {claim.host}", fix)
    return claim


def extend(machine: Machine, claim: Claim, seconds: float) -> float:
    """Move a reservation's deadline later, and return the seconds that it now has left."""
    if claim.user != current_user():
        raise AdmitError(f"{claim.id} is {claim.user}'s", "only they can extend it")
    policy = read_policy(machine)
    if not (posted := machine.folder.scan().holders.get(claim.id)) or not posted.claim.until:
        if not _was_made_here(machine, claim):
            raise AdmitError(f"{claim.id} is on {claim.host}", "extend it there")
        raise AdmitError(
            f"{claim.id} has no claim here, as after a reboot", "release it and reserve again"
        )
    until = min(posted.claim.until + seconds, time.time() + MAX_SECONDS)
    check_reservation(until - time.time(), policy)
    check_guest(posted.claim, policy)
    with _kept_from_bookers(machine, posted.claim, until):
        machine.folder.amend(posted, until=until, reason=None)
    # Give it up if it lapsed before the amendment, since someone may have taken its devices.
    if time.time() >= posted.claim.until:
        machine.folder.cancel(claim.id)
        raise AdmitError(f"{claim.id} has just ended", "reserve again")
    if machine.has_redis and claim.namespace == machine.namespace:
        try:
            machine.leases.renew(replace(posted.claim, until=until))
        except StoreDown as outage:
            machine.note_outage(outage, "it is extended on this host, and there when Redis is back")
    return until - time.time()


@contextlib.contextmanager
def _kept_from_bookers(machine: Machine, claim: Claim, until: float) -> Iterator[None]:
    """Raise if a reservation's devices are booked before `until`. Nobody books within the block."""
    with contextlib.ExitStack() as locks:
        with contextlib.suppress(ConfigError):  # if the calendar can't be written, nobody can book
            locks.enter_context(machine.folder.calendar.locked())
        _fetch_bookings(machine)
        soon = [c for c in machine.folder.scan().booked if c.since < until]
        devices = [d for d in (machine.probe.identify() if soon else ()) if claim.covers(d.uuid)]
        for booking in soon:
            if any(is_on(booking, device) for device in devices):
                fix = offer_of(booking.since - (claim.until or 0), "reserve others")
                raise Impossible(f"its devices are {describe_times(booking)}", fix)
        yield


def listed(reservations: Sequence[Claim]) -> str:
    def describe(claim: Claim) -> str:
        when = f"{format_duration((claim.until or 0) - time.time())} left"
        if claim.since > time.time():
            when = f"{claim.host}, {format_moment(claim.since)}"
        return f"{claim.id} ({f'{claim.name}, ' if claim.name else ''}{when})"

    return ", ".join(map(describe, reservations))
