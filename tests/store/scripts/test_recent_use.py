"""Recent use as the Lua scripts count it, on a real Redis with the shipped ACL."""

import math
import time
from dataclasses import replace

import pytest

from admit.model.policy import Policy
from admit.model.request import parse_request
from admit.store.recent_use import read_standing, read_standings
from support.plain import gpu, holder

HOUR, DAY = 3600, 86400


def start(leases, *indices, **changes):
    claim = holder([gpu(index) for index in indices], **changes)
    assert leases.commit(claim, [0] * len(indices))
    return claim


def finish(leases, claim):
    leases.release(replace(claim, ended="finished", ended_at=time.time()))


def let_pass(redis, seconds):
    """Move the figures into the past, while the leases stay alive."""
    value, rate, at = redis.client.hget(redis.keys.recent_use, "user1").split()
    redis.client.hset(redis.keys.recent_use, "user1", f"{value} {rate} {int(at) - seconds * 1000}")


def use(leases):
    standing = read_standing(leases.connection, "user1")
    return standing.gpu_seconds, standing.gpus


def about(gpu_seconds):
    """With room for the minute that a test may really take."""
    return pytest.approx(gpu_seconds, abs=120)


def one_gpu_for(seconds, half_life=DAY):
    return half_life / math.log(2) * (1 - 0.5 ** (seconds / half_life))


def test_it_grows_with_the_gpus_held_and_then_fades(redis, leases):
    claim = start(leases, 0, 1)
    let_pass(redis, DAY)
    assert use(leases) == (about(2 * one_gpu_for(DAY)), 2)
    for _ in ("sent", "sent again"):
        finish(leases, claim)
    let_pass(redis, DAY)
    assert use(leases) == (about(one_gpu_for(DAY)), 0)
    everyones = read_standings(leases.connection, Policy())
    assert {user: s.gpu_seconds for user, s in everyones.items()} == {
        "user1": about(use(leases)[0])
    }


def test_the_policy_gives_its_rules(redis, leases):
    rules = {"half_life": HOUR, "weight": 2, "weight:user1": 3, "promote_after": "none"}
    redis.client.hset(redis.keys.policy, mapping=rules)
    claim = start(leases, 0)
    let_pass(redis, 5 * HOUR)
    finish(leases, claim)
    standing = read_standing(leases.connection, "user1")
    assert standing.gpu_seconds == about(one_gpu_for(5 * HOUR, half_life=HOUR))
    assert (standing.half_life, standing.weight, standing.promote_after) == (HOUR, 3, None)


def test_a_lapsed_lease_counts_only_until_its_deadline(redis, leases):
    claim = start(leases, 0)
    let_pass(redis, 2 * HOUR)
    redis.client.zadd(redis.keys.deadlines, {claim.id: (time.time() - HOUR) * 1000})
    assert use(leases) == (about(one_gpu_for(2 * HOUR) - one_gpu_for(HOUR)), 0)


def test_a_lease_that_is_put_back_after_a_wipe_counts_again(redis, leases):
    claim = start(leases, 0, 1)
    redis.client.flushall()
    leases.renew(claim)
    assert use(leases) == (about(0), 2)


def test_preemptible_work_and_a_withdrawn_lease_add_nothing(redis, leases):
    start(leases, 0, request=parse_request(preemptible=True))
    leases.withdraw(start(leases, 1))
    let_pass(redis, DAY)
    assert use(leases) == (about(0), 0)


@pytest.mark.parametrize("junk", ["", "a b c", "nan inf 1", "-5 -5 99999999999999999"])
def test_junk_counts_as_no_use_and_stops_no_grant(redis, leases, junk):
    redis.client.hset(redis.keys.recent_use, "user1", junk)
    assert use(leases) == (0, 0)
    claim = start(leases, 0)
    let_pass(redis, HOUR)
    finish(leases, claim)
    assert use(leases) == (about(one_gpu_for(HOUR)), 0)
