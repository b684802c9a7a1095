"""A sweep's state: the decision, and the facts that Redis and the claim folder keep for it."""

import os
import time

import pytest

from admit.claims import notices
from admit.model.runner_notice import HeldJobs, RunnerNotice
from admit.model.sweep import TrialFailure
from admit.store.jobs import JobStore
from admit.sweep.condition import Condition
from admit.sweep.status import read_sweep
from admit.sweep.summaries import summaries
from admit.util.users import current_user
from admit.views.selection import sweeps_on

from .states import sweep_key
from .trials import counts

CRASH = (TrialFailure(0, "a", "failed", 1),)
LEFT = counts(pending=3, done=1)


@pytest.mark.parametrize(
    ("facts", "state", "gave_up_on"),
    [
        (Condition(counts(done=1, failed=1), True, True, True, CRASH), "finished", []),
        (Condition(LEFT, True, True, True, CRASH), "cancelled", []),
        (Condition(LEFT, is_heard=True, is_held=True, gave_up=CRASH), "running", ["a"]),
        (Condition(LEFT, is_held=True, gave_up=CRASH), "held", []),
        (Condition(LEFT, gave_up=CRASH), "gave_up", ["a"]),
        (Condition(counts(running=2)), "stopped", []),
    ],
)
def test_the_state(facts, state, gave_up_on):
    assert (facts.state, facts.gave_up_on) == (state, gave_up_on)


def test_the_reason_names_failures_by_how_they_ended():
    failures = [TrialFailure(trial, "a", "failed", 1) for trial in (0, 1, 2, 7)]
    failures += TrialFailure(8, "a", "time_limit"), TrialFailure(9, "b", "failed", signal=9)
    assert Condition(counts(running=1, failed=50), failures=failures).reason == (
        "no machine runs it; 1 trial had not ended when last heard of; failed: trials 0-2, 7 "
        "(exit status 1), trial 8 (time limit), trial 9 (killed by SIGKILL), and 44 more"
    )
    assert Condition(LEFT, is_heard=True).reason is None


def shown(runner):
    return [(found.state, found.gave_up_on) for found in summaries(runner.machine)]


def test_a_host_has_given_up_until_it_joins_again_or_a_new_run_begins(puppet, redis):
    broken, sound = puppet(redis, "a"), puppet(redis, "b")
    broken.report(leaving=True, gave_up=CRASH)
    assert shown(sound) == [("running", ["a"])]
    mended = puppet(redis, "a")
    assert shown(sound) == [("running", [])]
    mended.report(leaving=True, gave_up=CRASH)
    sound.report(leaving=True)
    assert shown(sound) == [("gave_up", ["a"])]
    puppet(redis, "c").report(leaving=True)
    assert shown(sound) == [("stopped", [])]


@pytest.mark.parametrize(
    ("gave_up", "hours", "stays"), [((), 1, 0), (CRASH, 23, 1), (CRASH, 25, 0)]
)
def test_only_a_sweep_that_gave_up_is_still_shown_next_morning(
    puppet, any_redis, scratch, gave_up, hours, stays
):
    runner, then = puppet(any_redis, "a"), time.time() - hours * 3600
    runner.report(leaving=True, gave_up=gave_up)
    assert len(shown(runner)) == 1
    if any_redis:
        any_redis.client.hset(sweep_key(any_redis, "meta"), "heard", int(then * 1000))
    for notice in (scratch / "claims").glob("*.sweep"):
        os.utime(notice, (then, then))
    assert len(shown(runner)) == stays


def test_a_sweep_whose_part_is_held_has_not_stopped(puppet, any_redis):
    runner, user = puppet(any_redis, "a"), "user1" if any_redis else current_user()
    runner.report(leaving=True)
    assert len(sweeps_on({"a"}, summaries(runner.machine))) == 1
    part = HeldJobs("b" * 12, 1.0, name="sweep/s", sweep="s")
    notice = RunnerNotice("1" * 12, "a", user=user, held_jobs=(part,))
    if any_redis:
        JobStore(runner.machine.connection, user).beat(notice, "")
    else:
        notices.post(runner.machine.folder, notices.RUNNER, notice)
    (found,) = summaries(runner.machine)
    assert (found.state, found.hosts) == ("held", ["a"])
    assert read_sweep(runner.machine, user, "s").state == "held"
    assert sweeps_on({"b"}, [found]) == []
