"""The GPU-hours that the pool had to give, from its cards' stays and from the leases on them.

A card counts whether it is free, drained or down. Where the number of cards is in doubt, so is the
capacity, and it is None.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence

from admit.model.history import LeaseRecord
from admit.store.cards import MISSED_AFTER, Stay
from admit.store.fleet import own_name
from admit.util import spans
from admit.util.host_names import natural_order
from admit.util.spans import Span

# A card that is first seen this soon after its host's first lease is taken to have come with it.
_CAME_WITH_ITS_HOST = 7 * 86400


class Leased(dict[tuple[str, str], Span]):
    """By host and device, from the start of the first lease to the end of the last."""

    def add(self, record: LeaseRecord) -> None:
        claim = record.claim
        if claim.started_at is None:
            return
        start, end = claim.started_at + claim.redis_ahead, record.end + claim.redis_ahead
        for uuid in claim.devices:
            first, last = self.get((claim.host, uuid), (start, start))
            self[claim.host, uuid] = min(first, start), max(last, end)


def needs_earlier_leases(stays: Sequence[Stay], leased: Leased, since: float) -> bool:
    """Whether a host may have been in the pool at `since`, though it was counted only later."""
    counted = _first_counts(stays)
    if counted and since < min(counted.values()):
        return True
    return any(max(first, since) < counted.get(host, 0) for (host, _), (first, _) in leased.items())


class Capacity:
    """The pool's cards over time, less the gaps of which the history knows nothing."""

    def __init__(self, stays: Sequence[Stay], leased: Leased, gaps: Sequence[Span]) -> None:
        """`stays` are oldest first."""
        self._gaps = gaps
        self._present: defaultdict[str, list[tuple[str, Span]]] = defaultdict(list)
        """By card, each host that had it, and when."""
        self._doubts: list[tuple[str, Span]] = []
        """Each host with a span in which it had an unknown number of cards."""
        self._hours: dict[Span, dict[str | None, float]] = {}
        self._add_stays(stays)
        self._add_time_before_counts(stays, leased)
        self._add_other_leases(stays, leased)

    def known_parts(self, span: Span) -> list[Span]:
        return spans.without(span, self._gaps)

    def uncounted_hosts(self, span: Span) -> list[str]:
        parts = self.known_parts(span)
        hosts = {host for host, when in self._doubts if spans.seconds_within(when, parts)}
        return sorted(hosts, key=natural_order)

    def gpu_hours(self, span: Span, host: str | None = None) -> float | None:
        """The pool's, or one host's. None if that is in doubt, or there were no cards."""
        if span not in self._hours:
            self._hours[span] = self._hours_by_host(span)
        return self._hours[span].get(host) or None

    def _hours_by_host(self, span: Span) -> dict[str | None, float]:
        """The pool's are under None. A card that has two hosts at once counts once there."""
        parts, hours = self.known_parts(span), defaultdict[str | None, float](float)
        for present in self._present.values():
            for host in (None, *{name for name, _ in present}):
                had = spans.joined(when for name, when in present if host in (None, name))
                hours[host] += sum(spans.seconds_within(part, had) for part in parts) / 3600
        for host in self.uncounted_hosts(span):
            hours[host] = hours[None] = 0.0
        return hours

    def _add_stays(self, stays: Sequence[Stay]) -> None:
        by_host, next_seen = defaultdict(list), dict[str, float]()
        for stay in stays:
            by_host[stay.host].append(stay)
        for stay in reversed(stays):
            end = min(stay.left_at or math.inf, next_seen.get(stay.uuid, math.inf))
            beside = (other for other in by_host[stay.host] if other.first_seen < end)
            seen = max((other.last_seen for other in beside), default=0)
            if seen - stay.last_seen > MISSED_AFTER:  # its host has gone on without it
                end = min(end, stay.last_seen)
            self._present[stay.uuid].append((own_name(stay.host), (stay.first_seen, end)))
            next_seen[stay.uuid] = stay.first_seen

    def _add_time_before_counts(self, stays: Sequence[Stay], leased: Leased) -> None:
        """A host that had leases before it was counted has had each card since its first lease."""
        counted, joined = _first_counts(stays), _by_host(leased.items())
        for stay in stays:
            host, end = own_name(stay.host), stay.first_seen
            if end > counted[host] or host not in joined or (start := joined[host][0]) >= end:
                continue
            sure = min(leased.get((host, stay.uuid), (end, end))[0], end)
            if sure - start > _CAME_WITH_ITS_HOST:
                self._doubts.append((host, (start, sure)))
                start = sure
            self._present[stay.uuid].append((host, (start, end)))

    def _add_other_leases(self, stays: Sequence[Stay], leased: Leased) -> None:
        """A lease proves that its card was there. On an unknown card it puts its host in doubt."""
        counted, unknown = _first_counts(stays), []
        for (host, uuid), when in leased.items():
            if present := self._present.get(uuid):
                whole = min(span[0] for _, span in present), max(span[1] for _, span in present)
                present += [(host, part) for part in spans.without(when, [whole])]
            elif uuid.startswith("GPU-") or host not in counted:  # else it is a MIG instance
                unknown.append(((host, uuid), when))
        self._doubts += _by_host(unknown).items()


def _first_counts(stays: Sequence[Stay]) -> dict[str, float]:
    return {own_name(stay.host): stay.first_seen for stay in reversed(stays)}


def _by_host(leased: Iterable[tuple[tuple[str, str], Span]]) -> dict[str, Span]:
    found: dict[str, Span] = {}
    for (host, _), (start, end) in leased:
        first, last = found.get(host, (start, end))
        found[host] = min(first, start), max(last, end)
    return found
