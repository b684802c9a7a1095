"""What a restore adds to a pool that has some, all or none of a backup."""

import time
from dataclasses import replace

import pytest

from admit.errors import AdmitError
from admit.machine.machine import Machine
from admit.manage.backup import back_up
from admit.manage.restore import policy_to_restore, restore_backup
from admit.model.history import LeaseRecord
from admit.model.job import Attempt, Summary
from admit.model.policy import Policy
from admit.model.sweep import Identity
from admit.store.history import history_begins, migrate, read_gaps, read_history
from admit.store.jobs import JobStore
from admit.store.recent_use import read_standing
from admit.store.sweeps import SweepStore
from admit.util import records
from support.history import add_lease
from support.plain import gpu, holder

DAY = 86400


@pytest.fixture
def machine(host, redis):
    with Machine(host.settings(redis_url=redis.url)) as machine:
        yield machine


def names(machine):
    entries = read_history(machine.connection, 0)
    return [entry.claim.name for entry in entries if isinstance(entry, LeaseRecord)]


def days_ago(redis, *days):
    for day in days:
        add_lease(redis, time.time() - day * DAY - 1, time.time() - day * DAY, name=str(day))


def set_use(redis, gpu_seconds):
    redis.client.hset(redis.keys.recent_use, "user1", f"{gpu_seconds} 0 {time.time() * 1000:.0f}")


@pytest.mark.parametrize("order", ["old new old new", "new old"])
def test_backups_in_any_order_count_each_lease_and_second_once(machine, redis, scratch, order):
    days_ago(redis, 9, 8)
    set_use(redis, 1000)
    back_up(machine, scratch / "old")
    days_ago(redis, 7)
    set_use(redis, 3000)
    back_up(machine, scratch / "new")
    restore_backup(machine, scratch / "old")
    assert read_standing(machine.connection, "user1").gpu_seconds == pytest.approx(3000, rel=0.01)

    for later, use in ([], 3500), (["0"], 4000):  # the second loss is of a pool that was restored
        redis.client.flushall()
        days_ago(redis, 0)
        set_use(redis, 500)
        for name in order.split():
            restore_backup(machine, scratch / name)
        assert names(machine) == ["9", "8", "7", *later, "0"]
        found = read_standing(machine.connection, "user1").gpu_seconds
        assert found == pytest.approx(use, rel=0.01)
        back_up(machine, scratch / "new")


def test_a_lease_that_ran_at_the_backup_keeps_its_hours_once(machine, redis, scratch):
    began = time.time() - 3600
    gone, released, goes_on = (
        holder([gpu(n)], name=str(n), since=began, started_at=began) for n in range(3)
    )
    for claim in gone, released, goes_on:
        machine.leases.commit(claim, [0])
    back_up(machine, scratch / "file")
    redis.client.flushall()
    add_lease(redis, began, began + 1800, id=released.id, name="1")  # here, and before the backup
    machine.leases.renew(goes_on)
    for _ in range(2):
        restore_backup(machine, scratch / "file")
    assert (names(machine), list(redis.leases().values())) == (["1", "0"], [goes_on.id])


def test_restored_history_is_kept_for_as_long_as_any(machine, redis, scratch):
    days_ago(redis, 90, 50, 10)
    back_up(machine, scratch / "file")
    machine.registry.set_policy("keep_history", str(5 * DAY), "a slip")
    restore_backup(machine, scratch / "file")
    assert names(machine) == ["90", "50", "10"]
    assert read_gaps(machine.connection) == [(0, history_begins(machine.connection))]

    for days, kept in (20, ["10"]), (5, []):
        machine.registry.set_policy("keep_history", str(days * DAY), "")
        migrate(machine.connection)
        assert names(machine) == kept
        assert read_gaps(machine.connection)[0][1] == pytest.approx(
            time.time() - days * DAY, abs=99
        )
    assert redis.client.keys("*restored*") == []


