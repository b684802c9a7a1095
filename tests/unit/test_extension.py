"""Which running jobs may have more time."""

import pytest

from admit.model.policy import Policy
from admit.planner.extension import delay_by
from support.plain import gpu, running, waiter

TWO, NOW = [gpu(0), gpu(1)], 1000.0


@pytest.mark.parametrize(
    ("own", "other", "asks", "spare"),
    [
        ({}, {"time_limit": 9000}, {"n": 2}, None),  # the other job is in the way for longer
        ({}, {"time_limit": 3000}, {"n": 2}, 1000),
        ({}, {"time_limit": 1500}, {"n": 2}, 0),
        ({}, {}, {"n": 2}, 0),  # its start is not known
        ({}, {"time_limit": 1500}, {}, None),  # the other card comes free first
        ({}, {}, {}, 0),
        ({}, {}, {"since": NOW - 1}, None),  # it is not overdue, so it keeps nothing
        ({}, {}, {"preemptible": True}, None),
        ({"preemptible": True}, {}, {"n": 2}, None),
    ],
)
def test_a_limit_grows_only_as_far_as_it_delays_no_keeper(own, other, asks, spare):
    job, keeper = running(0, time_limit=2000, **own), waiter(TWO, **asks)
    delay = delay_by(job, 5000, TWO, [job, running(1, **other), keeper], Policy(), NOW)
    assert delay == (None if spare is None else (keeper, spare))


def test_a_keeper_of_other_cards_is_not_delayed():
    job = running(0, time_limit=2000)
    assert not delay_by(job, 5000, TWO, [job, running(1), waiter(TWO[1:])], Policy(), NOW)
