"""What leases add up to: GPU-seconds, idleness, waits and endings. No input or output here."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from admit.model.claim import ENDINGS, Claim
from admit.model.readings import Activity
from admit_exporter.accounting.activity import Span
from admit_exporter.options import Options

LOSSES = ("died", "expired")
WAIT_BUCKETS = (1, 5, 15, 60, 300, 900, 1800, 3600, 7200, 14400, 43200, 86400, float("inf"))
# A user's series go after this long with no lease.
_KEEP_USERS_SECONDS = 86400
# A user's endings that are still 0 on a device go after this long with no lease of it.
_KEEP_ZEROS_SECONDS = 3600
# Endings are remembered so as to count each once: most come from both the folder and Redis.
_ENDINGS_REMEMBERED = 5000


class EndingKey(NamedTuple):
    uuid: str
    user: str
    reason: str


@dataclass
class Totals:
    """Since the exporter started. The GPU-seconds are by user."""

    leased: dict[str, float] = field(default_factory=dict)
    active: dict[str, float] = field(default_factory=dict)
    unmeasured: dict[str, float] = field(default_factory=dict)
    endings: Counter[EndingKey] = field(default_factory=Counter)
    lost_at: dict[EndingKey, float] = field(default_factory=dict)
    waits: Counter[float] = field(default_factory=Counter)
    """By bucket, not cumulative."""
    waited: float = 0.0

    def of_users(self, users: Collection[str]) -> "Totals":
        """A copy that leaves out everyone else."""
        leased, active, unmeasured = (
            {user: seconds for user, seconds in table.items() if user in users}
            for table in (self.leased, self.active, self.unmeasured)
        )
        endings = Counter({key: n for key, n in self.endings.items() if key.user in users})
        lost_at = {key: time for key, time in self.lost_at.items() if key.user in users}
        return Totals(leased, active, unmeasured, endings, lost_at, self.waits.copy(), self.waited)


@dataclass
class _Quiet:
    """One device's time without work, under one lease."""

    since: float
    seen_until: float | None = None


@dataclass
class _Tally:
    claim: Claim
    first: float
    """When counting began."""
    counted_to: float
    quiet: dict[str, _Quiet]
    active: float = 0.0
    measured: float = 0.0
    ended_at: float | None = None


