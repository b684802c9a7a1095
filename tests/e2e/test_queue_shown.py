"""What is shown of the queue: kept devices, estimates, preemptible work, recent use and places."""

import json
import os
import signal
import time
from dataclasses import replace

import pytest
from exporter.harness import Exporter

from admit.batch.commands.positions import HostQueue
from admit.batch.records.lookup import FoundJob
from admit.machine.machine import Machine
from admit.model.job import JobRecord
from admit.model.policy import Policy
from admit.model.readings import KeptDevice, Readings
from admit.model.request import parse_request
from admit.model.standing import Standing
from admit.store.fleet import Fleet
from admit.util.users import current_user
from admit.views.fleet import fleet_status
from admit_exporter.sources.redis import RedisReader
from support import until
from support.plain import gpu, holder, waiter

RECENT_USE = "admit_user_recent_use_gpu_seconds"


def acting(user):
    return {"ADMIT_SIMULATE_USER": user}


def squeezed(text):
    return " ".join(text.split())


@pytest.fixture
def machine(host, redis):
    with Machine(host.settings(redis_url=redis.url)) as opened:
        yield opened


def test_a_kept_device_is_shown_as_kept_and_offered_nowhere(make_host, redis):
    host = make_host(2, redis)
    host.env |= acting("admin")
    redis.client.hset(redis.keys.policy, mapping={"hold_after": "0", "weight:vision": "2"})
    exporter = Exporter(host)
    host.hold("train", "--devices", 0, "--time-limit", "2h", env=acting("vision"))
    host.wait_in_line("wide", "-n", 2, env=acting("speech"))

    scrape = exporter.shows(
        lambda s: (
            s.value("admit_device_kept", device="1")
            and s.value(RECENT_USE, user="vision")
            and s.find(RECENT_USE, user="speech")
        )
    )
    assert (scrape.states, scrape.value("admit_device_kept", device="0")) == (["leased", "free"], 0)
    assert scrape.value("admit_device_keeper_info", user="speech", name="wide") == 1
    assert [s.value for s in scrape.find("admit_device_share_room_bytes")] == [0, 0]
    assert scrape.value(RECENT_USE, user="speech") == 0
    assert scrape.value("admit_user_weight", user="vision") == 2

    until(lambda: redis.client.get(redis.keys.readings(host.name)).count("kept"))
    for arguments in ((), ("--all",)):
        table = squeezed(host.admit("status", *arguments).out)
        for words in (
            "0 of 2 free, 1 kept",
            "for speech wide",
            "ends within",
            "could start within",
        ):
            assert words in table
    report = host.admit("doctor", "--self-test").out
    assert "GPU 1 is kept for speech (wide)" in report
    assert "no device is free" in report
    exporter.stop()


def test_the_pool_drops_a_keeper_that_has_gone_since_the_reading(machine):
    devices = gpu(0), gpu(1)
    waiting, gone = (replace(waiter(devices), host="node") for _ in range(2))
    machine.leases.wait(waiting, 60, contested=False)
    kept = KeptDevice(devices[0].uuid, waiting.id), KeptDevice(devices[1].uuid, gone.id)
    Fleet(machine.connection).publish(Readings("node", devices, kept=kept))
    shown = fleet_status(machine).hosts[0].devices
    assert [(d.state, d.kept_for) for d in shown] == [("free", waiting.id), ("free", None)]


