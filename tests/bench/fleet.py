"""1,000 full hosts and 10,000 waiters: the store's own calls, at the rates of real processes.

The yardstick is a pool of 10 hosts whose time runs 100 times as fast, so that it makes the same
calls. A machine that can't keep up plays both more slowly, and CPU is counted by the played second.
"""

import contextlib
import multiprocessing
import time
from dataclasses import replace
from functools import partial

import psutil

from admit.admission.request_context import RequestContext
from admit.admission.waiter import Waiter
from admit.machine.machine import Machine
from admit.model.policy import Policy
from admit.model.readings import Activity, LeaseObservation, Readings
from admit.model.request import Request
from admit.model.timings import RECONCILE_SECONDS_WHEN_FULL
from admit.settings import Settings
from admit.store.fleet import Fleet
from admit.store.recent_use import read_standing, read_standings
from admit.sweep.progress import active_sweeps
from admit.util.ids import new_id
from bench import host_with_redis, in_turns, of_a_core, remark, row
from support import until
from support.plain import gpu, holder, waiter

HOSTS, FEW_HOSTS, GPUS, WAITERS = 1000, 10, 8, 10
WAITING_USERS = 30
TTL, EXPORTER_INTERVAL, JOB_SECONDS = 30, 10, 600
SECONDS, LONGEST_STEP = 15, 0.01
LASTING = 3600
"""For how long records last, so that none lapses however slowly the pool is played."""


class PlayedHost:
    def __init__(self, number, machine):
        self.name, self.machine, self.leases = f"node{number}", machine, machine.leases
        self.devices = [
            gpu(i, uuid=f"GPU-{number:08x}-0000-0000-0000-{i:012x}") for i in range(GPUS)
        ]
        self.uuids = tuple(device.uuid for device in self.devices)
        self.user = f"user{number % 200}"
        now = time.time()
        usual = {"host": self.name, "name": "train.py", "namespace": "default", "since": now}
        usual |= {"folder": "0123abcd-fe00-20c209", "pid": 1, "holder_pid": 1, "pid_namespace": 1}
        usual["ttl"] = LASTING
        self.holders = [holder([d], self.user, started_at=now, **usual) for d in self.devices]
        why = f"GPU 0,1,2,3,4,5,6,7 held by {self.user} (train.py)"
        self.waiters = [
            waiter(self.devices, f"user{(number + n) % WAITING_USERS}").changed(reason=why, **usual)
            for n in range(WAITERS)
        ]
        for claim in self.holders:
            self.leases.commit(claim, [0])

    def habits(self):
        """Each call, and the seconds between two of it."""
        for slot in range(GPUS):
            yield partial(self.renew, slot), TTL / 3
            yield partial(self.hand_over, slot), JOB_SECONDS
        for claim in self.waiters:
            yield partial(self.leases.wait, claim, LASTING, False), TTL
        yield self.look, RECONCILE_SECONDS_WHEN_FULL
        yield self.export, EXPORTER_INTERVAL
        yield partial(Fleet(self.machine.connection).live_hosts, 60), 60

    def renew(self, slot):
        self.leases.renew(self.holders[slot])

    def hand_over(self, slot):
        self.leases.release(replace(self.holders[slot], ended="finished", ended_at=time.time()))
        self.look()
        self.holders[slot] = replace(self.holders[slot], id=new_id(), token=new_id())
        assert self.leases.commit(self.holders[slot], [0])
        for _ in ("released", "joined", "started"):
            read_standing(self.machine.connection, self.user)

    def look(self):
        users = [claim.user for claim in self.waiters]
        self.leases.look(self.name, self.uuids, [claim.id for claim in self.holders], users)

    def export(self):
        fleet, ids = Fleet(self.machine.connection), [claim.id for claim in self.holders]
        self.look()
        self.machine.registry.find(ids)
        active_sweeps(self.machine)
        users = [self.user, *(claim.user for claim in self.waiters)]
        read_standings(self.machine.connection, Policy(), users)
        list(fleet.endings(self.name, f"{round(time.time() * 1000)}-0"))
        seen = tuple(LeaseObservation(c.id, c.devices[0], (1,), time.time()) for c in self.holders)
        measured = dict.fromkeys(ids, Activity(1.0, 1.0, time.time()))
        fleet.publish(Readings(self.name, tuple(self.devices), seen, fresh_for=LASTING), measured)


