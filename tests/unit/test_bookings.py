"""What starts before a booking, which cards a booking gets, and when one is refused."""

import math
from dataclasses import replace

import pytest

from admit.machine.owners import is_welcome
from admit.model.booking import ended, latest_of
from admit.model.claim import DRAIN, FOREVER, RESERVATION
from admit.model.policy import Policy
from admit.model.request import Request, parse_request
from admit.planner.booking import Outlook, Refused, most_gpus_at_once
from admit.planner.calendar import Booked, blockers, due_to_yield
from admit.planner.explanation import with_advice
from admit.planner.extension import delay_by
from admit.planner.holdings import Holdings
from admit.planner.plan import plan, start_by
from admit.util.units import parse_duration
from support.plain import booking, gpu, holder, running, waiter

HOUR, NOW = 3600, 10_000
TWO = [gpu(0), gpu(1)]
BOTH = booking(TWO, NOW + HOUR, NOW + 3 * HOUR)
FIRST = booking(TWO[:1], NOW + HOUR, NOW + 3 * HOUR)


def decide(*claims, booked=(BOTH,), now=NOW):
    return plan(TWO, claims, Policy(), now, booked)


def drain(**fields):
    return holder([], "root", kind=DRAIN).changed(**{"devices": ("*",), "until": FOREVER} | fields)


@pytest.mark.parametrize(
    ("options", "starts"),
    [
        ({}, False),
        ({"time_limit": "59m30s"}, True),
        ({"time_limit": "59m31s"}, False),
        ({"time_limit": "1h", "kill_after": 0}, True),
        ({"preemptible": True}, True),
        ({"preemptible": True, "kill_after": "1h"}, False),
        ({"share": "1G"}, False),
    ],
)
@pytest.mark.parametrize("booked", [BOTH, drain(since=NOW + HOUR, begins_at=NOW + HOUR)])
def test_booked_cards_go_only_to_work_that_will_be_gone(options, starts, booked):
    claim = waiter(TWO, since=NOW, **options)
    assert (claim.id in decide(claim, booked=[booked]).grants) == starts


@pytest.mark.parametrize(("length", "starts"), [("1h", True), ("61m", False)])
def test_a_reservation_must_be_over_by_then(length, starts):
    claim = waiter(TWO, time_limit=length).changed(kind=RESERVATION)
    assert (claim.id in decide(claim).grants) == starts


def test_a_short_job_takes_the_booked_card_and_leaves_the_other_to_a_long_one():
    short, long = waiter(TWO, since=1, time_limit="10m"), waiter(TWO, since=2)
    grants = decide(short, long, booked=[booking(TWO[1:], NOW + HOUR, NOW + 2 * HOUR)]).grants
    assert grants == {short.id: (TWO[1].uuid,), long.id: (TWO[0].uuid,)}


@pytest.mark.parametrize("ahead", [45, 500, HOUR, 20 * HOUR, 50 * HOUR])
def test_a_waiter_that_is_held_back_is_told_a_limit_that_starts_and_is_nearly_the_longest(ahead):
    booked, claim = [booking(TWO, NOW + ahead, NOW + ahead + HOUR)], waiter(TWO, since=NOW)
    found = decide(claim, booked=booked)
    assert found.reasons[claim.id] == "GPU 0,1 booked by user2"
    assert start_by(claim, TWO, [], NOW, booked) == NOW + ahead + HOUR
    limit = with_advice("", claim, found.gone_by[claim.id], NOW).split()[3]
    again = waiter(TWO, since=NOW, time_limit=limit)
    assert again.id in decide(again, booked=booked, now=NOW + 1).grants
    assert parse_duration(limit) >= 0.75 * (ahead - 30)


def test_no_limit_is_advised_where_that_would_not_help():
    claim = waiter(TWO, n=2)
    assert not decide(claim, running(0)).gone_by


def test_start_by_is_in_the_first_gap_that_is_long_enough():
    booked = [booking(TWO, NOW + h * HOUR, NOW + (h + 1) * HOUR) for h in (1, 3, 7)]
    for limit, hours in ("2h", 4), ("5h", 8), ("30m", None):
        expected = NOW + hours * HOUR if hours else 0
        assert start_by(waiter(TWO, time_limit=limit), TWO, [], NOW, booked) == expected


def test_an_overdue_waiter_keeps_the_other_cards_for_when_the_booking_ends():
    large = waiter(TWO, n=2)
    later = [waiter(TWO, "user3", NOW, time_limit=limit) for limit in (None, "30m", "2h")]
    found = decide(large, *later, booked=[FIRST])
    assert found.grants == {later[1].id: (TWO[0].uuid,), later[2].id: (TWO[1].uuid,)}


