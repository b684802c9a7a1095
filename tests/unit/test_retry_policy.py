"""What a sweep does when a trial gets no GPU."""

import pytest

from admit.dispatch.retry import Action, RetryPolicy
from admit.errors import Cancelled, ConfigError, DriverError, Impossible, Shortage, Unavailable
from admit.model.request import parse_request

CPU, LATER, GIVE_UP = Action


@pytest.mark.parametrize(
    ("options", "trials_running", "has_got_going", "error", "action"),
    [
        ({}, False, False, DriverError, GIVE_UP),
        ({}, False, True, DriverError, LATER),
        ({}, False, True, ConfigError, LATER),
        ({}, True, True, Shortage, LATER),
        ({}, True, True, Impossible, GIVE_UP),
        ({}, True, True, Cancelled, GIVE_UP),
        ({"max_wait": 5}, False, True, DriverError, GIVE_UP),
        ({"max_wait": 5}, True, True, DriverError, LATER),
        ({"fallback": "cpu"}, False, False, Unavailable, CPU),
        ({"fallback": "cpu"}, False, False, DriverError, CPU),
        ({"fallback": "cpu"}, False, False, ConfigError, GIVE_UP),
        ({"fallback": "cpu"}, True, True, DriverError, LATER),
    ],
)
def test_each_failure_has_its_response(options, trials_running, has_got_going, error, action):
    policy = RetryPolicy(parse_request(**options))
    policy.begin_wait(trials_running)
    if has_got_going:
        policy.note_progress()
    assert policy.respond_to(error("the cause", "the fix")).action is action


def test_a_limit_on_waiting_counts_only_while_no_trial_runs():
    policy = RetryPolicy(parse_request(max_wait=5))
    assert policy.begin_wait(trials_running=True).max_wait is None
    assert not policy.must_begin_again(trials_running=True)
    assert policy.must_begin_again(trials_running=False)
    assert policy.begin_wait(trials_running=False).max_wait == 5


def test_the_fall_to_the_cpu_is_said_once_and_ends_with_a_grant():
    policy = RetryPolicy(parse_request(fallback="cpu"))
    error = DriverError("no driver", "install one")
    said = [policy.respond_to(error).message for _ in range(2)]
    assert said == ["running on the CPU: no driver", None]
    assert policy.begin_wait(trials_running=True).max_wait == 0
    policy.note_grant()
    assert policy.begin_wait(trials_running=True).max_wait is None
