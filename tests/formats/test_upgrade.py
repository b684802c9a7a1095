"""pip replaces an earlier release's files with these, under jobs that run and wait."""

import json
import signal

import pytest

from support import ROOT, until
from support.host import job
from support.installing import Environment
from support.release import (
    BEFORE_EXTENSION,
    BEFORE_FAIR_SHARE,
    BEFORE_SUBMIT,
    BEFORE_THE_FOLDERS,
    BEFORE_THE_PAGE,
    FIRST_RELEASE,
    source_of,
)
from support.submitting import crashes_of_runners

LATER_RELEASES = (
    BEFORE_THE_FOLDERS,
    BEFORE_SUBMIT,
    BEFORE_FAIR_SHARE,
    BEFORE_EXTENSION,
    BEFORE_THE_PAGE,
)
# What a running holder loads only if another user cancels its job, or some other lease lapses.
LATE_LOADS = """
import os, time
try:
    from admit.machine.machine import Machine
except ImportError:  # it was one module then
    from admit.machine import Machine
from admit.settings import load_settings

machine = Machine(load_settings())
machine.leases
print("ready", flush=True)
while not os.path.exists("upgraded"):
    time.sleep(0.05)
machine.registry.policy()
machine.leases.record_expiries()
"""


@pytest.mark.timeout(300)
@pytest.mark.parametrize(
    "release",
    [
        FIRST_RELEASE,
        *(pytest.param(r, marks=pytest.mark.soak) for r in LATER_RELEASES),
    ],
)
def test_jobs_end_as_they_should_after_an_upgrade_in_place(make_host, redis, tmp_path, release):
    environment = Environment(tmp_path / "env", borrow=True)
    environment.install(source_of(release, tmp_path / "release"))
    admit, host = environment.programs / "admit", make_host(5, redis)

    def start(tag, device, *options, way="run", **work):
        options = "--devices", device, "--ttl", "1h", "--name", tag, *options
        return host.spawn(admit, way, *options, "--", *job(tag=tag, **work))

    def start_and_pause(tag, *arguments, after="", **work):
        """Its admit is stopped, so that no limit can strike before the upgrade is over."""
        process = start(tag, *arguments, **work)
        host.running(tag)
        until(lambda: any(c.name == tag and c.pid != process.pid for c in host.scan().held))
        process.says(after).send_signal(signal.SIGSTOP)
        return process

    limited = start_and_pause("limited", 0, "--time-limit", "6s", work=600)
    idle = start_and_pause("idle", 1, "--idle-timeout", "8s", after="will be reclaimed", idle=600)
    sweep = start_and_pause("sweep", 4, "--count", 1, "--time-limit", "6s", way="sweep", work=600)
    plain = start_and_pause("plain", 2, until=host.folder / "plain.done", status=7)
    queued = start("queued", 2, "--time-limit", "1s", work=600).says("is waiting")
    (host.folder / "late.py").write_text(LATE_LOADS)
    late = host.spawn(environment.programs / "python", "late.py")
    until(lambda: late.out, what=lambda: late.err)
    orphan = None
    if release != FIRST_RELEASE:
        orphan = start("orphan", 3, "--time-limit", "6s", work=600)
        until(lambda: any(stand_in.ppid() == orphan.pid for stand_in in host.stand_ins()))
        orphan.send_signal(signal.SIGSTOP)

    environment.install(ROOT)
    assert not (environment.packages / "admit/waiter.py").exists()
    assert all(process.poll() is None for process in (limited, idle, sweep, plain, queued))
    redis.client.script_flush()
    (host.folder / "upgraded").touch()
    host.finish("plain")
    for process in (limited, idle, sweep, plain):
        process.send_signal(signal.SIGCONT)
    if orphan:
        orphan.kill()

    statuses = {limited: 124, idle: 124, sweep: 1, plain: 7, queued: 124, late: 0}
    for process, status in statuses.items():
        assert process.ends() == status, process.err
        assert "Traceback" not in process.err
    assert "the time limit of 6s is up" in limited.err
    host.assert_clean()
    assert redis.leases() == {}
    report = host.spawn(admit, "report", "--json")
    assert report.ends() == 0, report.err
    endings = {name: n for name, n in json.loads(report.out)["total"]["endings"].items() if n}
    assert endings == {"time_limit": 4 if orphan else 3, "idle": 1, "failed": 1}


@pytest.mark.soak
@pytest.mark.parametrize("release", [BEFORE_FAIR_SHARE, BEFORE_EXTENSION])
def test_an_earlier_runner_starts_its_first_job_after_an_upgrade(
    make_host, redis, tmp_path, release
):
    environment = Environment(tmp_path / "env", borrow=True)
    environment.install(source_of(release, tmp_path / "release"))
    admit, host = environment.programs / "admit", make_host(1, redis)
    gate = "-n0", "sh", "-c", "touch began; until [ -e open ]; do sleep 0.1; done"
    assert host.spawn(admit, "submit", "--name", "gate", *gate).ends() == 0
    assert host.spawn(admit, "submit", "--after", "gate", *job(tag="late")).ends() == 0
    until((host.folder / "began").exists)
    environment.install(ROOT)
    (host.folder / "open").touch()
    host.running("late")
    host.assert_clean()
    assert not crashes_of_runners(host.folder)
