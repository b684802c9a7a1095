"""A host of four cards in plain data, whose waiters and holders act on each plan as real ones do.

`plan_audit` checks every plan before it is carried out.
"""

import math
from collections import Counter
from dataclasses import replace

from admit.model.claim import DRAIN, RESERVATION, Claim
from admit.model.device import Process
from admit.model.policy import Policy
from admit.model.request import Request
from admit.model.standing import Standing
from admit.planner import queue
from admit.planner.booking import Outlook, Refused
from admit.planner.calendar import Booked, due_to_yield
from admit.planner.holdings import Holdings
from admit.planner.plan import plan
from support.plain import booking, gpu, waiter
from support.plan_audit import Audit, gpus_of

GPUS = [gpu(index) for index in range(4)]
USERS = "user1", "user2", "user3"


class Host:
    def __init__(self, rules=None, seen=None):
        self.devices, self.rules = list(GPUS), Policy(rules or {})
        self.held, self.waiting, self.drained = [], [], set()
        self.booked, self.at_home = [], set()
        """The bookings that have not begun, and the users who own the host."""
        self.booked_at = {}
        """When each booking was made, by id."""
        self.now = 1.0
        self.use = dict.fromkeys(USERS, 0.0)
        self.seen = Counter() if seen is None else seen
        """How often each rule came into play."""
        self.started = {}
        """When each claim was granted, by id."""
        self.named = {}
        """The ids of all the victims that each waiter has named, by its id."""
        self._runs_for, self._ends_at, self._inside_jobs = {}, {}, set()

    def arrive(self, options, allowed=GPUS, ancestors=(), runs_for=math.inf, **fields):
        self.now += 0.001
        fields["id"] = f"{len(self._runs_for):012x}"  # the same in every run, for `--order random`
        claim = waiter(allowed, since=self.now, ancestors=ancestors, **options).changed(**fields)
        claim = replace(claim, at_home=claim.user in self.at_home)
        if claim.kind == RESERVATION:
            claim = replace(claim, request=replace(claim.request, preemptible=False))
        self._runs_for[claim.id] = runs_for
        self.waiting.append(claim)
        return claim

    def book(self, user, count, ahead, seconds, is_admin=False):
        """Returns the booking, or None if it is refused."""
        self.now += 0.001
        fields = {"id": f"{len(self._runs_for):012x}", "request": Request(count, count)}
        wish = booking([], self.now + ahead, self.now + ahead + seconds, user, **fields)
        holders = [*self.held, *self._drains()]
        outlook = Outlook(self.devices, holders, self.waiting, self.booked, self.rules, self.now)
        if isinstance(made := outlook.choose(wish, self.devices, is_admin), Refused):
            self.seen["booking would delay" if made.delayed else "booking would overlap"] += 1
            return None
        made = replace(made, token=made.id, at_home=user in self.at_home)
        for other in (*self.booked, *(c for c in self.held if c.kind == RESERVATION)):
            is_apart = other.until <= made.begins_at or made.until <= other.started_at
            assert is_apart or set(other.devices).isdisjoint(made.devices), "bookings overlap"
        self._runs_for[made.id], self._ends_at[made.id] = math.inf, made.until
        self.booked = sorted([*self.booked, made], key=lambda claim: claim.begins_at)
        self.booked_at[made.id] = self.now
        self._tell_preemptible_jobs()
        return made

    def nest(self, options, pick):
        if parents := self.held + self.booked:
            parent = parents[pick % len(parents)]
            allowed = [device for device in GPUS if device.uuid in parent.devices]
            self.arrive(options | {"user": parent.user}, allowed, (*parent.ancestors, parent.id))

    def ask_for_more(self, options, pick):
        if self.held:
            first = self.held[pick % len(self.held)]
            self.arrive(options | {"user": first.user}, also_holds=(first.id,))

    def finish(self, pick):
        if self.held:
            self._end({self.held[pick % len(self.held)].id})

    def give_up(self, pick):
        if self.waiting:
            self.waiting.pop(pick % len(self.waiting))

    def drain(self, pick):
        self.drained ^= {GPUS[pick % 4].uuid}

    def break_(self, pick):
        device = self.devices[pick % 4]
        self.devices[pick % 4] = replace(device, fault=None if device.fault else "lost")

    def intrude(self, pick):
        device = self.devices[pick % 4]
        processes = () if device.processes else (Process(9),)
        self.devices[pick % 4] = replace(device, processes=processes)

    def pass_time(self, seconds):
        """Let use grow and fade, and end the jobs whose time is up."""
        self.now += seconds
        self._tell_preemptible_jobs()
        usage, fading = self.usage(), 0.5 ** (seconds / (self.rules.half_life() or math.inf))
        self.use = {user: use * fading + usage[user] * seconds for user, use in self.use.items()}
        while self.booked and (begun := self.booked[0]).begins_at <= self.now:
            self._check_that_nothing_delays(begun)
            self.held.append(self.booked.pop(0))
        self._end({claim.id for claim in self.held if self._ends_at[claim.id] <= self.now})

    def run_until(self, moment):
        """Serve now, and at each job's end up to that moment."""
        while self.now < moment:
            self.serve()
            soonest = min([moment, *(self._ends_at[claim.id] for claim in self.held)])
            soonest = min([soonest, *(claim.begins_at for claim in self.booked)])
            self.pass_time(max(soonest - self.now, 0) + 1e-9)

    def usage(self):
        usage = Counter()
        for claim in self.held:
            if not (claim.ancestors or claim.request.preemptible or claim.user in self.at_home):
                usage[claim.user] += gpus_of(claim, len(claim.devices))
        return usage

    def policy(self):
        standings = {
            user: self.rules.under_its_rules(user, Standing(use, at=self.now))
            for user, use in self.use.items()
        }
        return replace(
            self.rules,
            usage=self.usage(),
            standings=standings,
            by_arrival=self.rules.half_life() is None,
        )

    def decide(self, waiting, policy):
        claims = [*self.held, *self._drains(), *waiting]
        return plan(self.devices, claims, policy, self.now, self.booked)

    def serve(self):
        """Plan, check the plan, and carry it out."""
        decision = self.decide(self.waiting, self.policy())
        Audit(self, decision).check()
        for claim in decision.queue:
            if uuids := decision.grants.get(claim.id):
                self._start(claim, uuids)
        self.waiting = [self._follow(c, decision) for c in self.waiting if c.id not in self.started]
        for place, claim in enumerate(self.waiting):
            older = [other for other in self.waiting[:place] if other.user == claim.user]
            if (moment := queue.oldest_at(claim, older, self.now)) != claim.wait.oldest_at:
                self.waiting[place] = claim.changed(oldest_at=moment)
        return decision

    def _drains(self):
        return [
            Claim("d" * 12, DRAIN, devices=("*",), request=Request(devices=(uuid,)), since=self.now)
            for uuid in self.drained
        ]

    def _tell_preemptible_jobs(self):
        """Each ends when its holder, which looks once a second, would have had it end."""
        for job in (claim for claim in self.held if claim.request.preemptible):
            devices = [device for device in GPUS if device.uuid in job.devices]
            if near := due_to_yield(job, devices, self.held, self.booked, self.now):
                told_at = max(near.begins_at - job.seconds_to_yield + 1, self.booked_at[near.id])
                ends_at = min(self._ends_at[job.id], told_at + job.request.kill_after)
                for claim in (c for c in self.held if job.id in (c.id, *c.ancestors)):
                    self._ends_at[claim.id] = min(self._ends_at[claim.id], ends_at)

    def _check_that_nothing_delays(self, begun):
        """Of what has started since the booking was made, only its user's own may be there."""
        for claim in self.held:
            is_later = self.started.get(claim.id, 0) > self.booked_at[begun.id]
            if is_later and not set(claim.devices).isdisjoint(begun.devices):
                self.seen["used booked cards"] += 1
                self.seen["preemptible on booked cards"] += claim.request.preemptible
                is_own = claim.parent and claim.user == begun.user
                is_gone = self._ends_at[claim.id] <= begun.begins_at + 1e-6
                assert is_gone or is_own or claim.id in self._inside_jobs, "it delays a booking"

    def _start(self, claim, uuids):
        holdings = Holdings(self.devices, self.held)
        if any(c.id in claim.ancestors and c.kind != RESERVATION for c in self.held):
            self._inside_jobs.add(claim.id)
        if shorter := Booked(self.booked, holdings).cut_short(claim, uuids, self.now):
            claim = replace(claim, request=shorter)
            self.seen["cut short"] += 1
        request, until = claim.request, None
        limit = self.now + (request.time_limit or math.inf) + request.kill_after
        if claim.kind == RESERVATION:
            limit = until = self.now + (request.time_limit or 3600)
        self.held.append(replace(claim, devices=uuids, started_at=self.now, until=until))
        self.started[claim.id] = self.now
        self._ends_at[claim.id] = min(limit, self.now + self._runs_for[claim.id])

    def _follow(self, claim, decision):
        """A waiter as it publishes itself after this plan. Its victims begin to end."""
        victims, held_back = decision.victims.get(claim.id), decision.held_back.get(claim.id)
        if (kept := decision.keeps_quota.get(claim.id, 0.0)) != claim.wait.keeps_quota:
            claim = claim.changed(keeps_quota=kept)
        if claim.wait.is_offered and victims:  # its runner takes the job
            return claim.changed(is_offered=False, may_keep=True, held_back=held_back)
        victims = () if victims is None else victims or claim.wait.victims
        self.named.setdefault(claim.id, set()).update(victims)
        for holder in self.held:
            if holder.id in victims:
                deadline = self.now + holder.request.kill_after
                self._ends_at[holder.id] = min(self._ends_at[holder.id], deadline)
                for nested in (c for c in self.held if holder.id in c.ancestors):
                    self._ends_at[nested.id] = min(self._ends_at[nested.id], deadline)
        if (victims, held_back) == (claim.wait.victims, claim.wait.held_back):
            return claim
        return claim.changed(victims=victims, held_back=held_back)

    def _end(self, ids):
        if ids:
            self.held = [claim for claim in self.held if claim.id not in ids]
            self.waiting = [c for c in self.waiting if ids.isdisjoint((c.parent, *c.also_holds))]
