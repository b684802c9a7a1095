"""Order, fairness and what waiters say."""

import signal
import time

import pytest

from support import until


def order(host):
    return [run.tag for run in host.ledger.runs()]


def test_waiters_start_by_priority_and_then_by_arrival(make_host, any_redis):
    host = make_host(1, any_redis)
    host.hold("holder")
    for tag, priority in (("low", "low"), ("a", "normal"), ("b", "normal"), ("high", "high")):
        host.wait_in_line(tag, "--priority", priority)
    assert [waiter["name"] for waiter in host.status()["queue"]] == ["high", "a", "b", "low"]
    until(lambda: len(host.helpers()) == 1)
    host.finish("low", "a", "b", "high", "holder")
    host.assert_clean()
    assert order(host) == ["holder", "high", "a", "b", "low"]


def test_a_waiter_says_once_who_is_in_the_way_and_again_on_change(make_host):
    host = make_host(1)
    host.hold("first")
    host.wait_in_line("second")
    third = host.wait_in_line("third")
    host.finish("first")
    third.says("(second)")
    host.finish("second", "third")
    third.ends()
    said = [line.partition(f"{third.id} ")[2] for line in third.err.splitlines()]
    assert said[0].startswith("is waiting for 1 GPU: GPU 0 held by ")
    assert said[0].endswith(" (first); 1 ahead in the queue")
    assert said[-2].endswith(" (second)")
    assert said[-1] == "runs on simulated GPU 0"
    assert len(set(said)) == len(said)


def test_a_small_job_passes_a_large_one_until_hold_after(make_host, redis):
    host = make_host(2, redis)
    host.hold("holder")
    host.wait_in_line("large", "-n", 2)
    host.admit("run", "--no-wait", "true")
    host.admit("policy", "set", "hold_after", "0")
    assert "kept for" in host.wait_in_line("small").err
    host.finish("small", "large", "holder")
    host.assert_clean()
    assert order(host) == ["holder", "large", "small"]


def test_a_stopped_waiter_is_passed_and_keeps_its_place(make_host):
    host = make_host(1)
    host.hold("holder")
    stopped = host.wait_in_line("stopped")
    host.wait_in_line("passer")
    host.wait_in_line("last")
    stopped.send_signal(signal.SIGSTOP)
    host.finish("holder")
    host.running("passer")
    stopped.send_signal(signal.SIGCONT)
    stopped.says("(passer)")
    host.finish("last", "stopped", "passer")
    host.assert_clean()
    assert order(host) == ["holder", "passer", "stopped", "last"]


def test_a_killed_waiter_holds_nobody_up(make_host):
    host = make_host(1)
    host.hold("holder")
    killed = host.wait_in_line("killed")
    host.wait_in_line("next")
    killed.kill()
    host.finish("holder")
    assert host.running("next")


def test_a_waiter_for_another_card_is_not_held_up(host):
    host.hold("holder", "--devices", 0)
    host.wait_in_line("picky", "--devices", 0)
    assert host.admit("run", "--no-wait", "printenv", "CUDA_VISIBLE_DEVICES").out == "1\n"


def test_giving_up_and_falling_back(make_host, redis):
    host = make_host(1, redis)
    host.hold("holder")
    before = host.files(), sorted(redis.live_keys())
    assert "now: GPU 0 held by" in host.refuses("run", "--no-wait", "true", status=75)
    assert "within 0.2s" in host.refuses("run", "-q", "--max-wait", "0.2s", "true", status=75)
    fallen = host.admit("run", "--no-wait", "--fallback", "cpu", "printenv", "CUDA_VISIBLE_DEVICES")
    assert fallen.out == "\n"
    assert "running on the CPU" in fallen.err
    assert (host.files(), sorted(redis.live_keys())) == before


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_while_waiting_leaves_nothing(make_host, redis, number):
    host = make_host(1, redis)
    holder = host.hold("holder")
    waiter = host.wait_in_line("waiter")
    until(lambda: redis.client.hexists(redis.keys.claims, waiter.id))
    waiter.send_signal(number)
    assert waiter.ends() == -number
    assert waiter.err.count("\n") == 1
    assert redis.client.hkeys(redis.keys.claims) == [holder.id]
    assert not any(name.startswith(waiter.id) for name in host.files())
    until(lambda: not host.helpers())


def test_cancel_ends_a_wait_and_a_job(make_host):
    host = make_host(1)
    holder, waiter = host.hold("holder"), host.wait_in_line("waiter")
    host.admit("cancel", waiter.id[:6].upper())
    assert waiter.ends() == 125
    assert "cancelled by" in waiter.err
    host.admit("cancel", holder.id)
    assert holder.ends() == -signal.SIGTERM
    assert "may have ended" in host.refuses("cancel", holder.id)
    host.assert_clean()


def test_cancel_reaches_another_machine(make_host, redis):
    there, here = make_host(1, redis), make_host(1, redis)
    holder, waiter = there.hold("holder", "--ttl", "3s"), there.wait_in_line("w", "--ttl", "1s")
    for process, status in ((waiter, 125), (holder, -signal.SIGTERM)):
        until(lambda process=process: redis.client.hexists(redis.keys.claims, process.id))
        assert f"asked {there.name}" in here.admit("cancel", process.id).err
        assert process.ends() == status
    assert redis.live_keys() == []


def test_with_no_admins_only_root_may_end_another_users_job(host, users):
    holder = host.hold("holder", user=users[0])
    assert "add --force" in host.refuses("cancel", holder.id, user=users[1])
    assert "only the admins" in host.refuses("cancel", "--force", holder.id, user=users[1])
    host.admit("cancel", "--force", holder.id)
    assert holder.ends() == -signal.SIGTERM
    assert "cancelled by root" in holder.err


def test_a_waiter_far_back_moves_up_when_all_before_it_are_killed(make_host):
    host = make_host(1)
    host.hold("holder")
    crowd = [host.start("run", "true") for _ in range(18)]
    for process in crowd:
        process.says("is waiting")
    last = host.wait_in_line("last")
    until(lambda: (host.lock_dir / f"{last.id}.wait").stat().st_mtime > time.time())
    for process in crowd:
        process.kill()
    host.finish("holder")
    assert host.running("last")
