"""This release and 0.1 on one host and in one pool."""

import json

import pytest
from exporter.harness import Exporter

import admit
from support.host import job, playing
from support.release import (
    BEFORE_EXTENSION,
    BEFORE_FAIR_SHARE,
    BEFORE_SUBMIT,
    FIRST_RELEASE,
    source_of,
)
from support.sshd import Network
from support.submitting import becomes, submit, submit_held


@pytest.fixture
def old(scratch):
    """The variables that make a command release 0.1's."""
    source = source_of(FIRST_RELEASE, scratch / "release")
    return {"PYTHONPATH": f"{source}:{source}/exporter"}


def test_their_jobs_share_a_queue_with_no_overlap(make_host, any_redis, old):
    host = make_host(2, any_redis)
    assert admit.__version__ not in host.admit("--version", env=old).out
    command = job(warm_up=0.1, work=0.05)
    jobs = [
        host.start("run", "-n", count, "--", *command, env=release)
        for count in (1, 2, 1, 1, 2)
        for release in (old, {})
    ]
    assert [process.ends() for process in jobs] == [0] * 10
    assert (len(host.ledger.runs()), host.ledger.overlaps()) == (10, 0)
    host.assert_clean()


@pytest.mark.parametrize("maker", ["old", "new"])
def test_each_reads_and_ends_what_the_other_made(make_host, redis, old, maker):
    host = make_host(3, redis)
    one, other = (old, {}) if maker == "old" else ({}, old)
    exporter = Exporter(host, env=other)
    holder = host.hold("job", "--devices", 0, env=one)
    host.admit("reserve", "--devices", 1, env=one)
    host.admit("drain", "--devices", 2, env=one)
    assert host.states(env=other) == ["leased", "leased", "drained"]
    exporter.shows(lambda scrape: scrape.states == ["leased", "leased", "drained"])
    assert [found["host"] for found in host.status("--all", env=one)["hosts"]] == [host.name]
    for command in (["cancel", holder.id], ["release"], ["undrain"]):
        host.admit(*command, env=other)
    holder.ends()
    for release in (one, other):
        assert host.states(env=release) == ["free"] * 3
        assert json.loads(host.admit("report", "--json", env=release).out)["total"]["leases"] == 2


@pytest.mark.parametrize("release", [FIRST_RELEASE, BEFORE_SUBMIT])
def test_submitted_jobs_beside_a_release_that_has_none(make_host, redis, scratch, release):
    old = {"PYTHONPATH": str(source_of(release, scratch / "release"))}
    host, far = make_host(1, redis), make_host(1, redis)
    held = submit_held(host, "held")
    lease = host.running("held").lease
    first = submit(host, *job(tag="first"))
    becomes(host, first, "queued")
    run = host.start("run", *job(tag="run"), env=old).says("is waiting")
    last = submit(host, *job(tag="last"))
    assert host.states(env=old) == ["leased"]
    host.admit("cancel", lease, env=old)
    host.admit("wait", first, last)
    assert run.ends() == 0
    becomes(host, held, "cancelled")
    assert [r.tag for r in host.ledger.runs()][:2] == ["held", "first"]
    assert (len(host.ledger.runs()), host.ledger.overlaps()) == (4, 0)

    far.env |= old
    Network(scratch / "network", [far], [host])
    assert "earlier release" in host.refuses("submit", "--on", far.name, "true")


@pytest.mark.parametrize("release", [FIRST_RELEASE, BEFORE_FAIR_SHARE])
def test_all_go_by_arrival_while_an_earlier_waiter_is_queued(make_host, redis, scratch, release):
    old = {"PYTHONPATH": str(source_of(release, scratch / "release"))} | playing("old")
    heavy, light = playing("heavy"), playing("light")
    host = make_host(2, redis)
    redis.client.hset(redis.keys.policy, "hold_after", "0")
    host.hold("holder", env=heavy)
    host.wait_in_line("heavy1", "-n", 2, env=heavy)
    host.wait_in_line("light1", "-n", 2, env=light)
    host.wait_in_line("old", "-n", 2, env=old)
    host.wait_in_line("heavy2", "-n", 2, env=heavy)
    host.wait_in_line("fresh", "--time-limit", "1m", env=playing("fresh"))
    host.finish("heavy1", "light1", "old", "heavy2", "fresh", "holder")
    host.assert_clean()
    tags = [run.tag for run in host.ledger.runs()]
    assert tags == ["holder", "heavy1", "light1", "old", "fresh", "heavy2"]


@pytest.mark.parametrize(
    "release", [FIRST_RELEASE, pytest.param(BEFORE_EXTENSION, marks=pytest.mark.soak)]
)
def test_a_sweep_is_shared_and_grows_once_the_earlier_runner_has_left(
    make_host, redis, scratch, release
):
    old_host, new_host = make_host(1, redis), make_host(1, redis)
    old_host.env["PYTHONPATH"] = str(source_of(release, scratch / "release"))

    def sweep(count, *options):
        command = job(tag="{x}", until=old_host.folder / "all.done")
        return "sweep", "--name", "s", "--grid", f"x=1..{count}", *options, "--", *command

    earlier = old_host.start(*sweep(2))
    old_host.running("1")
    present = new_host.start(*sweep(2))
    new_host.running("2")
    assert "earlier admit" in new_host.refuses(*sweep(3, "--extend"))
    old_host.finish("all")
    assert (earlier.ends(), present.ends()) == (0, 0)
    new_host.admit(*sweep(3, "--extend"))
    assert [run.tag for run in new_host.ledger.runs()] == ["2", "3"]
    trials = json.loads(new_host.admit("results", "s", "--json").out)["trials"]
    assert [trial["state"] for trial in trials] == ["done"] * 3
    assert old_host.status("--sweep", "s")["counts"]["done"] == 3
