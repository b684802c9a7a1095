"""What the runner does with a job, for each kind of fact."""

from dataclasses import replace

import pytest

from admit.admission.request_context import Avoidance
from admit.batch.runner.attempts import state_after
from admit.batch.runner.verdicts import (
    Close,
    Facts,
    Hold,
    Leave,
    Queue,
    Retire,
    StartWithoutGpu,
    TakeForLost,
    Watch,
    after_failed_wait,
    decide,
)
from admit.errors import ConfigError, DriverError, Impossible
from admit.model.job import Attempt, Dependency, Failure, JobRecord, Listing, Offer, SweepPart
from admit.model.outcome import Outcome
from admit.model.request import Request
from admit.model.timings import GRACE_SECONDS

NOW, DAY = 1000.0, 86400
JOB = JobRecord("a" * 12, "user1", 100.0, ("true",), "/", 0o22, Request(), "here")
OFFERED = {"offers": (Offer("here", "", ""), Offer("there", "", ""))}
AFTER = {"after": (Dependency("x", ()), Dependency("y", ()))}
AFTER_ANY = {"after": (Dependency("x", (), must_succeed=False),)}
RUNS = Attempt(1, "running", "here", claim="c", started_at=200.0)
UNKNOWN = "its host restarted or its supervisor was killed, so how it ended is not known"


def listed(attempt=None, is_sure=True, **news):
    return {"listing": Listing(JOB.summary(attempt), is_sure, **news)}


def asks(**request):
    return {"request": Request(**request)}


def lost(state, attempt=RUNS, reason=UNKNOWN):
    return TakeForLost(replace(attempt, state=state, ended_at=NOW, ending="died", reason=reason))


SECOND = replace(RUNS, number=2)
RESUMED = replace(RUNS, number=2, preemptions=1)
THERE = replace(RUNS, host="there", hosts=("here", "there"))
OPEN = replace(THERE, state="queued", ending="preempted")
FAILED_ON_0 = replace(
    RUNS, state="queued", ending="failed", failures=(Failure("here", ("0",), True),)
)
EARLY = "its supervisor was killed before it began"
VERDICTS = {
    "ready": ({}, {}, Queue(100)),
    "it needs no GPU": ({"needs_gpu": False}, {}, StartWithoutGpu()),
    "cancelled": ({"begin_at": 2000}, {"is_cancelled": True}, Close("cancelled")),
    "an outage holds no job of one host": ({}, {"redis_is_down": True}, Queue(100)),
    "its place is by this host's clock": ({"queued_at": 150}, {}, Queue(150)),
    "before --begin": ({"begin_at": 2000}, {}, Hold(review_at=2000)),
    "after --begin": ({"begin_at": 900}, {}, Queue(900)),
    "a retry queues anew": (
        {},
        {"attempt": Attempt(1, "queued", "here", started_at=200), "queued_again_at": 300},
        Queue(300),
    ),
    # Chains
    "no dependency has ended": (AFTER, {}, Hold(("x", "y"))),
    "one has": (AFTER, {"dependencies": {"x": ("done", 400)}}, Hold(("y",))),
    "both have": (AFTER, {"dependencies": {"x": ("done", 400), "y": ("done", 300)}}, Queue(400)),
    "one failed": (AFTER, {"dependencies": {"y": ("failed", 1)}}, Close("skipped", "y failed")),
    "one was lost": (AFTER, {"dependencies": {"x": ("lost", 1)}}, Close("skipped", "x was lost")),
    "--after-any": (AFTER_ANY, {"dependencies": {"x": ("failed", 400)}}, Queue(400)),
    "a chain and --begin": (AFTER_ANY | {"begin_at": 2000}, {}, Hold(("x",), 2000)),
    # --max-wait
    "within it": (asks(max_wait=1000), {"is_held_up": True}, Queue(100, 1100)),
    "even 0 gets a moment": (
        asks(max_wait=0),
        {"now": 100, "is_held_up": True},
        Queue(100, 100 + GRACE_SECONDS),
    ),
    "past it, but not yet tried": (asks(max_wait=60), {}, Queue(100, NOW + 1)),
    "past it": (
        asks(max_wait=60),
        {"is_held_up": True},
        Close("failed", "can't get 1 GPU within 1m", 75),
    ),
    "with --fallback": (asks(max_wait=0, fallback="cpu"), {"is_held_up": True}, StartWithoutGpu()),
    # Offered to several hosts
    "on offer": (OFFERED, listed(), Queue(100)),
    "not listed": (OFFERED, {}, Hold()),
    "in an outage": (OFFERED, listed() | {"redis_is_down": True}, Hold()),
    "Redis may have forgotten its start": (OFFERED, listed(is_sure=False), Hold()),
    "taken here": (OFFERED, listed(taken_by="here"), Queue(100)),
    "a take alone may be lost": (OFFERED, listed(taken_by="there"), Hold()),
    "its taker must close it": (OFFERED, listed(taken_by="there") | {"is_cancelled": True}, Hold()),
    "cancelled while in doubt": (
        OFFERED,
        listed(is_sure=False, cancelled_by="user1") | {"is_cancelled": True},
        Close("cancelled"),
    ),
    "too old": (
        OFFERED,
        listed() | {"now": 91 * DAY},
        Close("lost", "too old to be sure that no other host ran it"),
    ),
    "old, on one host": ({}, {"now": 91 * DAY}, Queue(100)),
    "started elsewhere": (OFFERED, listed(replace(RUNS, host="there")), Leave()),
    "and on a shared disk": (OFFERED, {"attempt": replace(RUNS, host="there")}, Leave()),
    "this disk outweighs Redis": (
        OFFERED,
        listed(replace(RUNS, host="there")) | {"attempt": RUNS, "is_supervised": True},
        Watch(),
    ),
    "its retry is this host's": (
        OFFERED,
        {"attempt": replace(RUNS, state="queued"), "queued_again_at": 300, "redis_is_down": True},
        Queue(300),
    ),
    # Started
    "running": ({}, {"attempt": RUNS, "is_supervised": True}, Watch()),
    "to be ended": ({}, {"attempt": RUNS, "is_supervised": True, "is_cancelled": True}, Watch("c")),
    "unsupervised": ({}, {"attempt": RUNS}, lost("lost")),
    "with a retry left": ({"retries": 1}, {"attempt": RUNS}, lost("queued")),
    "with none left": ({"retries": 1}, {"attempt": SECOND}, lost("lost", SECOND)),
    "a preemption spends none": ({"retries": 1}, {"attempt": RESUMED}, lost("queued", RESUMED)),
    "unsupervised and cancelled": (
        {"retries": 1},
        {"attempt": RUNS, "is_cancelled": True},
        lost("cancelled", reason=None),
    ),
    "it never began": (
        {},
        {"attempt": replace(RUNS, is_starting=True)},
        TakeForLost(
            replace(
                RUNS, state="queued", started_at=None, ended_at=NOW, ending="released", reason=EARLY
            )
        ),
    ),
    "a power cut may hide that it did": (
        {},
        {"attempt": replace(RUNS, is_starting=True), "has_rebooted": True},
        lost("lost"),
    ),
    # Moving between hosts
    "struck off": (
        OFFERED,
        {"listing": Listing(replace(JOB.summary(None), hosts=("there",)), True)},
        Leave(),
    ),
    "it may come back for a retry": (OFFERED | {"retries": 1}, listed(THERE), Hold()),
    "or if it can't be started": (OFFERED, listed(replace(THERE, is_starting=True)), Hold()),
    "with no retry it won't": (OFFERED, listed(THERE), Leave()),
    "nor if its checkpoints are there": (
        OFFERED | {"retries": 1},
        listed(replace(THERE, hosts=())),
        Leave(),
    ),
    "given back": (OFFERED, listed(OPEN) | {"queued_again_at": 300}, Queue(300)),
    "and taken by a third": (OFFERED, listed(OPEN, taken_by="third"), Hold()),
    "this host could not start it": (OFFERED, listed(replace(OPEN, declined_by=("here",))), Hold()),
    "Redis has yet to hear that this host gave it back": (
        OFFERED,
        listed(replace(THERE, host="here"), taken_by="here")
        | {"attempt": replace(OPEN, host="here")},
        Hold(),
    ),
    "a retry keeps off its card": (
        {},
        {"attempt": FAILED_ON_0, "queued_again_at": NOW - 1},
        Queue(NOW - 1, NOW + 14, Avoidance(("0",), ("0",))),
    ),
    "but not for ever": (
        {},
        {"attempt": FAILED_ON_0, "queued_again_at": 300},
        Queue(300, None, Avoidance(("0",))),
    ),
    "over": ({}, {"attempt": replace(RUNS, state="done"), "is_cancelled": True}, Retire()),
}


