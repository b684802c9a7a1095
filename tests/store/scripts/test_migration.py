"""Moving the history that releases before 0.3 stored into one stream."""

import json
import time

import pytest

from admit.model.request import Request
from admit.store.history import history_begins, migrate, read_history
from support.plain import gpu, holder

BEGINS = round(time.time()) - 200 * 86400


def old(redis, name):
    return redis.keys.prefix + name


def write_acts(redis, stream, numbers):
    with redis.client.pipeline() as entries:
        for number in numbers:
            act = json.dumps({"user": "user1", "action": str(number), "detail": ""})
            entries.xadd(old(redis, stream), {"act": act}, id=f"{BEGINS + number}000-0")
        entries.execute()


def actions(connection):
    migrate(connection)
    return [event.action for event in read_history(connection, 0)]


@pytest.mark.parametrize(
    ("archive", "history"),
    [
        (range(0), range(2500)),
        (range(2400), range(1200, 2500)),
        (range(1000), range(2500)),
        (range(2500), range(0)),
    ],
)
def test_each_entry_is_moved_once_and_in_order(redis, leases, registry, archive, history):
    write_acts(redis, "archive", archive)
    write_acts(redis, "history", history)
    redis.client.set(old(redis, "archive:last"), "0-1")
    assert history_begins(leases.connection) == BEGINS
    registry.record("meanwhile", "")
    for _ in range(2):
        assert actions(leases.connection) == [*map(str, range(2500)), "meanwhile"]
    assert [e.time for e in read_history(leases.connection, 0)][2499] == BEGINS + 2499
    assert [key for key in redis.client.scan_iter() if "released" not in key] == [
        redis.keys.history
    ]


def test_what_an_earlier_release_writes_later_is_taken_in(redis, leases, registry):
    registry.record("first", "")
    write_acts(redis, "history", [7])  # its id is too low to be kept
    registry.record("last", "")
    assert not redis.client.exists(old(redis, "history"))
    assert actions(leases.connection) == ["first", "7", "last"]


def test_a_pool_keeps_to_its_limit_of_age(redis, leases):
    redis.client.hset(redis.keys.policy, "keep_history", 90 * 86400)
    write_acts(redis, "history", [0, 150 * 86400])
    assert actions(leases.connection) == [str(150 * 86400)]


@pytest.mark.parametrize("asked", [Request(), Request(preemptible=True)])
def test_projects_go_into_the_records_of_ended_and_running_leases(redis, leases, registry, asked):
    project = 'é "project":\\ 50%'
    ended, running = (
        holder([gpu(0)], name='\udcff "request":{"', request=asked, ended_at=at)
        for at in (1798709017.2443817, None)
    )
    for claim in ended, running:
        redis.client.hset(old(redis, "projects"), claim.id, project)
    texts = [json.dumps(c.to_record(), separators=(",", ":")) for c in (ended, running)]
    redis.client.xadd(old(redis, "history"), {"lease": texts[0], "deadline": 0, "activity": ""})
    redis.client.hset(redis.keys.claims, running.id, texts[1])
    migrate(leases.connection)
    request = Request(preemptible=asked.preemptible, project=project)
    assert [r.claim for r in read_history(leases.connection, 0)] == [ended.changed(request=request)]
    stored = json.loads(redis.client.hget(redis.keys.claims, running.id))
    assert stored == running.changed(request=request).to_record()
