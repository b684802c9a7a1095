"""What follows from one attempt at a submitted job for the next."""

from dataclasses import replace

import pytest

from admit.admission.request_context import Avoidance
from admit.batch.runner import attempts
from admit.batch.runner.attempts import Patience
from admit.model.job import Attempt, Failure, JobRecord, Offer, progress_of
from admit.model.outcome import Outcome
from admit.model.request import Request
from admit.util.mounts import is_same_folder

# `a` is the file server of `b`. `c` is a clone of `a`, with the same inode on a disk of its own.
OFFERS = Offer("a", "", "", "7 boot1:1"), Offer("b", "", "", "7 *"), Offer("c", "", "", "7 boot2:1")
JOB = JobRecord("a" * 12, "user1", 0, (), "/", 0, Request(), "a", offers=OFFERS, retries=3)
FIRST = replace(attempts.following(JOB, None, "running", "a"), started_at=1.0)
FAILURE = Outcome("failed", 1)


def after(*failures, hosts=()):
    last = Attempt(len(failures), "queued", failures[-1].host, started_at=1, ending="failed")
    return replace(last, failures=failures, hosts=hosts)


def on(*devices, host="a", at_once=True):
    return Failure(host, devices, at_once)


@pytest.mark.parametrize(
    ("one", "other", "is_same"),
    [
        ("7 boot1:1", "7 boot1:1", True),
        ("7 *", "7 *", True),
        ("7 boot1:1", "7 *", True),
        ("7 boot1:1", "7 boot2:1", False),
        ("7 *", "8 *", False),
        ("", "", False),
    ],
)
def test_whether_two_hosts_see_one_folder(one, other, is_same):
    assert is_same_folder(one, other) == is_same


def test_a_job_that_has_lasted_stays_with_the_hosts_that_see_its_checkpoints():
    assert attempts.ended(JOB, FIRST, FAILURE, 29, (), False).hosts == ("a", "b", "c")
    lasted = attempts.ended(JOB, FIRST, Outcome("preempted", 124), 30, (), False)
    assert (lasted.hosts, lasted.is_open) == (("a", "b"), True)
    assert attempts.lost(JOB, FIRST, "", False).hosts == ("a", "b")
    second = replace(attempts.following(JOB, lasted, "running", "b"), started_at=2)
    assert attempts.ended(JOB, second, FAILURE, 1, (), False).hosts == ("a", "b")
    apart = replace(JOB, offers=(OFFERS[0], OFFERS[2]))
    alone = attempts.ended(apart, replace(FIRST, hosts=("a", "c")), FAILURE, 30, (), False)
    assert (alone.state, alone.is_open) == ("queued", False)


def test_a_job_that_an_earlier_release_offered_never_moves():
    old = replace(JOB, offers=tuple(replace(offer, folder="") for offer in OFFERS))
    assert attempts.following(old, None, "running", "a").hosts == ()


def test_false_starts_use_no_retry_and_do_not_go_on_for_ever():
    attempt, progress = FIRST, []
    for _ in range(attempts.MOST_FALSE_STARTS):
        assert (attempt.tries, attempt.starts) == (1, 1)
        ended = attempts.false_start(attempt, "why", is_cancelled=False)
        progress += map(progress_of, (replace(attempt, is_starting=True), ended))
        attempt = replace(attempts.following(JOB, ended, "running", "a"), started_at=1)
    assert (ended.state, ended.starts) == ("failed", 0)
    assert progress == sorted(set(progress))


def test_the_last_host_that_can_not_start_a_job_fails_it():
    attempt = FIRST
    for host in "ab":
        declined = attempts.declined(replace(attempt, host=host), "why", is_cancelled=False)
        attempt = attempts.following(JOB, declined, "running", "c")
    assert attempt.declined_by == ("a", "b")
    assert attempts.declined(attempt, "why", is_cancelled=False) is None


BOTH = ("a", "b")
PATIENCE = {
    "one failure at once": (after(on("0")), "a", Patience(15, ("0",))),
    "again on that card": (after(on("0"), on("0")), "a", Patience(45, ("0",))),
    "never over half an hour": (after(*[on("0")] * 8), "a", Patience(1800, ("0",))),
    "after a long run": (after(on("0", at_once=False)), "a", Patience(5, ("0",))),
    "the card that two pairs share": (after(on("0", "1"), on("0", "2")), "a", Patience(45, ("0",))),
    "on two cards, it is the command": (after(on("0"), on("1")), "a", Patience()),
    "or the host, if it has another": (after(on("0"), on("1"), hosts=BOTH), "a", Patience(45)),
    "on two hosts": (after(on("9", host="b"), on("0"), hosts=BOTH), "a", Patience(5)),
    "another card comes before another host": (after(on("0"), hosts=BOTH), "b", Patience(2)),
    "preempted": (replace(after(on("0")), ending="preempted"), "a", Patience()),
    "a first false start": (Attempt(1, "queued", "a"), "a", Patience()),
    "a fourth": (Attempt(4, "queued", "a", false_starts=3), "a", Patience(4)),
}


@pytest.mark.parametrize(("last", "host", "patience"), PATIENCE.values(), ids=list(PATIENCE))
def test_how_long_a_job_keeps_away_from_where_it_failed(last, host, patience):
    assert attempts.patience(last, host) == patience


def test_it_avoids_the_cards_of_its_latest_failures_most():
    last = after(on("0"), on("1"), on("9", host="b"), on("0"), hosts=BOTH)
    assert attempts.avoidance(last, "a", ("0",)) == Avoidance(("1", "0"), ("0",), True)
