"""A booking in words, with its times in this host's zone."""

from admit.model.claim import Claim
from admit.util.moments import format_in_full


def describe_times(claim: Claim) -> str:
    """Like `booked by NAME from T until T`. It also takes a reservation that holds now."""
    what = "drained" if claim.is_drain else "booked" if claim.is_booking else "reserved"
    begins = f" from {format_in_full(claim.begins_at)}" if claim.begins_at else ""
    ends = f" until {format_in_full(claim.ends_by)}" if claim.ends_by else ""
    return f"{what} by {claim.who}{begins}{ends}"
