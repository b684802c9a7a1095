"""Giving a running job on this host more time.

The job's holder enforces the limit, so it must agree. The new limit is added to the claim's file as
`extend_to`, and the holder answers by putting it in the claim's request.
"""

import contextlib
import time
from collections.abc import Callable

from admit.claims.attribution import attribute
from admit.errors import AdmitError, Impossible
from admit.machine.fair_share import with_standings
from admit.machine.machine import Machine
from admit.machine.reconcile import reconcile
from admit.model.booking_words import describe_times
from admit.model.claim import Claim
from admit.model.policy import Policy
from admit.planner.extension import delay_by
from admit.util.units import MAX_SECONDS, format_duration
from admit.util.users import current_user

_ANSWERS_WITHIN = 10.0
_LEAST_WORTH_OFFERING = 60.0


def extend_lease(machine: Machine, claim_id: str, seconds: float) -> float | None:
    """Add to a lease's time limit, and return the new one. None if it has no limit."""
    machine.warm_up()
    devices, scan = machine.probe.read(), machine.folder.scan()
    if not (posted := scan.holders.get(claim_id)) or posted.claim.being_ended:
        raise AdmitError(f"{claim_id} is ending", "run it again with a longer --time-limit")
    if not (present := (claim := posted.claim).request.time_limit):
        return None
    reconciled = reconcile(machine, scan, tuple(device.uuid for device in devices))
    holders, foreign = reconciled.holders, reconciled.foreign_waiters
    policy = with_standings(machine.folder, scan, reconciled.policy, foreign)
    limit = longer_limit(present, seconds, policy)
    _require_time_around(claim, limit, holders)
    claims = [*holders, *machine.folder.live_waiters(scan), *foreign]
    devices = attribute(devices, holders)
    if delay := delay_by(claim, limit, devices, claims, policy, time.time(), reconciled.booked):
        cause = f"that would delay {delay.keeper.who}, for whom its devices are kept"
        if delay.keeper.is_booking:
            cause = f"its devices are {describe_times(delay.keeper)}"
        raise Impossible(cause, offer_of(delay.spare_seconds))

    def has_agreed() -> bool:
        found = machine.folder.scan().holders.get(claim_id)
        return bool(found and (found.claim.request.time_limit or 0) >= limit)

    machine.folder.amend(posted, extend_to=limit)
    machine.folder.ring(claim_id)
    try:
        await_agreement(claim.job or claim_id, has_agreed)
    except BaseException:
        with contextlib.suppress(AdmitError):  # it may have ended
            machine.folder.amend(posted, extend_to=None)
        raise
    machine.folder.touch()
    machine.folder.ring_front()  # its waiters work out anew when they will start
    return limit


def longer_limit(present: float, seconds: float, policy: Policy) -> float:
    longest = policy.max_time(current_user())
    if longest and present + seconds > longest:
        raise Impossible(
            f"a job may run for at most {format_duration(longest)} here",
            f"{offer_of(longest - present)}, or ask an admin to raise max_time",
        )
    return min(present + seconds, MAX_SECONDS)


def await_agreement(job_id: str, has_agreed: Callable[[], bool]) -> None:
    deadline = time.monotonic() + _ANSWERS_WITHIN
    while not has_agreed():
        if time.monotonic() > deadline:
            raise AdmitError(
                f"{job_id} keeps its limit: it is ending, suspended, or run by an earlier admit",
                "if it is suspended, resume it and try again",
            )
        time.sleep(0.02)


def _require_time_around(claim: Claim, limit: float, holders: list[Claim]) -> None:
    """A job inside another ends with that. One in a reservation goes on past its deadline."""
    for outer in holders:
        if outer.id in claim.ancestors and outer.has_process and outer.request.time_limit:
            outer_end = (outer.started_at or 0) + outer.request.time_limit
            if outer_end < (claim.started_at or 0) + limit:
                cause = f"it runs inside {outer.id}, which ends sooner"
                raise Impossible(cause, "extend that first")


def offer_of(spare_seconds: float, otherwise: str = "have the job save a checkpoint") -> str:
    if spare_seconds < _LEAST_WORTH_OFFERING:
        return otherwise
    return f"ask for at most {format_duration(spare_seconds // 60 * 60)}"
