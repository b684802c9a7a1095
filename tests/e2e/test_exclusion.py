"""No two jobs on one device, as judged by the jobs' own log."""

import os
import shutil
import signal
import time

import psutil
import pytest
from faults.checks import starts_soon_after

from support import until
from support.host import job

ONE_CARD = "[[gpu]]"


def stampede(host, count, users=(None,)):
    command = job(warm_up=0.15, work=0.05)
    counts = [2 if number % 3 == 0 else 1 for number in range(count)]
    jobs = [
        host.start("run", "-n", n, "--", *command, user=users[number % len(users)])
        for number, n in enumerate(counts)
    ]
    assert [process.err for process in jobs if process.ends(400)] == []
    runs = host.ledger.runs()
    assert sorted(len(run.uuids) for run in runs if run.end) == sorted(counts)
    assert host.ledger.overlaps() == 0
    host.assert_clean()
    return runs


# The full size takes minutes on two cores, so it is asked for: tests/run -m soak
SIZES = [24, pytest.param(200, marks=[pytest.mark.soak, pytest.mark.timeout(600)])]


@pytest.mark.parametrize("count", SIZES)
def test_jobs_started_at_once_never_overlap(make_host, any_redis, count):
    runs = stampede(make_host(8, any_redis), count)
    assert len({uuid for run in runs for uuid in run.uuids}) > 2
    assert not any_redis or any_redis.live_keys() == []


@pytest.mark.parametrize("count", SIZES)
def test_two_users_never_overlap(make_host, users, count):
    runs = stampede(make_host(8), count, users)
    assert {run.uid for run in runs} == set(users)


@pytest.mark.soak  # it tests the tests
def test_the_judge_sees_the_overlap_that_admit_prevents(host):
    for tag in "ab":
        host.spawn(*job(tag=tag, until=host.folder / "both.done"))
        host.running(tag)
    host.finish("both")
    until(lambda: all(run.end for run in host.ledger.runs()))
    assert host.ledger.overlaps() == 1


def test_containers_exclude_each_other_through_redis(make_host, redis):
    one = make_host("[[gpu]]\ncount = 2", redis)
    other = make_host(redis=redis, like=one)
    command = job(warm_up=0.2, work=0.02)
    jobs = [host.start("run", "--", *command) for _ in range(6) for host in (one, other)]
    assert [process.ends() for process in jobs] == [0] * 12
    assert len(one.ledger.runs()) == 12
    assert one.ledger.overlaps() == 0
    until(lambda: not redis.live_keys())


def test_containers_take_turns_in_order_of_arrival(make_host, redis):
    one = make_host(ONE_CARD, redis)
    other = make_host(redis=redis, like=one)
    one.hold("first", job_options={"warm_up": 0})
    second = other.wait_in_line("second")
    assert "held by" in second.err
    until(lambda: len(redis.client.hkeys(redis.keys.device(one.uuids[0]))) == 2)
    one.wait_in_line("third")
    one.finish("first", "second", "third")
    one.running("third")
    assert [run.tag for run in one.ledger.runs()] == ["first", "second", "third"]


def test_a_job_keeps_its_card_with_its_wrapper_and_stand_in_killed(make_host, any_redis):
    host = make_host(1, any_redis)
    # It never makes a context, so only its claim protects it.
    wrapper = host.hold("orphan", "--ttl", "1s", job_options={"warm_up": 600})
    host.kill_stand_ins()
    wrapper.kill()
    wrapper.wait()
    if any_redis:
        until(lambda: not any_redis.leases())
    orphan = host.running("orphan")
    assert "held by" in host.refuses("run", "--no-wait", "true", status=75)
    assert "end the job yourself" in host.refuses("cancel", orphan.lease)
    assert psutil.Process(orphan.pid).status() != psutil.STATUS_ZOMBIE

    host.wait_in_line("next")
    killed_at = time.time()
    os.kill(orphan.pid, signal.SIGKILL)
    starts_soon_after(host, "next", killed_at)


@pytest.mark.parametrize("victims", ["the job", "the job and its wrapper"])
def test_a_killed_jobs_card_comes_back_within_3_seconds(make_host, any_redis, victims):
    host = make_host(1, any_redis)
    wrapper = host.hold("victim", "--ttl", "1h")
    host.wait_in_line("next")
    killed_at = time.time()
    if victims == "the job":
        os.kill(host.running("victim").pid, signal.SIGKILL)
    else:
        os.killpg(wrapper.pid, signal.SIGKILL)
    starts_soon_after(host, "next", killed_at)
    assert wrapper.ends() == -signal.SIGKILL


def test_a_stopped_wrapper_keeps_its_card_and_gets_its_lease_back(make_host, redis):
    host = make_host(1, redis)
    wrapper = host.hold("frozen", "--ttl", "1s", job_options={"warm_up": 600})
    host.kill_stand_ins()
    wrapper.send_signal(signal.SIGSTOP)
    until(lambda: not redis.leases())
    host.refuses("run", "--no-wait", "true", status=75)
    until(lambda: host.devices()[0]["leases"][0]["stale"] == "orphaned")
    wrapper.send_signal(signal.SIGCONT)
    assert list(until(redis.leases).values()) == [wrapper.id]


def test_a_job_that_closes_low_descriptors_keeps_its_claim(make_host):
    host = make_host(1)
    script = "exec 3>/dev/null 4>&3 5>&3 6>&3 7>&3 8>&3 9>&3; echo ready >&2; sleep 600"
    wrapper = host.start("run", "--", "sh", "-c", script).says("ready")
    host.kill_stand_ins()
    wrapper.kill()
    wrapper.wait()
    assert host.states() == ["leased"]


def test_a_holder_and_a_waiter_outlive_the_deletion_of_the_claim_folder(make_host):
    host = make_host(ONE_CARD)
    host.hold("holder")
    host.wait_in_line("waiter")
    until(lambda: list((host.folder / "ctx").glob("GPU-*")))  # the live check covers the gap
    shutil.rmtree(host.lock_dir, ignore_errors=True)
    until(lambda: {name.rpartition(".")[2] for name in host.files()} >= {"hold", "wait"})
    host.finish("holder", "waiter")
    host.assert_clean()
    assert len(host.ledger.gaps()) == 1
    assert host.ledger.overlaps() == 0


def test_a_copy_of_the_folder_is_no_proof_of_death(make_host, redis):
    one = make_host(ONE_CARD, redis)
    other = make_host(redis=redis, like=one)
    holder = one.hold("holder", job_options={"warm_up": 600})
    other.lock_dir.mkdir()
    for claim in one.lock_dir.glob("*.hold"):
        shutil.copy(claim, other.lock_dir)
    other.refuses("run", "--no-wait", "true", status=75)
    assert list(redis.leases().values()) == [holder.id]


def test_as_many_no_wait_jobs_as_cards_all_start(make_host, any_redis):
    host = make_host(4, any_redis)
    for tag in "abcd":
        host.queue(tag, "--no-wait")
    assert len({host.running(tag).uuids[0] for tag in "abcd"}) == 4
