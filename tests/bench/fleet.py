"""1,000 full hosts and 10,000 waiters: the store's own calls, at the rates of real processes."""

import contextlib
import multiprocessing
import statistics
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
from bench import host_with_redis
from support.plain import gpu, holder, waiter

HOSTS, GPUS, WAITERS = 1000, 8, 10
WAITING_USERS = 30
TTL, EXPORTER_INTERVAL, JOB_SECONDS = 30, 10, 600
SECONDS = 30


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
            yield partial(self.leases.wait, claim, 3 * TTL, False), TTL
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
        fleet.publish(Readings(self.name, tuple(self.devices), seen), measured)


def play(settings, ready, behind):
    machine = Machine(settings)
    by_period = {}
    for host in [PlayedHost(number, machine) for number in range(HOSTS)]:
        for call, period in host.habits():
            by_period.setdefault(period, []).append(call)
    for period in (TTL, EXPORTER_INTERVAL):
        for call in by_period[period]:
            call()
    ready.set()
    began, done = time.monotonic(), dict.fromkeys(by_period, 0)
    while True:
        elapsed = time.monotonic() - began
        for period, calls in by_period.items():
            while done[period] < elapsed / period * len(calls):
                calls[done[period] % len(calls)]()
                done[period] += 1
        behind.value = time.monotonic() - began - elapsed
        time.sleep(0.001)


def grant_seconds(machine):
    began = time.perf_counter()
    with Waiter(machine, Request(), RequestContext({})) as asking:
        holder = asking.wait()
        seconds = time.perf_counter() - began
    holder.release("finished")
    time.sleep(0.02)
    return seconds


def status_seconds(host):
    began = time.perf_counter()
    shown = host.admit("status", "--all")
    seconds = time.perf_counter() - began
    assert f"node{HOSTS - 1}" in shown.out
    return seconds


def measure():
    with contextlib.ExitStack() as stack:
        pools = [stack.enter_context(host_with_redis(GPUS)) for _ in ("full", "empty")]
        host, redis = pools[0]
        redis.client.config_set("appendonly", "yes")
        context = multiprocessing.get_context("fork")
        ready, behind = context.Event(), context.Value("d", 0)
        settings = Settings(redis_url=redis.url, lock_dir=host.folder / "played")
        player = context.Process(target=play, args=(settings, ready, behind))
        player.start()
        stack.callback(player.kill)
        assert ready.wait(120)

        server = psutil.Process(redis.process.pid)
        server.cpu_percent()
        redis.client.config_resetstat()
        time.sleep(SECONDS)
        cpu = server.cpu_percent() / 100
        scripts = redis.client.info("commandstats")["cmdstat_evalsha"]
        if behind.value >= 1:
            return [("the traffic", f"{behind.value:.0f} s behind on this machine", "1 s", False)]
        machines = [Machine(h.settings(redis_url=r.url), keep_helper=True) for h, r in pools]
        rounds = [list(map(grant_seconds, machines)) for _ in range(200)]
        full, empty = map(statistics.median, zip(*rounds, strict=True))
        for machine in machines:
            machine.close()
        status = statistics.median(status_seconds(host) for _ in range(5))
    grant = f"{full * 1000:.1f} ms, {full / empty:.2f} times {empty * 1000:.1f} ms in an empty pool"
    load = f"{cpu:.0%} of a core, {scripts['usec'] / 1e6 / SECONDS:.0%} inside scripts"
    load += f" at {scripts['calls'] / SECONDS:.0f} a second"
    return [
        ("Redis CPU", load, "25%", cpu < 0.25),
        ("a grant", grant, "1.5 times", full <= 1.5 * empty),
        ("admit status --all", f"{status:.2f} s", "2 s", status < 2),
    ]
