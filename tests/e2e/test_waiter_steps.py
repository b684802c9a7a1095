"""Waiters driven step by step in this process, on a clock that the test sets."""

import contextlib
import sys
import time

import pytest

from admit import Cancelled, Unavailable
from admit.admission.queue_entry import sleep_until_change
from admit.admission.request_context import RequestContext
from admit.admission.waiter import Waiter
from admit.claims import bell, claim_file
from admit.job.signals import Interrupted
from admit.machine.machine import Machine
from admit.model import timings
from admit.model.policy import HOLD_AFTER
from admit.model.request import parse_request
from support import until
from support.proxy import Proxy, is_commit


class SetClock:
    def __init__(self):
        self._began, self.seconds = time.time(), 0.0

    def monotonic(self):
        return self.seconds

    def time(self):
        return self._began + self.seconds


class Waits:
    """Several waits on one `Machine`, in one thread."""

    def __init__(self, settings, clock):
        self.clock, self.said = clock, []
        self.machine = Machine(settings, self.said.append)
        self.open, self.holders = {}, {}

    def ask(self, name, earlier=None, **options):
        if isinstance(self.clock, SetClock):
            self.clock.seconds += 0.001  # arrivals are in order
        request = parse_request(name=name, **options)
        waiter = self.open[name] = Waiter(
            self.machine, request, RequestContext({}), self.clock, earlier
        )
        self.step(name)
        return waiter

    def step(self, *names):
        for name in names or list(self.open):
            with contextlib.ExitStack() as leaving:
                leaving.push(waiter := self.open.pop(name))
                if holder := waiter.step():
                    self.holders[name] = holder
                else:
                    self.open[name] = waiter
                    leaving.pop_all()

    def pass_time(self, seconds):
        self.clock.seconds += seconds
        self.step()

    def release(self, name):
        self.holders[name].release("released")

    def close(self):
        for waiter in self.open.values():
            waiter.__exit__(None)
        for name in self.holders:
            self.release(name)
        self.machine.close()


@pytest.fixture
def make_waits():
    with contextlib.ExitStack() as stack:

        def make(host, clock=None, **settings):
            waits = Waits(host.settings(state_dir=host.folder, **settings), clock or SetClock())
            return stack.enter_context(contextlib.closing(waits))

        yield make


def test_one_thread_holds_many_waits_and_serves_them_in_order(make_host, make_waits, any_redis):
    host = make_host(1)
    waits = make_waits(host, time, redis_url=any_redis and any_redis.url)
    names = [f"job{number}" for number in range(6)]
    for name in names:
        waits.ask(name)
    assert [bool(waiter.entry.leader) for waiter in waits.open.values()] == [False] + [True] * 4
    assert waits.machine.helper.running, "a follower closed the helper that the front needs"
    for served, name in enumerate(names[:-1], 1):
        waits.release(name)
        while len(waits.holders) == served:
            sleep_until_change([waiter.entry for waiter in waits.open.values()])
            waits.step()
    assert list(waits.holders) == names


def after_one_job(make_waits, host, redis, clock=None):
    """A host's waits, after one has held a card and released it, and that one's last look."""
    waits = make_waits(host, clock, redis_url=redis.url)
    look = waits.ask("first").last_look
    waits.release("first")
    return waits, look


def test_a_wait_that_follows_another_asks_redis_only_to_commit(make_host, make_waits, redis):
    with contextlib.closing(Proxy(redis)) as network:
        waits, look = after_one_job(make_waits, make_host(1), network)
        requests = []
        network.holds = lambda request: bool(requests.append(request))
        with Waiter(
            waits.machine, parse_request(), RequestContext({}), waits.clock, look
        ) as waiter:
            waits.holders["second"] = waiter.step()
            assert all(map(is_commit, requests))
            assert len(redis.leases()) == 1


@pytest.mark.parametrize("news", ["drain", "holder", "waiter"])
def test_a_wait_that_follows_another_still_hears_from_other_folders(
    make_host, make_waits, redis, news
):
    host = make_host("[[gpu]]\n[[gpu]]", redis)
    other = make_host(redis=redis, like=host)
    other.env["ADMIT_HOST"] = host.name
    redis.client.hset(redis.keys.policy, "hold_after", "0")
    host.hold("blocker", "--devices", 1)
    waits, look = after_one_job(make_waits, host, redis, time)
    if news == "drain":
        other.admit("drain")
    elif news == "holder":
        other.hold("job", "--devices", 0, "--share", "1G")
    else:
        other.wait_in_line("job", "-n", 2)
        until(lambda: redis.client.hlen(redis.keys.device(host.uuids[0])))
    second = waits.ask("second", look)
    until(lambda: waits.step() or second.reason or "second" in waits.holders)
    assert "second" not in waits.holders


def test_a_wait_that_follows_another_obeys_a_new_policy(make_host, make_waits, redis):
    waits, look = after_one_job(make_waits, make_host(1), redis)
    redis.client.hset(redis.keys.policy, "default_time", "60")
    waits.ask("second", look)
    waits.pass_time(1)
    assert waits.holders["second"].claim.request.time_limit == 60


