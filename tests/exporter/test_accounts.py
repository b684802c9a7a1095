"""The arithmetic of GPU-seconds and idleness, on a made-up clock."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from admit.model.claim import ENDINGS
from admit.model.readings import Activity
from admit_exporter.accounting.accounts import Accounts
from admit_exporter.accounting.activity import Span, extended, spans_of
from admit_exporter.options import Options
from support.plain import gpu, holder, instance

OPTIONS = Options(interval=10, idle_after=600, critical_xids=frozenset(), dcgm_names=False)
CARD = gpu(0)


def seconds(accounts, now):
    totals = accounts.totals(now)
    return [table["user1"] for table in (totals.leased, totals.active, totals.unmeasured)]


def watch(claim, *spans):
    accounts = Accounts(OPTIONS, started_at=100)
    accounts.begin(claim)
    for span in spans:
        accounts.count({CARD.uuid: [span]}, span.end)
    return accounts


def test_a_glimpse_after_a_lease_has_ended_says_nothing_about_it():
    for glimpsed, unmeasured in ((True, 3), (False, 0)):
        accounts = Accounts(OPTIONS, started_at=100)
        accounts.end(holder([CARD], started_at=102, ended="finished", ended_at=105))
        accounts.count({CARD.uuid: [Span(100, 110, False, glimpsed)]}, 110)
        assert seconds(accounts, 110) == [3, 0, unmeasured]


@pytest.mark.parametrize(
    ("middle", "expected"),
    [
        ([Span(400, 430, False)], (100, 600)),
        ([], (100, 600)),
        ([Span(400, 430, True)], (430, 270)),
        ([Span(400, 430, None)], (430, 270)),
    ],
    ids=["quiet", "a short blind spot", "work", "in use and unmeasurable"],
)
def test_what_starts_the_idle_count_again(middle, expected):
    claim = holder([CARD], started_at=100)
    accounts = watch(claim, Span(100, 400, False), *middle, Span(430, 700, False))
    assert accounts.idleness(claim.id, CARD.uuid, 700) == expected


def test_a_long_blind_spot_is_not_idleness():
    claim = holder([CARD], started_at=100)
    accounts = watch(claim, Span(100, 110, False))
    accounts.count({}, 5000)
    assert accounts.idleness(claim.id, CARD.uuid, 5000) is None
    accounts.count({CARD.uuid: [Span(5000, 5010, False)]}, 5010)
    assert accounts.idleness(claim.id, CARD.uuid, 5010) == (5000, 10)
    assert accounts.measured()[claim.id].measured_gpu_seconds == 20


@pytest.mark.parametrize(("stopped_at", "last_active"), [(90, 5), (10, 100)])
def test_idleness_is_inherited_only_from_a_recent_exporter(stopped_at, last_active):
    claim = holder([CARD], started_at=1)
    accounts = watch(claim, Span(100, 110, False))
    accounts.inherit(claim.id, Activity(4, 9, 5, (5,), stopped_at))
    assert accounts.measured()[claim.id] == Activity(4, 19, last_active, (last_active,), 110)
    assert seconds(accounts, 110) == [10, 0, 0]


def test_endings_that_stay_at_zero_go_an_hour_after_the_lease():
    claim = holder([CARD], started_at=102)
    accounts = watch(claim, Span(100, 9000, True))
    assert len(accounts.totals(9000).endings) == len(ENDINGS)
    accounts.end(replace(claim, ended="failed", ended_at=9005))
    accounts.count({}, 9010)
    assert len(accounts.totals(9010 + 3500).endings) == len(ENDINGS)
    assert dict(accounts.totals(9010 + 3700).endings) == {(CARD.uuid, "user1", "failed"): 1}


def test_a_user_who_has_left_is_forgotten():
    accounts = Accounts(OPTIONS, started_at=100)
    accounts.end(holder([CARD], started_at=102, ended="died", ended_at=105))
    accounts.count({}, 110)
    assert accounts.totals(3600).lost_at
    totals = accounts.totals(2 * 86400)
    assert totals.leased == totals.endings == totals.lost_at == {}


@given(
    start=st.integers(100, 200),
    length=st.integers(0, 100),
    weight=st.sampled_from([1 / 7, 1.0]),
    steps=st.lists(st.tuples(st.integers(1, 20), st.sampled_from([True, False, None, "unread"]))),
)
def test_every_leased_second_is_counted_once_and_in_its_right_place(start, length, weight, steps):
    claim = holder([CARD], started_at=start, weight=weight)
    ended = replace(claim, ended="finished", ended_at=start + length)
    accounts, history, now, truth = Accounts(OPTIONS, started_at=100), (), 100, []
    for duration, working in [*steps, (200, "unread")]:
        truth += [
            working for second in range(now, now + duration) if start <= second < start + length
        ]
        if working != "unread":
            history = extended(history, [Span(now, now + duration, working)], now - 60)
        now += duration
        if now >= start:  # told again and again, as by the folder and by Redis
            accounts.end(ended) if now >= ended.ended_at else accounts.begin(claim)
        accounts.count({CARD.uuid: history}, now)
    expected = [length, truth.count(True), truth.count(None) + truth.count("unread")]
    assert seconds(accounts, now) == pytest.approx([weight * count for count in expected])
    assert accounts.totals(now).endings.total() == accounts.totals(now).waits.total() == 1


@pytest.mark.parametrize(
    ("device", "values", "samples", "expected"),
    [
        (
            CARD,
            {},
            [(8.0, True), (9.0, False), (9.5, True)],
            [(7, 8, True), (8, 9, False), (9, 10, True)],
        ),
        (CARD, {"activity_ratio:engine": 0.002}, [(-5.0, False)], [(0, 10, True)]),
        (CARD, {"decoder_utilization_ratio": 0.4}, [(9.5, False)], [(0, 10, True)]),
        (instance(0, 0), {}, [], [(0, 10, False)]),
        (instance(0, 0, memory_used=2**28), {}, [], [(0, 10, None)]),
        (instance(0, 0, processes=None), {}, [], [(0, 10, None)]),
    ],
    ids=["a short buffer", "old samples", "a codec", "empty", "a hidden process", "no list"],
)
def test_work_is_told_by_the_best_evidence(device, values, samples, expected):
    assert [span[:3] for span in spans_of(device, values, samples, 0, 10)] == expected
