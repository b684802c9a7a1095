"""`queue.shadows` must agree with `plan`, or a waiter would sleep through its turn.

A new request option gets values in OPTIONS. A new rule of the planner gets whatever brings it into
play in `situations`.
"""

import inspect
import itertools

import pytest

import admit
from admit.model.device import Process
from admit.model.policy import HOLD_AFTER, Policy
from admit.model.request import parse_request
from admit.planner import queue
from admit.planner.plan import plan
from admit.planner.selection import eligible
from admit.util.units import GIB
from support.plain import gpu, holder, waiter

OPTIONS = {
    "n": [2, "1-2", "all", "1-all"],
    "devices": ["0", "1", "1,0"],
    "exclude": ["0"],
    "model": ["A100"],
    "min_mem": ["40G"],
    "mig": [],
    "share": ["10G", "40G", "10%", "60%"],
    "max_used": ["0", "50%"],
    "max_util": ["10%"],
    "order": ["first", "memory", "random"],
    "max_wait": ["1m"],
    "fallback": ["cpu"],
    "priority": ["low", "high"],
    "name": ["other"],
    "ids": ["uuid"],
    "time_limit": ["1m", "1d"],
    "idle_timeout": ["1m"],
    "kill_after": ["1s"],
}
USES = {
    "free": {},
    "held": {},
    "shared": {},
    "intruded": {"processes": (Process(9, 2 * GIB),), "memory_used": 2 * GIB},
    "warm": {"utilization": 0.3},
}
NOW = 2 * HOLD_AFTER


def situations():
    """Each use of two cards, with and without a quota, and an overdue request for both."""
    for uses in itertools.product(USES, repeat=2):
        devices = [gpu(index, **USES[use]) for index, use in enumerate(uses)]
        held = [
            holder(
                [device], "user2", request=parse_request(share="50G" if use == "shared" else None)
            )
            for device, use in zip(devices, uses, strict=True)
            if use in ("held", "shared")
        ]
        for rules, overdue in itertools.product(({}, {"max_gpus:user1": "0.5"}), (0, 1)):
            yield devices, held + [waiter(devices, "user3", n=2)] * overdue, Policy(rules)


def test_every_request_option_is_tried():
    assert {*OPTIONS, "set_env", "quiet"} == set(inspect.signature(admit.acquire).parameters)


@pytest.mark.parametrize("option", [option for option, values in OPTIONS.items() if values])
def test_no_waiter_could_start_while_one_that_shadows_it_cannot(option):
    def arrive(value, since):
        candidates = eligible(parse_request(**{option: value}), [gpu(0), gpu(1)], "node1")
        return waiter(candidates, since=since, **{option: value})

    leaders_served = 0
    for values in itertools.product([None, *OPTIONS[option]], repeat=2):
        pair = arrive(values[0], NOW - 2), arrive(values[1], NOW - 1)
        for devices, others, policy in situations():
            earlier, later = queue.in_order(pair, policy, NOW)
            if queue.shadows(earlier, later):
                grants = plan(devices, [*others, *pair], policy, NOW).grants
                assert earlier.id in grants or later.id not in grants, (values, devices, others)
                leaders_served += earlier.id in grants
    assert leaders_served
