"""The Lua scripts, on a real Redis with the shipped ACL. TEST_REDIS_SERVER tries another build."""

import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from admit.model.claim import DRAIN, SHARED_TOKEN
from admit.model.history import AuditEvent
from admit.model.request import Request
from admit.store.connection import Connection
from admit.store.history import read_history
from admit.store.leases import Leases
from support import until
from support.plain import gpu, holder, waiter

A, B, C = (gpu(index) for index in range(3))


def commit(leases, claim):
    return leases.commit(claim, [80] * len(claim.devices))


def finish(leases, claim):
    leases.release(replace(claim, ended="finished", ended_at=time.time()))


def share(size):
    return holder([A], token=SHARED_TOKEN, share_bytes=(size,), weight=size / 80)


def history(leases):
    entries = read_history(leases.connection, 0)
    return [e.action if isinstance(e, AuditEvent) else e.claim.ended for e in entries]


def test_a_lease_is_a_key_with_a_token_and_a_ttl(redis, leases):
    commit(leases, claim := holder([A, B]))
    assert redis.leases() == {A.uuid: claim.token, B.uuid: claim.token}
    assert 0 < redis.client.pttl(redis.keys.lease(A.uuid)) <= 30_000
    finish(leases, claim)
    assert redis.live_keys() == []


def test_all_or_nothing(redis, leases):
    commit(leases, first := holder([B]))
    assert not commit(leases, holder([A, B, C]))
    assert redis.leases() == {B.uuid: first.token}


def test_of_many_racers_one_wins(leases):
    with ThreadPoolExecutor(8) as pool:
        racers = [holder([A, B][:: 1 if n % 2 else -1]) for n in range(32)]
        assert sum(pool.map(lambda claim: commit(leases, claim), racers)) == 1


def test_every_script_is_safe_to_repeat(redis, leases, registry):
    registry.set_policy("max_gpus", "1", "")
    claim, drain = holder([A]), holder([B], kind=DRAIN)
    assert [commit(leases, claim), commit(leases, claim)] == [True, True]
    assert [leases.renew(claim), leases.renew(claim)] == [(0, ""), (0, "")]
    finish(leases, claim)
    commit(leases, successor := holder([A]))
    finish(leases, claim)
    leases.withdraw(claim)
    assert redis.leases() == {A.uuid: successor.token}
    assert [registry.drain(drain), registry.drain(drain)] == [True, True]
    registry.undrain(drain, "admin")
    registry.undrain(drain, "admin")
    assert not registry.drain(drain)
    assert history(leases) == ["policy", "finished", "drain", "undrain"]


def test_a_late_commit_or_renewal_does_not_undo_a_release(redis, leases):
    finish(leases, claim := holder([A]))
    assert not commit(leases, claim)
    leases.renew(claim)
    leases.wait(claim, 30, contested=False)
    assert redis.live_keys() == []


def test_a_withdrawn_claim_may_commit_again(redis, leases):
    commit(leases, claim := holder([A]))
    leases.withdraw(claim)
    assert redis.live_keys() == []
    assert commit(leases, claim)


def test_renewal_restores_what_a_flush_lost_but_takes_nothing(redis, leases):
    commit(leases, claim := holder([A, B]))
    redis.client.flushall()
    redis.client.script_flush()
    commit(leases, other := holder([B]))
    assert leases.renew(claim).devices_lost == 1
    assert redis.leases() == {A.uuid: claim.token, B.uuid: other.token}
    finish(leases, claim)
    assert redis.leases() == {B.uuid: other.token}


def test_a_full_redis_still_renews_and_releases(redis, leases):
    commit(leases, claim := holder([A], ttl=5.0))
    redis.client.config_set("maxmemory", 1)
    leases.renew(replace(claim, ttl=3600.0))
    assert redis.client.pttl(redis.keys.lease(A.uuid)) > 5000
    finish(leases, claim)
    assert redis.leases() == {}


def test_an_expiry_frees_the_device_and_the_quota_and_is_recorded_once(redis, leases, registry):
    registry.set_policy("max_gpus", "1", "")
    commit(leases, holder([A], ttl=0.05))
    until(lambda: not redis.leases())
    commit(leases, successor := holder([A]))
    leases.record_expiries()
    leases.record_expiries()
    assert history(leases) == ["policy", "expired"]
    assert redis.leases() == {A.uuid: successor.token}


def test_shares_fill_a_device_and_the_last_one_frees_it(redis, leases):
    shares = [share(25) for _ in range(4)]
    assert [commit(leases, claim) for claim in shares] == [True, True, True, False]
    assert not commit(leases, holder([A]))
    for claim in shares[:3]:
        assert redis.leases() == {A.uuid: SHARED_TOKEN}
        finish(leases, claim)
    assert redis.live_keys() == []