def test_nothing_is_preempted_for_a_job_that_would_then_be_too_late():
    fillers = [running(index, preemptible=True, kill_after="10m") for index in (0, 1)]
    assert not decide(waiter(TWO, time_limit="55m"), *fillers).victims
    assert decide(waiter(TWO, time_limit="45m"), *fillers).victims


@pytest.mark.parametrize(
    ("options", "seconds_before", "is_told"),
    [({}, 32, False), ({}, 30.5, True), ({"time_limit": "1m", "at": NOW + HOUR - 91}, 5, False)],
)
def test_a_preemptible_job_is_told_in_time(options, seconds_before, is_told):
    job, now = running(0, preemptible=True, **options), BOTH.begins_at - seconds_before
    assert bool(due_to_yield(job, TWO[:1], [job], [BOTH], now)) == is_told
    assert not due_to_yield(job, TWO[1:], [job], [FIRST], now)


def test_a_job_in_a_booking_waits_for_it_and_then_only_for_who_is_still_there():
    inside = waiter(TWO, "user2", ancestors=(BOTH.id,))
    assert not decide(inside).grants
    assert start_by(inside, TWO, [], NOW, [BOTH]) == BOTH.begins_at
    found = decide(inside, BOTH, running(0), booked=(), now=BOTH.begins_at)
    assert found.grants == {inside.id: (TWO[1].uuid,)}


def test_a_job_that_a_booking_has_begun_on_top_of_can_still_start_its_own_steps():
    blocker = running(0)
    step = waiter(TWO[:1], "user3", ancestors=(blocker.id,))
    assert step.id in decide(step, BOTH, blocker, booked=(), now=BOTH.begins_at).grants


def test_a_drain_holds_for_a_booking_that_begins_after_it():
    inside = waiter(TWO, "user2", ancestors=(BOTH.id,))
    for since, starts in (NOW, False), (BOTH.begins_at + 1, True):
        found = decide(inside, BOTH, drain(since=since), booked=(), now=BOTH.begins_at + 2)
        assert bool(found.grants) == starts


@pytest.mark.parametrize(
    ("user", "limit", "ahead", "limits"),
    [
        ("user1", None, HOUR, (HOUR - 30, 30)),
        ("user1", "2h", HOUR, (HOUR - 30, 30)),
        ("user1", None, 20, (10, 10)),
        ("user1", "10m", HOUR, None),
        ("user2", None, HOUR, None),
    ],
)
def test_a_job_in_a_reservation_ends_before_another_users_booking(user, limit, ahead, limits):
    reserved = holder(TWO, user, kind=RESERVATION, until=NOW + 15)
    inside = waiter(TWO, user, ancestors=(reserved.id,), time_limit=limit)
    booked = [booking(TWO, NOW + ahead, NOW + 2 * HOUR)]
    uuids = decide(inside, reserved, booked=booked).grants[inside.id]
    cut = Booked(booked, Holdings(TWO, [reserved])).cut_short(inside, uuids, NOW)
    assert (cut and (cut.time_limit, cut.kill_after)) == limits


def test_a_limit_is_not_extended_into_a_booking():
    job = running(0, at=NOW, time_limit="30m")
    assert not delay_by(job, 3500, TWO, [job], Policy(), NOW, [BOTH])
    assert delay_by(job, 3600, TWO, [job], Policy(), NOW, [BOTH]) == (BOTH, 1770)


def wish(count, hours=1, lasts=1):
    times = NOW + hours * HOUR, NOW + (hours + lasts) * HOUR
    return booking([], *times, request=Request(count, count))


def outlook(*holders, waiters=(), booked=()):
    return Outlook(TWO, holders, waiters, booked, Policy(), NOW)


@pytest.mark.parametrize("index", [0, 1])
def test_a_booking_prefers_cards_whose_holders_will_be_gone(index):
    staying = running(index)
    for other in running(1 - index, at=NOW, time_limit="30m"), running(1 - index, preemptible=True):
        host = outlook(staying, other)
        assert host.choose(wish(1), TWO, False).devices == other.devices
        assert blockers(host.choose(wish(2), TWO, False), TWO, host.holders, NOW) == [staying]