def test_with_no_redis_use_is_this_hosts_and_leaves_out_preemptible_work(make_host):
    host = make_host(1)
    host.env |= acting("admin") | {"ADMIT_HALF_LIFE": "2d"}
    exporter = Exporter(host)
    host.hold("scan", "--preemptible", env=acting("speech"))
    scrape = exporter.shows(lambda s: s.value("admit_lease_preemptible_gpus", name="scan") == 1)
    assert (scrape.value("admit_lease_gpus"), scrape.value(RECENT_USE, user="speech")) == (1, 0)
    assert "speech scan preemptible" in squeezed(host.admit("status").out)

    train = host.hold("train", env=acting("vision"))
    scrape = exporter.shows(
        lambda s: s.endings == {"preempted": 1} and s.value(RECENT_USE, user="vision")
    )
    assert scrape.value("admit_lease_preemptible_gpus", name="train") == 0
    shown = json.loads(host.admit("policy", "show", "--json").out)
    assert (shown["half_life"], [use["user"] for use in shown["recent_use"]]) == (
        172800,
        ["vision"],
    )

    # Its standing still has the rate of a running job.
    os.killpg(train.pid, signal.SIGKILL)
    before = exporter.shows(lambda s: "died" in s.endings).total(RECENT_USE)
    assert exporter.after_cycles().total(RECENT_USE) <= before
    exporter.stop()


def record_use(redis, **hours):
    at = round(time.time() * 1000)
    redis.client.hset(
        redis.keys.recent_use, mapping={user: f"{n * 3600} 0 {at}" for user, n in hours.items()}
    )


def test_the_policy_lists_recent_use_in_the_order_of_the_queue(make_host, redis):
    record_use(redis, vision=30, speech=20, gone=0, **{"[red]\x1b[2J": 90})
    redis.client.hset(redis.keys.policy, "weight:vision", "2")
    host = make_host(1, redis)
    uses = json.loads(host.admit("policy", "show", "--json").out)["recent_use"]
    assert uses[0] == {"user": "vision", "gpu_seconds": pytest.approx(108000, 0.01), "weight": 2}
    assert [use["user"] for use in uses[1:]] == ["speech", "[red]\x1b[2J"]
    rows = [line.split() for line in host.admit("policy").out.splitlines()[-3:]]
    assert [(row[0], round(float(row[1])), row[2], round(float(row[3]))) for row in rows] == [
        ("vision", 30, "2", 15),
        ("speech", 20, "1", 20),
        (r"[red]\x1b[2J", 90, "1", 90),
    ]


def test_only_a_few_hosts_repeat_the_use_of_those_who_are_elsewhere(redis, machine):
    record_use(redis, here=1, elsewhere=2)
    machine.leases.renew(holder([gpu(0)], user="here", ttl=600.0))
    for name in "abcd":
        Fleet(machine.connection).publish(Readings(name))

    def reported_by(name):
        with Machine(replace(machine.settings, host=name)) as other:
            reading = RedisReader(other, lambda: (gpu(0).uuid,)).read()
        return [use.user for use in reading.recent_use]

    assert (reported_by("c"), reported_by("d")) == (["here", "elsewhere"], ["here"])
    redis.client.zincrby(redis.keys.hosts, -600_000, "a")  # it has been silent for ten minutes
    assert reported_by("d") == ["here", "elsewhere"]


def submitted(at, **options):
    request = parse_request(**options)
    record = JobRecord(f"{at:012x}", current_user(), at, ("true",), "/", 0, request, "node")
    return FoundJob(record.summary(None), record, None, False, False, ())


def test_a_jobs_place_follows_the_order_of_the_queue():
    jobs = [
        submitted(1, preemptible=True),
        submitted(2),
        submitted(3),
        submitted(4, priority="high"),
    ]
    light = waiter([gpu(0)], user="light", since=9.0).changed(count=10)
    # Only the first of this user's hundred jobs has risen, by one level.
    heavy = waiter([gpu(0)], user="heavy").changed(count=100, oldest_at=time.time() - 90000)
    uses = {"light": 1, current_user(): 50, "heavy": 100}
    standings = {user: Standing(use, at=time.time()) for user, use in uses.items()}

    def ahead(*waiters):
        queue = HostQueue(waiters, jobs, Policy(standings=standings))
        return [queue.count_ahead(job) for job in jobs]

    assert ahead(light, heavy) == [113, 12, 13, 0]