@pytest.mark.parametrize(("job", "facts", "verdict"), VERDICTS.values(), ids=list(VERDICTS))
def test_the_verdict(job, facts, verdict):
    assert decide(Facts(replace(JOB, **job), "here", **{"now": NOW} | facts)) == verdict


@pytest.mark.parametrize(
    ("fallback", "error", "is_contested", "seconds", "verdict"),
    [
        (None, Impossible("no such card"), False, 1, None),
        (None, Impossible("no such card"), False, 6, Close("failed", "no such card", 125)),
        (None, Impossible("no such card"), True, 6, None),
        (None, DriverError("it hangs"), False, 600, None),
        ("cpu", DriverError("it hangs"), False, 0, StartWithoutGpu()),
        ("cpu", Impossible("no such card"), True, 0, StartWithoutGpu()),
        ("cpu", ConfigError("the folder is full"), False, 600, None),
    ],
)
def test_after_a_failed_wait(fallback, error, is_contested, seconds, verdict):
    job = replace(JOB, **asks(fallback=fallback))
    assert after_failed_wait(job, error, is_contested, seconds) == verdict


PART = {"sweep": SweepPart(Request(), "true"), "retries": 9}


@pytest.mark.parametrize(
    ("job", "ending", "status", "is_cancelled", "state"),
    [
        ({}, "finished", 0, True, "done"),
        ({}, "failed", 1, False, "failed"),
        ({}, "time_limit", 124, False, "failed"),
        ({"retries": 1}, "failed", -9, False, "queued"),
        ({"retries": 1}, "failed", 1, True, "cancelled"),
        ({"retries": 1}, "cancelled", 0, False, "cancelled"),
        ({}, "preempted", 124, False, "queued"),
        ({}, "preempted", 124, True, "cancelled"),
        (PART, "failed", 1, False, "failed"),
        (PART, "failed", 130, False, "cancelled"),
        (PART, "failed", -9, False, "queued"),
    ],
)
def test_the_state_after_an_attempt(job, ending, status, is_cancelled, state):
    assert state_after(replace(JOB, **job), RUNS, Outcome(ending, status), is_cancelled) == state