def test_an_overlap_is_refused_with_the_first_time_that_would_do():
    host = outlook(booked=[FIRST, booking(TWO[1:], NOW + 3.5 * HOUR, NOW + 5 * HOUR)])
    assert host.choose(wish(2), TWO, True) == Refused(overlap=FIRST)
    assert host.first_time(wish(2), TWO, True) == NOW + 5 * HOUR
    assert host.first_time(wish(2, lasts=0.5), TWO, True) == NOW + 3 * HOUR
    assert host.choose(wish(1), TWO, True).devices == (TWO[1].uuid,)
    assert len(host.choose(wish(2, 0.5, 0.5), TWO, True).devices) == 2, "they may touch"


def test_a_present_reservation_is_an_overlap_and_a_drained_card_is_not_booked():
    reserved = holder(TWO[:1], kind=RESERVATION, until=NOW + 2 * HOUR)
    assert outlook(reserved).choose(wish(2), TWO, True) == Refused(overlap=reserved)
    drained = drain(request=Request(devices=("0",)))
    assert outlook(drained).choose(wish(2), TWO, True) == Refused()


@pytest.mark.parametrize(
    ("holders_limit", "asked", "count", "is_refused"),
    [
        ("30m", {"n": 2}, 1, True),
        ("30m", {"n": 2, "time_limit": "20m"}, 2, False),
        ("30m", {"n": 2, "time_limit": "40m"}, 2, True),
        ("3h", {"n": 2}, 2, False),
        (None, {"n": 2}, 1, True),
        (None, {"n": 1}, 1, False),
        (None, {"n": 1}, 2, True),
        (None, {"n": 2, "since": NOW - 599}, 2, False),
        (None, {"n": 2, "preemptible": True}, 2, False),
    ],
)
def test_only_an_admin_may_delay_an_overdue_request(holders_limit, asked, count, is_refused):
    holders = [running(index, at=NOW, time_limit=holders_limit) for index in (0, 1)]
    host = outlook(*holders, waiters=[overdue := waiter(TWO, **asked)])
    assert (host.choose(wish(count), TWO, False) == Refused(delayed=overdue)) == is_refused
    assert not isinstance(host.choose(wish(count), TWO, True), Refused)


def test_a_booking_takes_the_card_that_the_overdue_request_does_not_wait_for():
    holders = running(0, at=NOW, time_limit="10m"), running(1, at=NOW, time_limit="20m")
    host = outlook(*holders, waiters=[waiter(TWO)])
    assert host.choose(wish(1), TWO, False).devices == (TWO[1].uuid,)


def test_the_quota_counts_the_bookings_that_hold_at_one_time():
    others = [booking(TWO, 0, 10), booking(TWO, 10, 20), booking(TWO[:1], 15, 30)]
    others += booking(TWO, 0, 30, "user3"), booking(TWO, 0, 30, at_home=True)
    for times, gpus in ((0, 15), 3), ((0, 16), 4), ((30, 40), 1):
        assert most_gpus_at_once(booking(TWO[:1], *times), others) == gpus


def test_an_ending_is_the_latest_version_in_any_order():
    longer, last = replace(BOTH, until=math.pow(10, 9)), ended(BOTH, "released", NOW)
    assert latest_of([longer, BOTH]) == latest_of([BOTH, longer]) == [longer]
    assert latest_of([last, longer]) == latest_of([longer, last]) == [last]
    assert not last.is_started


@pytest.mark.parametrize(
    ("user", "guests", "fields", "is_served"),
    [
        ("user1", "none", {}, True),
        ("root", "none", {}, True),
        ("user2", "", {}, False),
        ("user2", "", {"request": parse_request(preemptible=True)}, True),
        ("user2", "none", {"request": parse_request(preemptible=True)}, False),
        ("user2", "none", {"ancestors": ("a" * 12,)}, True),
        ("user2", "", {"ancestors": ("a" * 12,), "kind": RESERVATION}, False),
    ],
)
def test_whom_a_host_with_owners_serves(user, guests, fields, is_served):
    policy = Policy({"owners@node2": "user1,@root", "guests@node2": guests})
    claim = waiter(TWO, user).changed(**fields)
    assert is_welcome(claim, policy.on("Node2.lab")) == is_served
    assert is_welcome(claim, policy.on("node20"))


def test_another_pool_can_neither_lift_nor_add_owners():
    own = Policy({"owners@node2": "user2", "guests@node2": "preemptible"})
    hosts = Policy({"owners@node2": "user1", "guests@node2": "none"}, host="node2")
    assert (own.under(hosts).owners, own.under(hosts).guests) == (["user1"], "none")
    assert not own.under(Policy({"max_gpus": "1"}, host="node2")).owners
