"""`shadows` must agree with `plan`, or a waiter would sleep through its turn.

A new request option gets values in OPTIONS. A new rule of the planner gets whatever brings it into
play in `situations`.
"""

import inspect
import itertools

import pytest

import admit
from admit.model.claim import BY_QUOTA, RESERVATION
from admit.model.device import Process
from admit.model.policy import HOLD_AFTER, Policy
from admit.model.request import parse_request
from admit.planner import queue
from admit.planner.plan import plan
from admit.planner.selection import eligible
from admit.planner.shadows import front, shadows
from admit.util.units import GIB
from support.plain import booking, gpu, holder, waiter

OPTIONS = {
    "n": [2, "1-2", "all", "1-all"],
    "devices": ["0", "1", "1,0"],
    "exclude": ["0"],
    "model": ["A100"],
    "min_mem": ["40G"],
    "mig": [],
    "share": ["10G", "40G", "10%", "60%"],
    "max_used": ["0", "50%"],
    "max_util": ["10%"],
    "order": ["first", "memory", "random"],
    "max_wait": ["1m"],
    "fallback": ["cpu"],
    "priority": ["low", "high"],
    "name": ["other"],
    "project": ["vision"],
    "ids": ["uuid"],
    "time_limit": ["1m", "1d"],
    "idle_timeout": ["1m"],
    "kill_after": ["1s", "1d"],
    "preemptible": [True],
    "no_nest": [True],
}
USES = {
    "free": {},
    "intruded": {"processes": (Process(9, 2 * GIB),), "memory_used": 2 * GIB},
    "warm": {"utilization": 0.3},
}
HOLDERS = {
    "held": {},
    "limited": {"time_limit": "1h"},
    "shared": {"share": "50G"},
    "preemptible": {"preemptible": True},
    "preemptibly shared": {"share": "50G", "preemptible": True},
}
KINDS = [
    ({}, {}),
    ({"time_limit": "1m"}, {}),
    ({"time_limit": "1m"}, {"kind": RESERVATION}),
    ({"max_wait": 0}, {}),
    ({"max_wait": 0, "time_limit": "1m"}, {}),
    ({"preemptible": True}, {}),
    ({"preemptible": True, "kill_after": "1d"}, {}),
    ({"preemptible": True, "time_limit": "1m", "kill_after": "20m"}, {}),
    ({}, {"is_offered": True}),
]
"""Options and fields that decide together whether a waiter may backfill or preempt."""
TWO = [gpu(0), gpu(1)]
NOW = 2 * HOLD_AFTER
QUOTAS = Policy(), Policy({"max_gpus:user1": "0.5"})


def situations(pairs_of_uses):
    """Two cards in these uses, with and without a quota, and an overdue request for both."""
    for uses in pairs_of_uses:
        devices = [gpu(index, **USES.get(use, {})) for index, use in enumerate(uses)]
        held = [
            holder([device], "user4", request=parse_request(**HOLDERS[use]))
            for device, use in zip(devices, uses, strict=True)
            if use in HOLDERS
        ]
        keeper = waiter(devices, "user3", n=2, priority="high")
        for policy in QUOTAS:
            yield devices, held, policy
            if "free" in uses and held:  # else nothing is left to keep from the others
                yield devices, [*held, keeper], policy


def count_leaders_served(pair, cases, booked=()):
    """Check that where one waiter dozes behind the other, it could neither start nor preempt."""
    earlier, later = queue.in_order(pair, Policy(), NOW)
    if not shadows(earlier, later):
        return 0
    served = 0
    for devices, others, policy in cases:
        found = plan(devices, [*others, *pair], policy, NOW, booked)
        active = {*found.grants, *found.victims}
        held_back = found.held_back.get(earlier.id)
        if shadows(earlier.changed(held_back=held_back), later) and found.queue[-1] is later:
            assert earlier.id in active or later.id not in active, (pair, devices, others)
            served += earlier.id in active
    return served


def test_every_request_option_is_tried():
    assert {*OPTIONS, "set_env", "quiet"} == set(inspect.signature(admit.acquire).parameters)


@pytest.mark.parametrize("option", [option for option, values in OPTIONS.items() if values])
def test_no_waiter_could_start_while_one_that_shadows_it_cannot(option):
    def arrive(value, user, since):
        candidates = eligible(parse_request(**{option: value}), TWO, "node1")
        return waiter(candidates, user, since, **{option: value})

    every_use = [*USES, *HOLDERS]
    uses = {(use, other) for use in every_use for other in (use, "free", "held")}
    cases, served = list(situations(sorted(uses | {pair[::-1] for pair in uses}))), 0
    for first, second in itertools.product([None, *OPTIONS[option]], repeat=2):
        for user in "user1", "user2":
            pair = arrive(first, "user1", NOW - 2), arrive(second, user, NOW - 1)
            # One user's waiters differ from two users' only under a quota.
            tried = [case for case in cases if case[2].values or user == "user2"]
            served += count_leaders_served(pair, tried if first != second else tried[::7])
    assert served


@pytest.mark.parametrize("user", ["user1", "user2"])
def test_no_waiter_could_backfill_or_preempt_while_one_that_shadows_it_cannot(user):
    cases = list(
        situations(itertools.product(["held", "limited", "preemptible"], ["free", "held"]))
    )
    served = 0
    for (options, fields), (later_options, later_fields) in itertools.product(KINDS, repeat=2):
        earlier = waiter(TWO, "user1", NOW - 2, **options).changed(**fields)
        later = waiter(TWO, user, NOW - 1, **later_options).changed(**later_fields)
        served += count_leaders_served((earlier, later), cases)
    assert served


@pytest.mark.parametrize("begins_in", [20, 70, 2000])
def test_no_waiter_could_start_before_a_booking_while_one_that_shadows_it_cannot(begins_in):
    uses = itertools.product(["free", "preemptible"], ["free", "held"])
    cases, served = [case for case in situations(uses) if not case[2].values], 0
    kinds = [*KINDS, ({"time_limit": "1h"}, {}), ({"time_limit": "1h"}, {"kind": RESERVATION})]
    booked = [booking(TWO, NOW + begins_in, NOW + 9000)]
    for (options, fields), (later_options, later_fields) in itertools.product(kinds, repeat=2):
        earlier = waiter(TWO, "user1", NOW - 2, **options).changed(**fields)
        later = waiter(TWO, "user2", NOW - 1, **later_options).changed(**later_fields)
        served += count_leaders_served((earlier, later), cases, booked)
    assert served or begins_in < 30


def test_the_front_is_whoever_no_responsive_waiter_shadows():
    stopped, large, small, like_it = (waiter(TWO, n=n) for n in (1, 2, 1, 1))
    waiters = [stopped, large, small, like_it]
    assert front(waiters, lambda claim: None if claim is stopped else claim) == [large, small]


def test_a_waiter_over_its_quota_leads_only_its_own_user():
    over = waiter(TWO).changed(held_back=BY_QUOTA)
    assert shadows(over, waiter(TWO))
    assert not shadows(over, waiter(TWO, "user2"))
    assert not shadows(over, waiter(TWO, preemptible=True))


def test_a_waiter_that_has_named_its_victims_leads_nobody():
    assert not shadows(waiter(TWO).changed(victims=("a" * 12,)), waiter(TWO))
