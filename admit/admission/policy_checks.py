"""What the pool's rules refuse at once, and the time limits that they set."""

from collections.abc import Sequence
from dataclasses import replace

from admit.admission.request_context import RequestContext
from admit.errors import Impossible
from admit.machine.owners import check_guest, is_at_home
from admit.model.claim import Claim
from admit.model.device import Device
from admit.model.policy import Policy
from admit.model.request import Request
from admit.planner import usage
from admit.planner.quota import QUOTA_SLACK
from admit.util.units import format_duration
from admit.util.users import current_user

_USUAL_RESERVATION = 3600.0


def check_policy(
    claim: Claim, found: Sequence[Device], policy: Policy, context: RequestContext
) -> None:
    """Refuse at once what the pool's rules would never allow."""
    check_guest(claim, policy)
    if claim.request.priority == "high" and not policy.trusts(claim.user):
        raise Impossible(f"only {', '.join(policy.admins)} may use --priority high", "leave it out")
    longest, asked = policy.max_time(claim.user), claim.request.time_limit
    if longest and asked and asked > longest and not claim.is_reservation:
        raise Impossible(
            f"a job may run for at most {format_duration(longest)} here",
            "give a shorter --time-limit, or ask an admin to raise max_time",
        )
    if not claim.is_charged or (limit := policy.max_gpus(claim.user)) is None:
        return
    if is_at_home(claim.user, policy):
        return
    fewest = claim.request.fewest or (1 if found[0].kind == "mig" else len(found))
    least = sum(sorted(usage.weight(claim, device) for device in found)[:fewest])
    if least > limit + QUOTA_SLACK:
        raise Impossible(
            f"that is {least:.3g} GPUs, above {claim.user}'s quota of {limit:g}",
            "ask for less, or ask an admin to raise max_gpus",
        )
    charged = [c for c in context.leases_around if c.is_charged and c.user == claim.user]
    if least + sum(c.weight for c in charged) > limit + QUOTA_SLACK:
        raise Impossible(
            f"with lease {charged[0].id}, which it runs inside, that is above "
            f"{claim.user}'s quota of {limit:g} GPUs",
            f"leave out {context.no_nest_option}, or ask an admin to raise max_gpus",
        )


def with_time_limit(
    request: Request, claim: Claim, parent: Claim | None, policy: Policy
) -> Request:
    """The claim's request, with the pool's time limit if `request`, as asked, has none.

    A reservation has `max_reserve` instead, and work inside a job ends with that job.
    """
    exempt = claim.is_reservation or (parent and not parent.is_reservation)
    limit = request.time_limit or (None if exempt else policy.usual_time_limit(claim.user))
    if limit == claim.request.time_limit:
        return claim.request
    return replace(claim.request, time_limit=limit)


def reservation_length(seconds: float | None, request: Request, policy: Policy, user: str) -> float:
    """The shorter of `--for` and `--time-limit` or, with neither, the usual length."""
    usual = min(_USUAL_RESERVATION, policy.max_reserve(user) or _USUAL_RESERVATION)
    return min(filter(None, (seconds, request.time_limit)), default=usual)


def check_reservation(seconds: float, policy: Policy) -> None:
    """Refuse a reservation that would last longer than the user's `max_reserve`."""
    limit = policy.max_reserve(current_user())
    if limit is not None and seconds > limit:
        raise Impossible(
            f"a reservation may last at most {format_duration(limit)} here",
            "ask for less, or ask an admin to raise max_reserve",
        )
