"""The judge's edges: what it must excuse, and what it must not."""

from dataclasses import replace

import pytest

from faults.bookings import wrong_hours
from faults.history import Ask, Booking, Fault, History, Kill, Listing, Refusal, Unfit
from faults.judge import breaches
from support.ledger import Run

pytestmark = pytest.mark.soak  # it tests the tests' own tools


def story(*runs, **rest):
    """Each run is (tag, start, end), on one card. It asked at 0, for a share if its tag says so."""
    asks = {tag: Ask(tag, tag, "lab", "run", 0, share="share" in tag) for tag, _, _ in runs}
    started = [Run(1, tag, ["GPU-0"], 0, "", start, end) for tag, start, end in runs if start]
    return History(asks, started, **rest)


def refused(had_queued=False, site="lab", end=2):
    refusal = Refusal("a", 1, "No space left on device", had_queued)
    fault = Fault("full", site, -2, end, refuses="No space")
    return story(("a", None, None), refusals={"a": refusal}, faults=[fault])


@pytest.mark.parametrize(
    ("history", "verdict"),
    [
        (story(("a", 1, 2), ("b", 2, 3)), []),
        (story(("a", 1, 9), ("b", 2, 3), ("c", 4, 5)), ["overlap", "overlap"]),
        (story(("share a", 1, 9), ("share b", 2, 9)), []),
        (story(("share a", 1, 9), ("share b", 2, 9), ("share c", 3, 9)), ["overlap"]),
        (story(("share a", 1, 9), ("b", 2, 9)), ["overlap"]),
        (story(("a", 1, None)), ["lost job"]),
        (story(("a", 1, None), kills={"a": Kill(2, with_job=False)}), ["lost job"]),
        (story(("a", 1, None), ("b", 3, 4), kills={"a": Kill(2, with_job=True)}), []),
        (story(("a", 1, None), ("b", 2, 4), kills={"a": Kill(3, with_job=True)}), ["overlap"]),
        (story(("a", 1, 2), ("a", 3, 4)), ["ran twice"]),
        (story(("a", None, None)), ["never served"]),
        (story(("a", None, None), kills={"a": Kill(2, with_job=False)}), []),
        (story(("a", 1, 2), unfit=[Unfit(["GPU-0"], "lost", -1, 3)]), ["unfit device"]),
        (story(("a", 1, 2), unfit=[Unfit(["GPU-0"], "lost", 0.5, 3)]), []),
        (story(("a", 1, 2), printed_ids={"a": "id"}), []),
        (story(("a", 1, None), printed_ids={"a": "id"}), ["lost job"]),
        (story(("a", None, None), printed_ids={"a": "id"}), ["forgotten"]),
        (replace(refused(), printed_ids={"a": "id"}), ["forgotten"]),
        (refused(), []),
        (refused(had_queued=True), ["dropped from the queue"]),
        (refused(site="solo"), ["refused with no cause"]),
        (refused(end=-1), ["refused with no cause"]),
    ],
)
def test_verdicts(history, verdict):
    assert [breach.partition(":")[0] for breach in breaches(history)] == verdict


def booking(name="A", begins_at=10, until=20, confirmed_at=5, **rest):
    terms = {"user": "user1", "named": []} | rest
    return Booking(name, "lab", "lab0", ["GPU-0"], begins_at, until, confirmed_at, **terms)


def booked(*bookings, **rest):
    return History(bookings={one.id: one for one in bookings or [booking()]}, **rest)


def ran(start, end, *bookings, way="run", faults=(), **facts):
    """The job asked at 1, and its lease is L."""
    asks = {"a": Ask("a", "a", "lab", way, 1, **facts)}
    runs = [Run(1, "a", ["GPU-0"], 0, "L", start, end)]
    return booked(*bookings, asks=asks, runs=runs, faults=list(faults))


def listed(at, ids, *bookings, host="lab0"):
    return booked(*bookings, listings=[Listing(host, at, at + 0.5, ids)])


