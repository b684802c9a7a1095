"""A host that belongs to some users or groups, and what it lets others run."""

from admit.errors import Impossible
from admit.model.claim import Claim
from admit.model.policy import PREEMPTIBLE_ONLY, Policy
from admit.util.users import is_among


def is_at_home(user: str, policy: Policy) -> bool:
    return is_among(user, policy.owners)


def is_welcome(claim: Claim, policy: Policy) -> bool:
    """Whether the policy's host serves a request. Work inside a lease is part of that lease."""
    if not policy.owners or (claim.parent and not claim.is_reservation):
        return True
    may_be_a_guest = policy.guests == PREEMPTIBLE_ONLY and claim.request.preemptible
    return may_be_a_guest or is_at_home(claim.user, policy)


def check_guest(claim: Claim, policy: Policy) -> None:
    if is_welcome(claim, policy):
        return
    cause = f"{policy.host} belongs to {', '.join(policy.owners)}"
    if policy.guests != PREEMPTIBLE_ONLY:
        raise Impossible(f"{cause}, and takes no guests", "use another host")
    fix = "use another host" if claim.is_reservation else "add --preemptible, or use another host"
    raise Impossible(f"{cause}, and takes only preemptible work from {claim.user}", fix)
