"""Holders that wait for each other."""

from dataclasses import replace

import pytest

from admit.model.policy import Policy
from admit.model.request import parse_request
from admit.planner.deadlock import deadlocked_with
from support.plain import gpu, holder, waiter

CARDS = [gpu(index) for index in range(3)]
HELD = [holder([card]) for card in CARDS]


def inside(lease, wants, **options):
    candidates = [CARDS[index] for index in wants]
    return waiter(candidates, **options).changed(blocks=(lease.id,), user=lease.user)


def found(last, *ahead, holders=HELD, **rules):
    return deadlocked_with(last, CARDS, [*holders, *ahead], Policy(rules))


def test_the_last_of_a_ring_gives_up_and_no_other():
    ring = [inside(HELD[0], [1]), inside(HELD[1], [2]), inside(HELD[2], [0])]
    assert found(ring[1], ring[0]) == []
    assert found(ring[2], *ring[:2]) == HELD


def test_one_that_only_waits_behind_a_deadlock_goes_on_waiting():
    assert found(inside(HELD[2], [0, 1]), inside(HELD[0], [1]), inside(HELD[1], [0])) == []


@pytest.mark.parametrize(("n", "is_stuck"), [(1, False), (2, True), ("all", True)])
def test_a_third_job_that_will_end_may_free_enough(n, is_stuck):
    assert bool(found(inside(HELD[1], [0, 2], n=n), inside(HELD[0], [1, 2], n=n))) == is_stuck


def test_a_request_that_does_not_wait_and_a_preemptible_lease_hold_nobody():
    assert found(inside(HELD[1], [0]), inside(HELD[0], [1], max_wait=0)) == []
    yielding = [replace(HELD[0], request=parse_request(preemptible=True)), HELD[1]]
    assert found(inside(HELD[1], [0]), inside(HELD[0], [1]), holders=yielding) == []


@pytest.mark.parametrize(("quota", "is_stuck"), [("2", True), ("3", False)])
def test_they_may_wait_for_each_others_quota(quota, is_stuck):
    holders = [replace(lease, weight=1.0) for lease in HELD[:2]]
    waiters = inside(HELD[1], [2]), inside(HELD[0], [2])
    assert bool(found(*waiters, holders=holders, max_gpus=quota)) == is_stuck
