"""The verdict on the bookings of `booker.py`, against the jobs' own log.

Each rule yields a sentence for each breach.
"""

import itertools
from collections import defaultdict
from dataclasses import replace

SLACK_SECONDS = 2.0
"""How late a job with a limit, or a preemptible one, may leave a booked card on a busy machine.
Any other job gets no slack, since it should not have started."""
_STALLS = (
    "driver_hung",
    "driver_slow",
    "redis_frozen",
    "replies_delayed",
    "replies_dropped",
    "host_cut_off",
    "host_cut_off_from_ssh_too",
    "sentinel_failover",
)
"""The faults that hold up a start that has been decided, or the thread that hears of a booking."""


def breaches_so_far(history):
    return [*double_bookings(history), *intrusions(history), *wrong_listings(history)]


def double_bookings(history):
    """Two maintenance windows may overlap, and a booking may take the time of a released one."""
    for terms in _terms_by_card(history).values():
        for one, other in itertools.combinations(terms, 2):
            meet = max(one.begins_at, other.begins_at) < min(one.until, other.until)
            both_stand = max(one.confirmed_at, other.confirmed_at) < min(
                one.releasing_at, other.releasing_at
            )
            if meet and both_stand and (one.user or other.user):
                yield f"booked twice: {one.id} and {other.id} at {other.begins_at:.3f}"


def intrusions(history):
    terms_by_card = _terms_by_card(history)
    for run in history.runs:
        for term in (term for uuid in run.uuids for term in terms_by_card[uuid]):
            if run.start < min(term.until, term.releasing_at) and (
                breach := _intrusion(history, run, term)
            ):
                yield f"{breach}: {run.tag} ({run.lease}) at {run.start:.3f}, against {term.id}"


def wrong_listings(history):
    """A host knows each booking from its confirmation to its end, whatever has struck it."""
    for listing in history.listings:
        for booking in history.bookings.values():
            if booking.host != listing.host or booking.confirmed_at > listing.start:
                continue
            longer = (until for at, until in booking.extensions if at < listing.start)
            ends_at = min(max(longer, default=booking.until), booking.releasing_at)
            if booking.id not in listing.ids and listing.end < ends_at:
                yield f"lost booking: {booking.id} at {listing.start:.3f}"
            if booking.id in listing.ids and booking.released_at < listing.start:
                yield f"released booking is back: {booking.id} at {listing.start:.3f}"


def wrong_hours(history, leases, now):
    """`leases` are those of `admit report --leases`. A job in a booking adds no hours to it.

    A release that Redis heard of too late leaves a booking counted to its end.
    """
    around = {run.lease: history.asks[run.tag].within for run in history.runs}
    counted = defaultdict(float)
    for lease in leases:
        counted[around.get(lease["id"]) or lease["id"]] += lease["leased_gpu_hours"] * 3600
    for booking in history.bookings.values():
        until = max(booking.until, booking.asked_until)
        seconds = (until if until < now else min(booking.released_at, now)) - booking.begins_at
        held = max(seconds, 0) * len(booking.uuids) * bool(booking.user)
        if counted[booking.id] > held + 0.5:  # the report rounds its hours
            yield f"counted twice: {booking.id}, {counted[booking.id]:.1f} s for {held:.1f} s held"


def _intrusion(history, run, term):
    ask = history.asks[run.tag]
    around = history.bookings.get(ask.within)
    if ask.within == term.id or (around and around.user == term.user):
        return None
    if ask.terms and ask.terms["preemptible"]:
        return None  # it may have been told the time by a stepped clock
    was_there_first = run.start < term.confirmed_at or (
        ask.at < term.confirmed_at if term.named is None else run.lease in term.named
    )
    if was_there_first and not ask.preemptible:
        return None
    breach = "started in a booking" if run.start >= term.begins_at else "delayed a booking"
    if ask.way not in ("bounded", "booked"):
        return breach
    due_at = max(term.begins_at, term.confirmed_at)
    left_at = min(history.end_of(run), term.releasing_at)
    return breach if left_at - due_at > SLACK_SECONDS + _stalled(history, ask, left_at) else None


def _stalled(history, ask, until):
    """For how many seconds faults have held this job up, from its request to a moment."""
    return sum(
        max(min(fault.end, until) - max(fault.start, ask.at), 0)
        for fault in history.faults
        if fault.stopped == ask.client or (fault.site == ask.site and fault.kind in _STALLS)
    )


def _terms_by_card(history):
    """Each booking as it was first confirmed, and each extension as a booking of the added time."""
    found = defaultdict(list)
    for booking in history.bookings.values():
        terms = [booking]
        for at, until in booking.extensions:
            begins_at = terms[-1].until
            named = terms[-1].named if at < begins_at else None  # a job may have come between
            more = {"begins_at": begins_at, "until": until, "confirmed_at": at, "named": named}
            terms.append(replace(booking, **more))
        for uuid in booking.uuids:
            found[uuid] += terms
    return found
