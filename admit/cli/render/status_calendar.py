"""The words of `admit status` for bookings, maintenance windows and hosts with owners."""

import time
from datetime import date

from admit.cli.render.columns import Line
from admit.model.claim import DRAIN
from admit.model.code import some_of
from admit.model.policy import PREEMPTIBLE_ONLY
from admit.model.request import Request
from admit.util.device_labels import in_ranges
from admit.util.units import format_duration
from admit.views.schema import BookingStatus, HostStatus

COLOUR = "blue"
_MARGIN = Request().kill_after + 90
"""A job's `--kill-after` counts on top of its limit, and its command takes time to type."""


def when(moment: float, now: float) -> str:
    """As in `today 17:00` or `Fri 09:00`, with the date where the weekday could mean two days."""
    days = (date.fromtimestamp(moment) - date.fromtimestamp(now)).days
    weekday = time.ctime(moment)[:3]  # which ignores the locale
    day = "today" if days == 0 else weekday if 0 < days < 7 else f"{weekday} %Y-%m-%d"
    return time.strftime(f"{day} %H:%M", time.localtime(moment))


def free_until(booked_from: float, now: float) -> Line:
    """For a device that has room now, and a booking to come."""
    seconds = booked_from - now - _MARGIN
    step = 3600 if seconds >= 3 * 3600 else 300 if seconds >= 1800 else 60
    until = f"until {when(booked_from, now)}", COLOUR
    if seconds < step:
        return [until]
    return [until, (f"(--time-limit {format_duration(seconds // step * step)} or less)", "dim")]


def whose(host: HostStatus) -> Line:
    """To follow a host's heading."""
    if not host.owners:
        return []
    owners = ", ".join(host.owners)
    if host.guests == PREEMPTIBLE_ONLY:
        return [(f"(for {owners};", COLOUR), ("guests need --preemptible)", COLOUR)]
    return [(f"(only for {owners})", COLOUR)]


def booking_words(booking: BookingStatus, with_host: bool, now: float) -> Line:
    """Who has which devices until when, and who may be in the way."""
    who = ("maintenance", "bold magenta") if booking.kind == DRAIN else (booking.user, "bold")
    where = f"GPU {in_ranges(booking.devices)}" if booking.devices else "every GPU"
    words = [who, (booking.name or "", ""), (where + f" of {booking.host}" * with_host, "")]
    words.append((f"until {when(booking.until, now)}" if booking.until else "with no end", ""))
    if blockers := booking.blocked_by:
        named = some_of([f"{lease.user} {lease.name or lease.id}" for lease in blockers])
        how = "still there" if booking.begins_at <= now else "may still be there"
        words.append((f"({how}: {named})", "yellow"))
    return [piece for piece in words if piece[0]]