def test_a_step_with_nothing_due_asks_the_driver_nothing(make_host, make_waits):
    host = make_host('call_log = "calls"\n[[gpu]]')
    waits = make_waits(host)
    waits.ask("holder")
    waits.ask("waiter")
    before = (host.folder / "calls").read_text()
    waits.step()
    assert (host.folder / "calls").read_text() == before
    waits.pass_time(timings.FIRST_PAUSE)
    assert (host.folder / "calls").read_text() != before


def test_the_front_looks_ever_less_often_down_to_once_a_second(make_host, make_waits):
    waits = make_waits(make_host(1))
    waits.ask("holder")
    entry, pauses = waits.ask("waiter").entry, []
    for _ in range(7):
        pauses.append(entry.wake_at - waits.clock.seconds)
        waits.clock.seconds = entry.wake_at
        waits.step()
    assert pauses == pytest.approx([0.05, 0.1, 0.2, 0.4, 0.8, 1, 1])


def test_a_wait_gives_up_at_its_deadline_and_not_before(make_host, make_waits):
    host = make_host(1)
    waits = make_waits(host)
    waits.ask("holder")
    waits.ask("waiter", max_wait="1h")
    waits.pass_time(3599)
    with pytest.raises(Unavailable, match="within 1h: GPU 0 held by"):
        waits.pass_time(1.001)
    assert host.scan().waiters == []


def test_cards_are_kept_for_a_large_request_once_it_is_overdue(make_host, make_waits):
    host = make_host(2)
    host.hold("holder")  # elsewhere, since a process that holds a card may pass the overdue
    waits = make_waits(host)
    waits.ask("large", n=2)
    waits.pass_time(HOLD_AFTER - 1)
    waits.ask("early")
    waits.release("early")
    waits.pass_time(1)
    waits.ask("late")
    assert list(waits.holders) == ["early"]
    assert "kept for" in waits.said[-1]


def test_a_waiter_that_lets_its_turn_go_by_is_passed(make_host, make_waits):
    """Its heartbeat goes on, so only the time that its turn has lasted gives it away."""
    waits = make_waits(make_host(2))
    waits.ask("holder", n=2)
    slow = waits.ask("slow", n=2)
    waits.ask("next")
    waits.release("holder")
    waits.step("next")
    for seconds, served in ((timings.UNRESPONSIVE_AFTER - 0.5, False), (60, True)):
        waits.clock.seconds += seconds
        slow.entry.beat()
        waits.step("next")
        assert ("next" in waits.holders) == served


def test_memory_with_no_process_gets_a_grace_before_no_wait_gives_up(make_host, make_waits):
    waits = make_waits(make_host('[[gpu]]\nused = "9G"'))
    waits.machine.folder.cancel("0" * 12)  # the folder has just changed, as after a release
    waits.ask("waiter", max_wait=0)
    waits.pass_time(timings.GRACE_SECONDS - 0.1)
    with pytest.raises(Unavailable, match="in use outside admit"):
        waits.pass_time(0.2)


def test_a_wait_for_redis_blocks_no_other_wait_and_can_be_cancelled(make_host, make_waits, redis):
    host = make_host(1)
    waits = make_waits(host, redis_url=redis.url, on_outage="wait")
    redis.kill()
    first, second = waits.ask("first"), waits.ask("second")
    waits.machine.probe.read()  # every answer of the driver beats the heart of each wait
    seen = waits.machine.folder.live_waiters(host.scan())
    assert [claim.wait.unresponsive for claim in seen] == [True, True]
    waits.machine.folder.cancel(first.entry.claim.id)
    with pytest.raises(Cancelled):
        waits.step("first")
    assert second.entry.stands_aside
    redis.start()
    until(lambda: waits.pass_time(1) or waits.holders)
    assert list(redis.leases().values()) == [waits.holders["second"].claim.id]


def test_a_signal_at_any_line_that_makes_a_file_leaves_nothing_behind(make_host, make_waits):
    host, tried = make_host(1), set()
    machine = make_waits(host, time).machine

    def interrupt_at_a_new_line(frame, event, _):
        if frame.f_code.co_filename not in (bell.__file__, claim_file.__file__):
            return None
        place = frame.f_back.f_code, frame.f_back.f_lineno, frame.f_code, frame.f_lineno
        is_making = frame.f_code.co_name in ("__init__", "use_descriptor", "replace_whole")
        if event == "line" and is_making and (place := (*place, len(host.files()))) not in tried:
            tried.add(place)
            raise Interrupted(1)
        return interrupt_at_a_new_line

    holder, tracer = None, sys.gettrace()
    while not holder:
        assert host.files() == []
        waiter = Waiter(machine, parse_request(), RequestContext({}))
        with contextlib.suppress(Interrupted), waiter:
            sys.settrace(interrupt_at_a_new_line)
            try:
                holder = waiter.wait()
            finally:
                sys.settrace(tracer)
    holder.release("released")
    assert len(tried) > 30