def play(settings, count, played):
    """Make the calls of HOSTS hosts, on `count` of them. `played` is the seconds played so far."""
    machine = Machine(settings)
    by_period = {}
    for host in [PlayedHost(number, machine) for number in range(count)]:
        for call, period in host.habits():
            by_period.setdefault(period, []).append(call)
    for period in (TTL, EXPORTER_INTERVAL):
        for call in by_period[period]:
            call()
    began, done = time.monotonic(), dict.fromkeys(by_period, 0)
    while True:
        now = min(time.monotonic() - began, played.value + LONGEST_STEP)
        for period, calls in by_period.items():
            while done[period] < now / period * len(calls) * HOSTS / count:
                calls[done[period] % len(calls)]()
                done[period] += 1
        played.value = now
        time.sleep(0.001)


@contextlib.contextmanager
def played_pool(count):
    with host_with_redis(GPUS) as (host, redis):
        redis.client.config_set("appendonly", "yes")
        context = multiprocessing.get_context("fork")
        played = context.RawValue("d", 0)
        settings = Settings(redis_url=redis.url, lock_dir=host.folder / "played")
        player = context.Process(target=play, args=(settings, count, played))
        player.start()
        try:
            until(lambda: played.value or not player.is_alive(), 600)
            yield host, redis, played
            assert player.is_alive()
        finally:
            player.kill()
            player.join()


def load_on(redis, played):
    """Redis's CPU for each played second, and a description of the traffic."""
    server = psutil.Process(redis.process.pid)
    redis.client.config_resetstat()
    used, began = sum(server.cpu_times()[:2]), played.value
    time.sleep(SECONDS)
    used, seconds = sum(server.cpu_times()[:2]) - used, played.value - began
    scripts = redis.client.info("commandstats")["cmdstat_evalsha"]
    traffic = f"{scripts['calls'] / seconds:,.0f} scripts a second"
    traffic += f", which take {of_a_core(scripts['usec'] / 1e6 / seconds)}"
    return used / seconds, f"{traffic}; played at {seconds / SECONDS:.0%} of real time"


def grant_seconds(machine):
    began = time.perf_counter()
    with Waiter(machine, Request(), RequestContext({})) as asking:
        holder = asking.wait()
        seconds = time.perf_counter() - began
    holder.release("finished")
    time.sleep(0.02)
    return seconds


def status_seconds(host, expected):
    began = time.perf_counter()
    shown = host.admit("status", "--all")
    seconds = time.perf_counter() - began
    assert expected in shown.out
    return seconds


def measure():
    with played_pool(FEW_HOSTS) as (_, redis, played):
        few, _ = load_on(redis, played)
    with played_pool(HOSTS) as (host, redis, played), host_with_redis(GPUS) as (alone, its_redis):
        cpu, traffic = load_on(redis, played)
        yield remark("the traffic", traffic)
        yield row("Redis CPU", cpu, few, f"for the same calls on {FEW_HOSTS} hosts", 1.5, of_a_core)
        with (
            Machine(host.settings(redis_url=redis.url), keep_helper=True) as full,
            Machine(alone.settings(redis_url=its_redis.url), keep_helper=True) as empty,
        ):
            grants = in_turns(*(partial(grant_seconds, m) for m in (full, empty)), rounds=200)
        yield row("a grant", *grants, "in an empty pool", 1.5)
        statuses = in_turns(
            partial(status_seconds, host, f"node{HOSTS - 1}"),
            partial(status_seconds, alone, "No host"),
            rounds=5,
        )
        yield row("admit status --all", *statuses, "in an empty pool", 10)
