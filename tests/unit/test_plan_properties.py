"""The planner under random histories of shares, quotas, drains, priorities and nesting."""

import itertools
from collections import Counter
from dataclasses import replace

from hypothesis import given, settings
from hypothesis import strategies as st

from admit.model.claim import DRAIN, Claim
from admit.model.device import Process
from admit.model.policy import Policy
from admit.model.request import Request
from admit.planner import queue
from admit.planner.plan import plan
from admit.util.units import GIB
from support.plain import gpu, waiter

CARD = 80 * GIB
GPUS = [gpu(index) for index in range(4)]
USERS = st.sampled_from(["user1", "user2", "user3"])
REQUESTS = st.fixed_dictionaries(
    {
        "user": USERS,
        "n": st.sampled_from([1, 1, 1, 2, 3, 4, "1-3", "2-all", "all"]),
        "share": st.sampled_from([None, None, "10G", "30G", "60%"]),
        "priority": st.sampled_from(["low", "normal", "high"]),
        "order": st.sampled_from(["topology", "first", "memory", "random"]),
        "max_used": st.sampled_from([None, None, None, "50%"]),
        "time_limit": st.sampled_from([None, "1m", "1d"]),
    }
)
ALLOWED = st.just(GPUS) | st.lists(st.sampled_from(GPUS), min_size=1, unique=True)
PICK = st.integers(0, 50)
EVENTS = st.one_of(
    st.tuples(st.just("arrive"), REQUESTS, ALLOWED),
    st.tuples(st.just("arrive"), REQUESTS, ALLOWED),
    st.tuples(st.just("nest"), REQUESTS, PICK),
    st.tuples(st.sampled_from(["finish", "drain", "break_", "intrude"]), PICK),
    st.tuples(st.just("pass_time"), st.sampled_from([1, 400])),
)
QUOTAS = st.dictionaries(
    st.sampled_from(["max_gpus", "max_gpus:user1"]), st.sampled_from(["0.5", "1", "2", "none"])
)


def size_of(claim):
    return claim.request.share.bytes_of(CARD) if claim.request.share else CARD


