"""Checks one plan against the queue's promises, by arithmetic that is not the planner's.

Nested requests are checked only for double grants and for what they preempt.
"""

import itertools
import math
from dataclasses import replace

from admit.model.claim import BY_QUOTA, RESERVATION
from admit.planner.shadows import shadows
from admit.util.units import GIB

CARD = 80 * GIB
LEVELS = {"low": 0, "normal": 1, "high": 2}
LONGEST_YIELD = 600


def size_of(claim):
    return claim.request.share.bytes_of(CARD) if claim.request.share else CARD


def gpus_of(claim, count):
    return count * size_of(claim) / CARD


def stay_of(claim):
    """For how long after its start a request that is not nested can be in a booking's way."""
    request = claim.request
    if claim.kind == RESERVATION:
        return request.time_limit or math.inf
    told = request.kill_after + 1 if request.preemptible else math.inf
    return min((request.time_limit or math.inf) + request.kill_after, told)


def preempts(claim):
    return not claim.request.preemptible and claim.request.max_wait != 0


class Audit:
    """Goes through a plan's queue in order, and notes what each waiter leaves to the next."""

    def __init__(self, host, decision):
        self.host, self.decision, self.seen, self.now = host, decision, host.seen, host.now
        self.rules, self.held, self.usage = host.rules, list(host.held), host.usage()
        self.intruded = {device.uuid for device in host.devices if device.processes}
        self.broken = {device.uuid for device in host.devices if device.fault}
        self.keepers = {}
        """By UUID, its first keeper, and when that could start."""
        self.quota_kept = {}
        """By user, the most GPUs of quota that are kept for a waiter so far."""
        self.preemptors = []
        """Each with the cards that it counts on. The plan does not say which of those it keeps."""

    def check(self):
        decision = self.decision
        assert decision.reasons.keys() == {claim.id for claim in self.host.waiting}
        assert decision.queue == sorted(self.host.waiting, key=self.place_of), "out of order"
        self.check_shadows()
        for claim in decision.queue:
            named = decision.victims.get(claim.id, ())
            victims = [holder for holder in self.held if holder.id in named]
            assert len(victims) == len(named), "a victim holds nothing"
            assert all(victim.request.preemptible for victim in victims), "it is not preemptible"
            assert preempts(claim) or not victims, "this request may not preempt"
            assert set(named).isdisjoint(claim.also_holds), "it preempts its own process"
            if uuids := decision.grants.get(claim.id):
                self.check_grant(claim, uuids)
            elif not claim.parent:
                self.check_wait(claim)
            if kept := decision.keeps_quota.get(claim.id):
                assert self.is_overdue(claim)
                assert kept <= self.rules.max_gpus(claim.user) + 1e-6, "it keeps quota in vain"
                self.quota_kept[claim.user] = max(kept, self.quota_kept.get(claim.user, 0))
        for claim, cards in self.preemptors:
            gone = decision.victims[claim.id]
            assert self.fits(claim, cards, gone), "its victims' cards were refilled"

    def place_of(self, claim):
        level, user = LEVELS[claim.request.priority], claim.user
        if claim.wait.oldest_at is not None and (period := self.rules.promote_after(user)):
            level += (rise := (self.now - claim.wait.oldest_at) // period)
            self.seen["promoted"] += rise > 0
        use = self.host.use[user] / self.rules.weight(user) if self.rules.half_life() else 0
        return claim.request.preemptible, -level, use, claim.since

    def check_shadows(self):
        """`shadows` is a second scheduler, and must agree with the plan under every rule."""
        found = self.decision
        active = found.grants.keys() | {key for key, named in found.victims.items() if named}
        for earlier, later in itertools.combinations(found.queue, 2):
            if later.id in active and not self.is_ahead_of_a_booking(later):
                held_back = found.held_back.get(earlier.id)
                if shadows(earlier.changed(held_back=held_back), later):
                    self.seen["shadowed across users"] += earlier.user != later.user
                    assert earlier.id in active, "it sleeps through its turn"

    def is_ahead_of_a_booking(self, claim):
        """Whether it only waits for victims that it has named, when a booking is to come.

        A like waiter that named them now would have to allow for their ending, and may not fit.
        """
        named = set(self.decision.victims.get(claim.id, ()))
        return bool(self.host.booked and named) and named <= set(claim.wait.victims)

    def check_grant(self, claim, uuids):
        request, open_cards = claim.request, self.in_service(claim)
        assert len(set(uuids)) == len(uuids)
        assert set(uuids) <= open_cards
        assert claim.parent not in {booking.id for booking in self.host.booked}, "it is too early"
        assert claim.parent or self.booked_cards(claim).isdisjoint(uuids), "it delays a booking"
        if request.fewest:
            assert request.fewest <= len(uuids) <= (request.most or 4)
        elif not claim.parent:
            assert set(uuids) == open_cards
        for uuid in uuids:
            present = [other for other in self.held if uuid in other.devices]
            if claim.parent:  # a booking may have begun on top of its parent
                present = [c for c in present if not c.is_booking or c.id in claim.ancestors]
            assert present or request.max_used or uuid not in self.intruded
            check_neighbours(claim, present)
        assert self.within_quota(claim, len(uuids)), "over quota"
        is_unlimited = not claim.request.time_limit and not claim.also_holds
        assert not is_unlimited or self.leaves_kept_quota(claim, len(uuids)), "it took kept quota"
        self.charge(claim, len(uuids))
        self.held.append(replace(claim, devices=uuids, started_at=self.now))
        if not claim.parent and not claim.also_holds:
            for uuid in self.keepers.keys() & uuids:
                self.check_backfill(claim, *self.keepers[uuid])

    def check_backfill(self, claim, keeper, could_start):
        request = claim.request
        if request.preemptible and request.kill_after <= LONGEST_YIELD and preempts(keeper):
            self.seen["preemptible filler"] += 1
            return
        assert self.gone_by(self.held[-1]) <= could_start < math.inf, "it delays the keeper"
        if claim.user == keeper.user and not request.preemptible:
            assert self.within_quota(keeper, self.fewest(keeper)), "it took the keeper's quota"
        self.seen["backfill"] += 1

    def check_wait(self, claim):
        """Check that a waiter could not have started, and that it preempts if and as it should."""
        fewest, victims = self.fewest(claim), self.decision.victims.get(claim.id)
        is_over = not self.within_quota(claim, fewest)
        is_held = self.decision.held_back.get(claim.id) == BY_QUOTA
        if is_over or (is_held and not self.leaves_kept_quota(claim, fewest)):
            assert victims is None, "it preempts for quota that it can't have"
            self.seen["over quota" if is_over else "quota kept from it"] += 1
            if claim.wait.victims:  # it had the quota when it named them
                kept = dict.fromkeys(self.in_service(claim), (claim, math.inf))
                self.keepers = kept | self.keepers
            return
        reach = self.usable(claim, self.in_service(claim), {holder.id for holder in self.held})
        booked = self.booked_cards(claim)
        self.seen["held back by a booking"] += bool(booked & reach)
        unkept = reach - self.keepers.keys() - booked
        surely_unkept = unkept.difference(*(cards for _, cards in self.preemptors))
        assert not self.fits(claim, surely_unkept), "it waits for nothing"
        if self.fits(claim, reach):
            self.seen["kept from it"] += 1

        cards = reach if claim.also_holds else unkept
        if victims is None:
            slowest = max((c.request.kill_after for c in self.held), default=0)
            soon = (b for b in self.host.booked if self.now + slowest + stay_of(claim) > b.since)
            in_time = surely_unkept.difference(*(booking.devices for booking in soon))
            enough = self.fits(claim, in_time, self.endable(claim))
            assert not enough, "it could have preempted"
        else:
            assert self.fits(claim, cards, victims), "its victims end in vain"
            if not self.preemptors and not claim.also_holds and not self.host.booked:
                self.check_victims(claim, cards, victims)
            if not claim.wait.is_offered:
                self.preemptors.append((claim, cards))
                self.charge(claim, fewest)
                return
            self.seen["offered job could preempt"] += 1

        keeps = claim.wait.may_keep and not claim.request.preemptible
        if claim.wait.victims or (keeps and self.is_overdue(claim) and len(reach) >= fewest):
            could_start = math.inf if claim.wait.victims else self.could_start(claim, reach)
            kept = reach if claim.wait.victims else reach - booked
            self.keepers = dict.fromkeys(kept, (claim, could_start)) | self.keepers

    def booked_cards(self, claim, start=0):
        """The cards that have a booking while the request, started then, could be running."""
        start = max(start, self.now)
        met = (b for b in self.host.booked if start < b.until and start + stay_of(claim) > b.since)
        return {uuid for booking in met for uuid in booking.devices}

    def check_victims(self, claim, cards, victims):
        for spared in victims:
            assert not self.fits(claim, cards, set(victims) - {spared}), "a victim is needless"
        started = {c.id: (c.started_at, c.id) for c in self.held if c.id in self.endable(claim)}
        if fresh := set(victims) - set(claim.wait.victims):
            oldest = min(started[victim] for victim in fresh)
            newer = {key for key, moment in started.items() if moment > oldest}
            assert not self.fits(claim, cards, {*newer, *claim.wait.victims}), "newer ones would do"
            self.seen["preemption"] += 1
            self.seen["several victims"] += len(victims) > 1
            self.seen["older job spared"] += min(started.values()) < oldest

    def endable(self, claim):
        """The ids of the running jobs that this waiter may end."""
        held = (c for c in self.host.held if c.request.preemptible and preempts(claim))
        return {holder.id for holder in held} - set(claim.also_holds)

    def could_start(self, claim, cards):
        """The first moment at which a waiter fits, if every holder stays as long as it may."""
        endable = self.endable(claim)
        ends = {c.id: 0 if c.id in endable else self.gone_by(c) for c in self.held}
        for moment in sorted({0, *ends.values(), *(b.until for b in self.host.booked)}):
            gone = {key for key, end in ends.items() if end <= moment}
            if self.fits(claim, cards - self.booked_cards(claim, moment), gone, False):
                return moment
        return math.inf

    def gone_by(self, holder):
        request = holder.request
        if holder.kind != RESERVATION:
            return holder.started_at + ((request.time_limit or math.inf) + request.kill_after)
        nested = (self.gone_by(claim) for claim in self.held if claim.parent == holder.id)
        return max([holder.until or math.inf, *nested])

    def fits(self, claim, cards, gone=(), is_preempting=True):
        return len(self.usable(claim, cards, gone, is_preempting)) >= self.fewest(claim)

    def usable(self, claim, cards, gone, is_preempting=False):
        """Those of the cards that would take a request once the holders of `gone` had left."""
        found = set()
        for uuid in cards:
            present = {c.id: c for c in self.held if uuid in c.devices}
            outermost = (c for c in present.values() if present.keys().isdisjoint(c.ancestors))
            staying = [holder for holder in outermost if holder.id not in gone]
            # Outside use can be told only on a card that nobody holds, or that is to be preempted.
            is_told = not present or (is_preempting and not staying and not claim.parent)
            if is_told and uuid in self.intruded and not claim.request.max_used:
                continue
            orphans = any(holder.ancestors for holder in staying)
            if not orphans and sum(map(size_of, (claim, *staying))) <= CARD:
                found.add(uuid)
        return found

    def in_service(self, claim):
        return (
            set(claim.wait.candidates)
            - self.broken
            - (set() if claim.parent else self.host.drained)
        )

    def fewest(self, claim):
        return claim.request.fewest or max(len(self.in_service(claim)), 1)

    def is_overdue(self, claim):
        return self.now - claim.since >= self.rules.hold_after(claim.user)

    def leaves_kept_quota(self, claim, count):
        return self.within_quota(claim, count, self.quota_kept.get(claim.user, 0))

    def within_quota(self, claim, count, kept=0):
        limit = self.rules.max_gpus(claim.user)
        exempt = limit is None or not self.is_charged(claim)
        return exempt or self.usage[claim.user] + gpus_of(claim, count) + kept <= limit + 1e-6

    def is_charged(self, claim):
        return not (claim.parent or claim.request.preemptible or claim.user in self.host.at_home)

    def charge(self, claim, count):
        if self.is_charged(claim):
            self.usage[claim.user] += gpus_of(claim, count)


def check_neighbours(claim, present):
    """Check that a claim may be on one card with those that are there."""
    ids = {other.id for other in present}

    def line_of(member):
        """Its live ancestors, outermost first, and itself."""
        return [*(c for c in present if c.id in member.ancestors), member]

    mine = line_of(claim)
    for other in present:
        if other.id not in claim.ancestors:
            # Where two families part, both must be shares, or be inside shares that have ended.
            pair = next(p for p in zip(mine, line_of(other), strict=False) if p[0] is not p[1])
            assert all(c.request.share or set(c.ancestors) - ids for c in pair), "a double grant"
    siblings = [other for other in present if line_of(other)[:-1] == mine[:-1]]
    room = size_of(mine[-2]) if claim.parent else CARD
    if claim.request.share:
        taken = sum(size_of(c) for c in (*siblings, claim) if c.request.share)
        assert taken <= room, "the shares do not fit"