class Accounts:
    """Adds up each lease's time and work. Only the `claims` source's thread uses it."""

    def __init__(self, options: Options, started_at: float) -> None:
        self._options, self._started_at = options, started_at
        self._totals = Totals()
        self._tallies: dict[str, _Tally] = {}
        self._user_seen_at: dict[str, float] = {}
        self._leased_at: dict[tuple[str, str], float] = {}
        """By UUID and user, when they last held the device."""
        self._closed: dict[str, bool] = {}
        """By id, whether its ending has been counted."""
        self._lost: dict[EndingKey, str] = {}
        """The id of the lease behind each entry of `Totals.lost_at`."""

    def begin(self, claim: Claim) -> None:
        """Count a lease from its start. Saying so again does no harm."""
        if not claim.started_at or claim.id in self._tallies or claim.id in self._closed:
            return
        self._open(claim, max(claim.started_at, self._started_at))
        totals = self._totals
        if claim.started_at >= self._started_at and not claim.parent and not claim.is_booking:
            waited = max(claim.started_at - claim.since, 0)
            totals.waits[next(limit for limit in WAIT_BUCKETS if waited <= limit)] += 1
            totals.waited += waited

    def end(self, claim: Claim) -> None:
        """Close a lease whose `ended_at` is set. With no `ended`, the reason may follow later."""
        if claim.ended and claim.ended not in LOSSES:
            self._forget_loss(claim)
        if not claim.started_at or claim.ended_at is None or self._closed.get(claim.id):
            return
        self.begin(claim)
        if tally := self._tallies.get(claim.id):
            tally.ended_at = tally.ended_at or claim.ended_at
        self._closed[claim.id] = claim.ended is not None
        if len(self._closed) > _ENDINGS_REMEMBERED:
            del self._closed[next(iter(self._closed))]
        self._count_ending(claim)

    def reopen(self, claim: Claim, now: float) -> None:
        """Count from now a lease that was closed, and has turned out to be alive."""
        if claim.id in self._closed:
            del self._closed[claim.id]
            self._forget_loss(claim)
            self._tallies.pop(claim.id, None)
            self._open(claim, now)

    def recall_loss(self, claim: Claim) -> None:
        """Note when a lease died or expired, for the alert, without counting it as an ending.

        So a loss from before this exporter started still raises its alert.
        """
        self._forget_loss(claim)
        if claim.ended in LOSSES and claim.ended_at:
            self._note_user(claim.user, claim.ended_at)
            for uuid in claim.devices:
                self._totals.lost_at[EndingKey(uuid, claim.user, claim.ended)] = claim.ended_at
                self._lost[EndingKey(uuid, claim.user, claim.ended)] = claim.id

    def inherit(self, claim_id: str, earlier: Activity) -> None:
        """Go on from what the exporter before this one measured."""
        if not (tally := self._tallies.get(claim_id)):
            return
        tally.active += earlier.active_gpu_seconds or 0
        tally.measured += earlier.measured_gpu_seconds or 0
        if tally.first - (earlier.measured_until or 0) <= self._options.longest_blind_spot:
            pairs = zip(tally.quiet.values(), earlier.last_active_by_device, strict=False)
            for quiet, since in pairs:
                if quiet.since == tally.first:
                    quiet.since = since

    def count(self, work: Mapping[str, Sequence[Span]], until: float) -> None:
        """Bring every lease up to a time that the spans, by UUID, reach."""
        for claim_id, tally in list(self._tallies.items()):
            end = min(until, tally.ended_at or until)
            if end > tally.counted_to:
                for uuid in tally.quiet:
                    self._count_device(tally, uuid, work.get(uuid, ()), end)
                tally.counted_to = end
            self._note_holding(tally.claim, until)
            if tally.ended_at and tally.ended_at <= until:
                del self._tallies[claim_id]

    def totals(self, now: float) -> Totals:
        oldest = now - _KEEP_USERS_SECONDS
        self._user_seen_at = {u: time for u, time in self._user_seen_at.items() if time > oldest}
        self._totals = self._totals.of_users(self._user_seen_at)
        oldest = now - _KEEP_ZEROS_SECONDS
        self._leased_at = {key: time for key, time in self._leased_at.items() if time > oldest}
        totals = self._totals.of_users(self._user_seen_at)
        totals.endings.update({EndingKey(*key, r): 0 for key in self._leased_at for r in ENDINGS})
        return totals

    def idleness(self, claim_id: str, uuid: str, now: float) -> tuple[float, float] | None:
        """When the device last worked, and the seconds without work since; None if unknown now."""
        tally = self._tallies.get(claim_id)
        quiet = tally.quiet.get(uuid) if tally else None
        if not quiet or not quiet.seen_until or now - quiet.seen_until > self._options.fresh_for:
            return None
        return quiet.since, round(quiet.seen_until - quiet.since, 1)

    def measured(self) -> dict[str, Activity]:
        """By id, for the running leases of which anything could be measured."""
        return {
            claim_id: Activity(
                active_gpu_seconds=round(tally.active, 3),
                measured_gpu_seconds=round(tally.measured, 3),
                last_active=max(quiet.since for quiet in tally.quiet.values()),
                last_active_by_device=tuple(quiet.since for quiet in tally.quiet.values()),
                measured_until=min(quiet.seen_until or 0 for quiet in tally.quiet.values()),
            )
            for claim_id, tally in self._tallies.items()
            if tally.measured and not tally.ended_at
        }

    def _open(self, claim: Claim, first: float) -> None:
        quiet = {uuid: _Quiet(first) for uuid in claim.devices}
        self._tallies[claim.id] = _Tally(claim, first, first, quiet)
        self._note_holding(claim, first)
        totals = self._totals
        for table in (totals.leased, totals.active, totals.unmeasured):
            table.setdefault(claim.user, 0.0)

    def _count_device(self, tally: _Tally, uuid: str, spans: Sequence[Span], until: float) -> None:
        quiet, active, measured = tally.quiet[uuid], 0.0, 0.0
        for span in spans:
            start, end = max(span.start, tally.counted_to), min(span.end, until)
            if end <= start or (span.glimpsed and span.end > (tally.ended_at or span.end)):
                continue
            if span.working is None:
                quiet.since, quiet.seen_until = end, None
                continue
            if span.working:
                quiet.since = end
                active += end - start
            elif start - (quiet.seen_until or tally.first) > self._options.longest_blind_spot:
                quiet.since = start
            quiet.seen_until = end
            measured += end - start
        claim, totals = tally.claim, self._totals
        weight = claim.weight / len(claim.devices)
        tally.active += weight * active
        tally.measured += weight * measured
        if not claim.parent:  # the parent's lease already counts this time
            seconds = until - tally.counted_to
            totals.leased[claim.user] += weight * seconds
            totals.active[claim.user] += weight * active
            totals.unmeasured[claim.user] += weight * max(round(seconds - measured, 6), 0)

    def _count_ending(self, claim: Claim) -> None:
        if claim.ended in ENDINGS:
            self._totals.endings.update(
                EndingKey(u, claim.user, claim.ended) for u in claim.devices
            )
            self.recall_loss(claim)

    def _forget_loss(self, claim: Claim) -> None:
        """Take back the loss of a lease that expired, and has been heard of again."""
        for uuid in claim.devices:
            if self._lost.get(ending := EndingKey(uuid, claim.user, "expired")) == claim.id:
                del self._lost[ending]
                self._totals.lost_at.pop(ending, None)

    def _note_holding(self, claim: Claim, time: float) -> None:
        self._note_user(claim.user, time)
        self._leased_at |= {(uuid, claim.user): time for uuid in claim.devices}

    def _note_user(self, user: str, time: float) -> None:
        self._user_seen_at[user] = max(time, self._user_seen_at.get(user, 0))
