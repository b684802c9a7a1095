"""This release and 0.1 on one host and in one pool."""

import json

import pytest
from exporter.harness import Exporter

import admit
from support.host import job
from support.release import FIRST_RELEASE, source_of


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