def test_a_nested_claim_keeps_its_device_when_its_parent_ends(redis, leases):
    commit(leases, parent := holder([A, B]))
    assert commit(leases, holder([A], token=parent.token, ancestors=(parent.id,)))
    finish(leases, parent)
    assert redis.leases() == {A.uuid: parent.token}


def test_racers_never_take_a_user_past_the_quota(leases, registry):
    registry.set_policy("max_gpus", "1", "")
    registry.set_policy("max_gpus:user1", "3", "")
    racers = [holder([gpu(index)], f"user{index % 2}") for index in range(40)]
    with ThreadPoolExecutor(8) as pool:
        won = list(pool.map(lambda claim: commit(leases, claim), racers))
    assert (sum(won[0::2]), sum(won[1::2])) == (1, 3)


def test_a_look_shows_what_the_caller_does_not_know(redis, leases):
    known, unknown, absent, rival = holder([A]), holder([B]), holder([C]), waiter([A])
    for claim in (known, unknown):
        commit(leases, claim)
    leases.wait(rival, 30, contested=True)
    redis.client.set(redis.keys.lease(C.uuid), "a-later-release")
    outlook = leases.look("node", (A.uuid, B.uuid, C.uuid), [known.id, absent.id], [])
    assert {claim.id for claim in outlook.claims} == {unknown.id, rival.id, "a-later-release"}
    assert list(outlook.missing) == [absent.id]


def test_a_lease_whose_record_is_junk_is_still_held(redis, leases):
    commit(leases, claim := holder([A]))
    redis.client.hset(redis.keys.claims, claim.id, "{")
    assert [found.devices for found in leases.look("node", (A.uuid,), [], []).claims] == [(A.uuid,)]


def test_junk_records_do_not_stop_expiries_being_recorded(redis, leases):
    for number in range(150):
        redis.client.hset(redis.keys.claims, f"junk{number}", "{")
        redis.client.zadd(redis.keys.deadlines, {f"junk{number}": 1})
    commit(leases, holder([A], ttl=0.01))
    until(lambda: leases.record_expiries() or history(leases) == ["expired"], 5)


def test_what_an_evicted_claim_leaves_goes_with_its_users_next_lease(redis, leases):
    commit(leases, holder([A], ttl=0.01))
    redis.client.delete(redis.keys.claims)
    until(lambda: leases.record_expiries() or not redis.client.exists(redis.keys.deadlines))
    until(lambda: not redis.leases())
    commit(leases, claim := holder([A]))
    finish(leases, claim)
    assert redis.live_keys() == []


def test_a_cancellation_reaches_the_holder_at_its_renewal(leases, registry):
    commit(leases, claim := holder([A]))
    registry.cancel(claim)
    assert leases.renew(claim).cancelled_by


def test_namespaces_are_apart(redis, leases):
    assert commit(leases, holder([A]))
    assert commit(Leases(Connection(redis.url, "other")), holder([A]))


def test_the_history_forgets_after_90_days(redis, leases, registry):
    redis.client.hset(redis.keys.policy, "keep_history", 90 * 86400)
    for days in (91, 89):
        moment = round((time.time() - days * 86400) * 1000)
        redis.client.xadd(redis.keys.history, {"later-kind": days}, id=f"{moment}-0")
    registry.record("cancel", "")
    assert redis.client.xlen(redis.keys.history) == 2
    assert history(leases) == ["cancel"]


@pytest.mark.parametrize(
    ("keep", "days_left"),
    [
        ("864000.0", [9]),
        ("junk", [201, 199, 89, 9]),
        (None, [201, 199, 89, 9]),
        ("17280000.0", [199, 89, 9]),
        ("none", [201, 199, 89, 9]),
    ],
)
def test_the_history_is_kept_as_the_policy_says(redis, leases, registry, keep, days_left):
    # These are over 24 days apart, where XTRIM MINID of Redis 6.2.6 takes too many.
    for days in (201, 199, 89, 9):
        act = {"act": f'{{"user": "", "action": "{days}", "detail": ""}}'}
        redis.client.xadd(redis.keys.history, act, id=f"{round(time.time() - days * 86400)}000-0")
    registry.set_policy("keep_history", keep, "")
    commit(leases, claim := holder([A]))
    finish(leases, claim)
    assert history(leases) == [*map(str, days_left), "policy", "finished"]


def test_a_lease_whose_record_redis_cannot_parse_is_still_granted(redis, leases):
    claim = holder([A], name="\udcff", request=Request(project="vision"))
    assert commit(leases, claim)
    finish(leases, claim)
    (record,) = read_history(leases.connection, 0)
    assert record.claim.request == Request(project="vision")
