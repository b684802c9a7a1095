"""The suite can fail: with each guard taken out in turn, it does, and for the right reason."""

import inspect
from functools import partial

import pytest
from batch import test_code as jobs
from sweep import test_code as sweeps

from faults import (
    test_bookings,
    test_driver,
    test_moving,
    test_offered,
    test_promises,
    test_redis,
    test_submitted,
    test_survival,
)
from faults.guards import REMOVALS, package_without
from faults.weather import Forecast, Storm

pytestmark = pytest.mark.soak

# The guard, where and what to strike, and the breach that the judge must find.
STORMS = [
    ("the lease", "containers", (), "overlap"),
    ("the claim", "solo", (), "overlap"),
    ("the live check", "solo", ("outsider_on_a_card",), "unfit device"),
    ("all devices or none", "solo", (), "partial grant"),
    ("going on without a renewal", "lab", ("redis_restarted_empty",), "lost job"),
    ("clearing up", "solo", (), "left behind"),
    ("the snapshot", "solo", (), "other code"),
    ("keeping clear of a booking", "solo", (), "delayed a booking"),
    ("a booking's hold once it has begun", "solo", (), "started in a booking"),
    ("giving way to a booking", "solo", (), "delayed a booking"),
    ("refusing an overlap", "solo", (), "booked twice"),
    ("the lasting folder", "annex", ("power_cut",), "lost booking"),
    ("a booking's last version", "solo", (), "released booking is back"),
]
_AFTER_A_LOSS = test_offered.test_a_host_that_was_cut_off_does_not_start_what_ran_elsewhere
_LATE_WORD = test_offered.test_word_that_a_job_has_not_started_counts_for_nothing_if_it_comes_late
_OWN_WRITES = jobs.test_what_a_job_writes_reaches_its_next_attempt_and_the_job_after_it
_KEPT_BY_A_SWEEP = partial(
    sweeps.test_it_keeps_its_code_and_environment_until_told_otherwise, any_redis=None
)
TESTS = [
    (
        "the calendar in the scan after the claim",
        test_bookings.test_a_booking_that_comes_after_the_plan_keeps_the_card,
        "started on a booked card",
    ),
    (
        "the calendar's stamp on a lease",
        test_bookings.test_a_booking_from_another_container_just_before_the_lease_keeps_the_card,
        "started on a booked card",
    ),
    (
        "refusing a misreading",
        test_promises.test_input_that_may_be_misread_runs_no_trial,
        "a misread value ran",
    ),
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
    (
        "the exclusive attempt file",
        test_submitted.test_two_runners_that_both_mean_to_start_a_job_start_it_once,
        "it ran twice",
    ),
    (
        "the take in Redis",
        test_offered.test_two_hosts_that_free_at_once_start_a_job_once,
        "it ran twice",
    ),
    (
        "distrust of a missing record",
        partial(_AFTER_A_LOSS, loss=test_offered.wipe),
        "it ran twice",
    ),
    (
        "distrust of another replication id",
        partial(_AFTER_A_LOSS, loss=test_offered.restore),
        "it ran twice",
    ),
    (
        "staying down at a shutdown",
        test_survival.test_a_shutdown_starts_no_queued_job_and_takes_no_checkpoint_for_success,
        "it started during the shutdown",
    ),
    (
        "the note of a start",
        test_survival.test_a_job_whose_supervisor_dies_before_it_starts_is_queued_again,
        "it never ran, and is lost",
    ),
    (
        "giving a take back",
        test_moving.test_a_host_with_a_full_disk_gives_back_what_it_takes,
        "it keeps them",
    ),
    (
        "hearing all hosts after a move",
        test_moving.test_after_a_loss_of_redis_no_host_repeats_an_attempt_that_another_has_taken,
        "it ran twice",
    ),
    ("the stamp on an offer", partial(_LATE_WORD, word="offer"), "it ran twice"),
    ("the stamp on a report", partial(_LATE_WORD, word="report"), "it ran twice"),
    (
        "answering only from a record",
        test_offered.test_another_state_dir_does_not_answer_for_a_host,
        "the wrong folder answered",
    ),
    (
        "a runner's questions",
        test_offered.test_a_runner_asks_the_other_hosts_with_no_command_from_the_user,
        "it waits for ever",
    ),
    ("repeating a lost cancel", test_offered.test_a_cancel_survives_a_wipe, "the cancel was lost"),
    (
        "holding offered jobs in an outage",
        test_offered.test_in_an_outage_an_offered_job_waits_and_one_for_a_single_host_goes_on,
        "it spins",
    ),
    (
        "restarting a dead runner",
        test_submitted.test_submit_jobs_wait_and_status_each_restart_a_runner,
        "the queue stands still",
    ),
    (
        "clearing up after a killed runner",
        test_submitted.test_a_runner_that_is_killed_as_it_leaves_is_cleared_up_after,
        "it shows as silent",
    ),
    (
        "the supervisor outliving the runner",
        test_submitted.test_killing_the_runner_costs_nothing_that_runs,
        "its ending was lost",
    ),
    ("the hook", jobs.test_a_queued_job_runs_the_code_that_it_was_submitted_with, "a later edit"),
    (
        "holding a job for a changed script",
        jobs.test_a_changed_script_that_would_be_read_as_it_is_holds_only_its_job,
        "it does not wait",
    ),
    ("seeing its own writes", _OWN_WRITES, "blind to its own write"),
    ("passing writes on", _OWN_WRITES, "blind to its own write"),
    (
        "a job's own limits",
        jobs.test_a_job_has_its_own_submitters_limits_and_niceness,
        "another shell's",
    ),
    (
        "a runner for each hard limit",
        jobs.test_a_job_has_its_own_submitters_groups,
        "another shell's",
    ),
    (
        "the same program",
        jobs.test_a_job_whose_program_has_gone_does_not_run_another_of_that_name,
        "another program",
    ),
    (
        "the order of a retry",
        jobs.test_a_retry_has_the_present_code_unless_told_and_keeps_the_order,
        "out of order",
    ),
    ("a sweep's one version", _KEPT_BY_A_SWEEP, "two versions"),
    ("a sweep's first environment", _KEPT_BY_A_SWEEP, "two environments"),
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
    # A storm ends at its first breach, but leftovers and other code show only once it is over.
    grants = {"left behind": 1, "other code": 150}.get(breach, 10**6)
    forecast = Forecast(1, grants, sites=(site,), only=faults, job_seconds=0.6, most_seconds=70)
    forecast.clean_up_seconds = 0
    outcome = Storm(forecast, scratch).run()
    assert any(found.startswith(breach) for found in outcome.breaches), outcome.report()


@pytest.mark.parametrize(("guard", "test", "complaint"), TESTS, ids=[row[0] for row in TESTS])
def test_a_focused_test_fails_without(take_out, request, guard, test, complaint):
    take_out(guard)
    wanted = inspect.signature(test).parameters.values()
    fixtures = [request.getfixturevalue(p.name) for p in wanted if p.default is p.empty]
    with pytest.raises(AssertionError, match=complaint):
        test(*fixtures)