def test_a_restore_that_fills_redis_gives_the_room_back(machine, redis, scratch):
    for second in range(1, 3000):
        add_lease(redis, second, second + 1, name="x" * 1000)
    back_up(machine, scratch / "file")
    redis.client.flushall()
    redis.client.config_set("maxmemory", redis.client.info("memory")["used_memory"] + 2_000_000)
    with pytest.raises(AdmitError, match="the restore is not complete"):
        restore_backup(machine, scratch / "file")
    assert names(machine) == []
    redis.client.config_set("maxmemory", 0)
    restore_backup(machine, scratch / "file")
    assert len(names(machine)) == 2999


def test_only_jobs_that_are_over_come_back(machine, redis, scratch):
    store = JobStore(machine.connection, "user1")
    queued, runs, done, cancelled, ran_after_all = (
        Summary(letter * 12, "user1", "", 1.0, ("node0", "node1")) for letter in "abcde"
    )
    running = Attempt(1, "running", "node0", started_at=1.0)
    store.offer([queued, runs, done, cancelled, ran_after_all])
    store.report("node0", {runs.id: replace(runs, attempt=running)})
    store.report("node0", {done.id: replace(done, attempt=replace(running, state="done"))})
    for job in cancelled, ran_after_all:
        store.cancel(job, "user1", forced=False)
    back_up(machine, scratch / "file")

    redis.client.flushall()
    store.report("node1", {done.id: done})  # its copy, which waits for the other host's word
    store.report("node0", {ran_after_all.id: replace(ran_after_all, attempt=running)})
    restore_backup(machine, scratch / "file")
    found = store.read(store.ids())
    assert set(found) == {done.id, cancelled.id, ran_after_all.id}
    assert found[done.id].summary.attempt.state == "done"
    assert store.take(done.id, "node1").taken_by == "node0"
    assert (found[cancelled.id].is_written_off, found[ran_after_all.id].cancelled_by) == (
        True,
        None,
    )


@pytest.mark.parametrize(("epoch", "code"), [(0, "old"), (0, "new"), (7, "old")])
def test_a_restored_sweep_gives_way_to_a_later_run(machine, redis, scratch, epoch, code):
    store = SweepStore(machine.connection, "user1", "s")

    def terms(epoch, code):
        identity = records.to_record(Identity("user1", "s", "digest", 2, epoch))
        return {"identity": identity, "earlier": "", "runner": "r", "host": "node0"} | {
            "code": code,
            "code_id": code,
        }

    def report(joined_at, epoch, code, **more):
        usual = {"session": str(joined_at), "serial": 1, "patience_ms": 9000, "offset": 0}
        news = {"results": [], "running": [], "caught_up": True, "joined_at": joined_at}
        return store.report(**terms(epoch, code) | usual | news | more)

    joined_at = store.join(**terms(0, "old"), may_create=True, fingerprints="")["now"]
    result = {"trial": 0, "number": 1, "state": "done", "host": "node0", "token": "t"}
    report(joined_at, 0, "old", results=[result], leaving=True)
    back_up(machine, scratch / "file")
    redis.client.flushall()
    restore_backup(machine, scratch / "file")
    assert store.overview().counts["done"] == 1

    reply = report(joined_at + 1, epoch, code)
    assert (reply["verdict"], reply["code"], reply["done"]) == ("ok", code, 0 if epoch else 1)


@pytest.mark.parametrize(
    ("present", "saved", "restored"),
    [
        ({"admins": "a", "max_gpus": "1"}, {"admins": "a,b"}, {"admins": "a,b"}),
        ({"admins": "a"}, {"admins": "b"}, {"admins": "b,a"}),
        ({"admins": "a"}, {}, {"admins": "a"}),
        ({}, {"keep_history": "200"}, {"keep_history": "200"}),
        ({}, {"keep_history": "50"}, {}),
        ({"keep_history": "80"}, {"keep_history": "50"}, {"keep_history": "80"}),
    ],
)
def test_a_policy_neither_locks_its_restorer_out_nor_deletes_history(present, saved, restored):
    assert policy_to_restore(Policy(present), Policy(saved), "a", 100).values == restored