TWICE, INSIDE, LATE = ["booked twice"], ["started in a booking"], ["delayed a booking"]
EXTENDED, RELEASED = booking(extensions=[(15, 30)]), booking(releasing_at=12, released_at=13)


@pytest.mark.parametrize(
    ("history", "verdict"),
    [
        (booked(booking(), booking("B", 19, 30)), TWICE),
        (booked(booking(), booking("B", 20, 30)), []),
        (booked(booking(), booking("B", user=None)), TWICE),
        (booked(booking(user=None), booking("B", user=None)), []),
        (booked(RELEASED, booking("B", 15, 30, confirmed_at=11)), TWICE),
        (booked(RELEASED, booking("B", 15, 30, confirmed_at=12.5)), []),
        (booked(EXTENDED, booking("B", 25, 40)), TWICE),
        (booked(EXTENDED, booking("B", 25, 40, releasing_at=14)), []),
        (ran(11, 11.1), INSIDE),
        (ran(11, 12, within="A", way="booked"), []),
        (ran(20, 21), []),
        (ran(21, 22, EXTENDED), INSIDE),
        (ran(21, 22, booking(extensions=[(20.5, 30)])), []),
        (ran(14, 15, RELEASED), []),
        (ran(6, 7), LATE),
        (ran(4, 15), []),
        (ran(6, 15, booking(named=["L"])), []),
        (ran(6, 15, booking(named=None)), []),
        (ran(6, 15, booking(named=None, confirmed_at=0.5)), LATE),
        (ran(6, 11, way="bounded"), []),
        (ran(6, 13, way="bounded"), LATE),
        (ran(4, 13, way="bounded"), []),
        (ran(4, 13, way="bounded", preemptible=True), LATE),
        (
            ran(6, 13, way="bounded", faults=[Fault("holder_stopped", "lab", 9, 11, stopped="a")]),
            [],
        ),
        (
            ran(6, 15, way="bounded", faults=[Fault("holder_stopped", "lab", 9, 11, stopped="a")]),
            LATE,
        ),
        (
            ran(6, 13, way="bounded", faults=[Fault("holder_stopped", "lab", 9, 11, stopped="b")]),
            LATE,
        ),
        (ran(6, 13, way="bounded", faults=[Fault("redis_frozen", "lab", 9, 11)]), []),
        (ran(6, 13, way="bounded", faults=[Fault("redis_flushed", "lab", 9, 11)]), LATE),
        (ran(11, 12, faults=[Fault("redis_frozen", "lab", 0, 20)]), INSIDE),
        (listed(6, ["A"]), []),
        (listed(6, []), ["lost booking"]),
        (listed(6, [], host="lab1"), []),
        (listed(4.9, []), []),
        (listed(19.9, []), []),
        (listed(25, [], EXTENDED), ["lost booking"]),
        (listed(12.2, [], RELEASED), []),
        (listed(12.2, ["A"], RELEASED), []),
        (listed(14, ["A"], RELEASED), ["released booking is back"]),
    ],
)
def test_verdicts_on_bookings(history, verdict):
    assert [breach.partition(":")[0] for breach in breaches(history)] == verdict


@pytest.mark.parametrize(
    ("history", "seconds", "is_wrong"),
    [
        (booked(), [("A", 10)], False),
        (booked(), [], False),
        (booked(), [("A", 10), ("A", 10)], True),
        (booked(booking(asked_until=21)), [("A", 11)], False),
        (booked(booking(user=None)), [("A", 10)], True),
        (booked(booking(until=9999, released_at=13)), [("A", 10)], True),
        (ran(11, 13, within="A"), [("A", 10), ("L", 2)], True),
    ],
)
def test_verdicts_on_a_bookings_hours(history, seconds, is_wrong):
    leases = [{"id": name, "leased_gpu_hours": held / 3600} for name, held in seconds]
    assert bool(list(wrong_hours(history, leases, now=100))) == is_wrong
