"""The suite can fail: with each guard taken out in turn, it does, and for the right reason."""

import inspect

import pytest

from faults import test_driver, test_promises, test_redis
from faults.guards import REMOVALS, package_without
from faults.weather import Forecast, Storm

# The guard, where and what to strike, and the breach that the judge must find.
STORMS = [
    ("the lease", "containers", (), "overlap"),
    ("the claim", "solo", (), "overlap"),
    ("the live check", "solo", ("outsider_on_a_card",), "unfit device"),
    ("all devices or none", "solo", (), "partial grant"),
    ("going on without a renewal", "lab", ("redis_restarted_empty",), "lost job"),
    ("clearing up", "solo", (), "left behind"),
]
TESTS = [
    (
        "the reading after the lease",
        test_promises.test_an_outsider_who_comes_after_the_plan_keeps_the_card,
        "started beside an outsider",
    ),
    (
        "the scan after the claim",
        test_promises.test_a_rival_who_comes_after_the_plan_keeps_the_card,
        "two jobs hold one card",
    ),
    (
        "the check of a card's health",
        test_driver.test_a_card_lost_under_a_job_ends_nothing_and_is_not_handed_on,
        "a lost card was handed out",
    ),
    (
        "the job's copy of the lock",
        test_promises.test_a_job_outlives_its_wrapper_and_keeps_its_card,
        "the card was given away",
    ),
    (
        "the stand-in",
        test_promises.test_a_job_that_lacks_the_lock_outlives_its_wrapper_and_keeps_its_card,
        "the card was given away",
    ),
    (
        "the renewal that restores",
        test_redis.test_a_lease_comes_back_after_each_kind_of_loss,
        "has no lease",
    ),
    (
        "the mark of a release",
        test_redis.test_a_commit_that_lands_after_its_job_has_ended_leases_nothing,
        "a late commit took a lease",
    ),
    (
        "refusing the impossible",
        test_promises.test_a_request_that_cannot_be_met_fails_at_once,
        "it did not fail",
    ),
    ("the bell", test_promises.test_a_release_wakes_the_next_waiter_by_an_event, "never woken"),
    (
        "the periodic look",
        test_promises.test_a_card_that_is_freed_with_no_ring_is_taken_within_3_seconds,
        "the card stood free",
    ),
    (
        "the proof of death",
        test_promises.test_a_dead_holders_lease_is_taken_back_at_once,
        "waits for the TTL",
    ),
    (
        "passing a stopped waiter",
        test_promises.test_a_stopped_waiter_is_passed_and_keeps_its_place,
        "the queue is held up",
    ),
    (
        "holding devices for the overdue",
        test_promises.test_small_jobs_cannot_starve_a_large_one,
        "a later job took the free card",
    ),
    (
        "leaving the ending to the holder",
        test_promises.test_what_a_claim_says_is_neither_run_nor_signalled,
        "a stored pid was signalled",
    ),
]
assert sorted(row[0] for row in STORMS + TESTS) == sorted(REMOVALS)


@pytest.fixture
def take_out(scratch, monkeypatch):
    return lambda guard: monkeypatch.setenv("PYTHONPATH", str(package_without(guard, scratch)))


@pytest.fixture
def patience():
    """Twice the longest that any promise allows, since here the wait is in vain."""
    return 6


@pytest.mark.parametrize(("guard", "site", "faults", "breach"), STORMS, ids=[r[0] for r in STORMS])
def test_the_storm_fails_without(take_out, scratch, guard, site, faults, breach):
    take_out(guard)
    # A storm ends at its first breach, but leftovers show only once it is over.
    grants = 1 if breach == "left behind" else 10**6
    forecast = Forecast(1, grants, sites=(site,), only=faults, job_seconds=0.6, most_seconds=70)
    forecast.clean_up_seconds = 0
    outcome = Storm(forecast, scratch).run()
    assert any(found.startswith(breach) for found in outcome.breaches), outcome.report()


@pytest.mark.parametrize(("guard", "test", "complaint"), TESTS, ids=[row[0] for row in TESTS])
def test_a_focused_test_fails_without(take_out, request, guard, test, complaint):
    take_out(guard)
    fixtures = map(request.getfixturevalue, inspect.signature(test).parameters)
    with pytest.raises(AssertionError, match=complaint):
        test(*fixtures)