class Host:
    """Carries out each plan, and checks it by its own arithmetic."""

    def __init__(self, rules=None):
        self.devices, self.rules = list(GPUS), rules or {}
        self.held, self.waiting, self.drained = [], [], set()
        self.now = 0.0

    def arrive(self, options, allowed, ancestors=()):
        self.now += 0.001
        self.waiting.append(waiter(allowed, since=self.now, ancestors=ancestors, **options))
        return self.waiting[-1]

    def nest(self, options, pick):
        if self.held:
            parent = self.held[pick % len(self.held)]
            allowed = [device for device in GPUS if device.uuid in parent.devices]
            self.arrive(options | {"user": parent.user}, allowed, (*parent.ancestors, parent.id))

    def finish(self, pick):
        if self.held:
            ended = self.held.pop(pick % len(self.held))
            self.waiting = [claim for claim in self.waiting if claim.parent != ended.id]

    def drain(self, pick):
        self.drained ^= {GPUS[pick % 4].uuid}

    def break_(self, pick):
        device = self.devices[pick % 4]
        self.devices[pick % 4] = replace(device, fault=None if device.fault else "lost")

    def intrude(self, pick):
        device = self.devices[pick % 4]
        self.devices[pick % 4] = replace(
            device, processes=() if device.processes else (Process(9),)
        )

    def pass_time(self, seconds):
        self.now += seconds

    def usage(self):
        usage = Counter()
        for claim in self.held:
            usage[claim.user] += 0 if claim.parent else len(claim.devices) * size_of(claim) / CARD
        return usage

    def decide(self, waiting):
        drains = [
            Claim("d" * 12, DRAIN, devices=("*",), request=Request(devices=(uuid,)))
            for uuid in self.drained
        ]
        policy = Policy(self.rules, self.usage())
        return plan(self.devices, [*self.held, *drains, *waiting], policy, self.now)

    def serve(self):
        decision = self.decide(self.waiting)
        assert decision.grants == self.decide(self.waiting[::-1]).grants
        assert decision.reasons.keys() == {claim.id for claim in self.waiting}
        self.check_shadows(decision)
        for claim in decision.queue:
            if uuids := decision.grants.get(claim.id):
                self.check_grant(claim, uuids)
                self.waiting.remove(claim)
                self.held.append(replace(claim, devices=uuids))
        for user, gpus in self.usage().items():
            limit = Policy(self.rules).max_gpus(user)
            assert limit is None or gpus <= limit + 1e-6

    @staticmethod
    def check_shadows(decision):
        """`shadows` is a second scheduler, and must agree with the plan under every rule."""
        for earlier, later in itertools.combinations(decision.queue, 2):
            if later.id in decision.grants and queue.shadows(earlier, later):
                assert earlier.id in decision.grants, "a winner sleeps behind a leader that waits"

    def check_grant(self, claim, uuids):
        request, by_uuid = claim.request, {device.uuid: device for device in self.devices}
        closed = {device.uuid for device in self.devices if device.fault}
        closed |= set() if claim.parent else self.drained
        assert len(set(uuids)) == len(uuids)
        assert set(uuids) <= set(claim.candidates) - closed
        if request.fewest:
            assert request.fewest <= len(uuids) <= (request.most or 4)
        elif not claim.parent:
            assert set(uuids) == set(claim.candidates) - closed
        for uuid in uuids:
            present = [other for other in self.held if uuid in other.devices]
            assert present or request.max_used or not by_uuid[uuid].processes
            self.check_neighbours(claim, present)

    @staticmethod
    def check_neighbours(claim, present):
        ids = {other.id for other in present}

        def line_of(member):
            """Its live ancestors, outermost first, and itself."""
            return [*(c for c in present if c.id in member.ancestors), member]

        mine = line_of(claim)
        for other in present:
            if other.id not in claim.ancestors:
                # Where two families part, both must be shares, or be inside shares that have ended.
                pair = next(p for p in zip(mine, line_of(other), strict=False) if p[0] is not p[1])
                assert all(c.request.share or set(c.ancestors) - ids for c in pair)
        siblings = [other for other in present if line_of(other)[:-1] == mine[:-1]]
        room = size_of(mine[-2]) if claim.parent else CARD
        if claim.request.share:
            assert sum(size_of(c) for c in (*siblings, claim) if c.request.share) <= room


@settings(max_examples=400)
@given(QUOTAS, st.lists(EVENTS, min_size=10, max_size=40), st.integers(1, 4))
def test_no_double_grant_all_or_nothing_and_no_rule_broken(rules, events, events_per_plan):
    host = Host(rules)
    for number, (event, *arguments) in enumerate(events):
        getattr(host, event)(*arguments)
        if number % events_per_plan == 0:
            host.serve()


@given(REQUESTS, st.lists(REQUESTS, min_size=1, max_size=4), st.integers(1, 3))
def test_nobody_starves_under_an_endless_stream(victim_options, stream, arrivals_per_minute):
    host = Host()
    minute_started = {}

    def pass_a_minute(minute):
        for number in range(arrivals_per_minute):
            host.arrive(stream[(minute + number) % len(stream)], GPUS)
        host.serve()
        for claim in list(host.held):
            if minute - minute_started.setdefault(claim.id, minute) >= 2:
                host.finish(host.held.index(claim))
        host.pass_time(60)

    for minute in range(2):
        pass_a_minute(minute)
    victim = host.arrive(victim_options, GPUS)
    # hold_after, then three minutes for the running jobs and for each that arrived earlier.
    for minute in range(2, 2 + 10 + 3 * len(host.waiting) + 1):
        pass_a_minute(minute)
        if victim not in host.waiting:
            return
    raise AssertionError("it starved")
