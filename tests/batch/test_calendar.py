"""Bookings on other hosts, and hosts with owners."""

import json
import shutil

from support import until
from support.host import job, playing
from support.sshd import on_far_host
from support.submitting import becomes, submit

OWNER, GUEST = 1, 61001
"""The first is the account `daemon`, whose group has that name too."""


def test_a_booking_on_any_host_is_where_nobody_is_in_the_way_and_jobs_follow_it(make_lab):
    lab = make_lab(2)
    login, (busy, idle) = lab.login, lab.hosts
    busy.hold("long")
    first = login.admit("reserve", "--begin", "+2s", "--on", "any")
    assert f"of {idle.name} from" in first.err
    second = login.admit("reserve", "--begin", "+10m", "--for", "2h", "--on", "any")
    assert "may still be there" in second.err
    refusal = login.refuses("reserve", "--begin", "+20m", "--on", "any")
    assert f"{idle.name}: too few devices are free then" in refusal
    assert "the first time that would do" in refusal
    sent = submit(login, "--in", first.id, "--", *on_far_host(job(tag="inside")))
    becomes(login, sent, "done")
    becomes(login, login.admit("retry", sent).out.strip(), "done")
    assert len(idle.ledger.runs("inside")) == 2
    login.admit("extend", first.id, "--for", "1h")
    login.admit("release", second.id)
    (left,) = login.status("--all")["bookings"]
    assert (left["host"], left["devices"]) == (idle.name, ["0"])
    assert left["until"] - left["begins_at"] == 7200
    lab.network.stop(busy)
    assert busy.name in login.refuses("reserve", "--begin", "+5h", "--on", busy.name)
    assert busy.status()["bookings"] == []


def test_a_guests_sweep_fills_a_groups_host_and_gives_way_to_an_owner(make_host, redis, users):
    host = make_host(2, redis)
    host.admit("policy", "set", "max_gpus", 1)
    assert "no group" in host.refuses(
        "policy", "set", "owners", "@nix", "--host", "node0", status=2
    )
    host.admit("policy", "set", "owners", "@daemon", "--host", "NODE0")
    for command in ("run", "true"), ("submit", "true"), ("reserve", "--begin", "+1h"):
        assert "node0 belongs to @daemon" in host.refuses(*command, user=GUEST)
    trial = job(tag="trial{i}", until=host.ledger.path.with_name("trials.done"))
    sweep = host.start(
        "sweep", *["--name", "fill", "--preemptible", "--grid", "i=1,2,3", "--"], *trial, user=GUEST
    )
    until(lambda: len(host.ledger.runs()) == 2, what=lambda: sweep.err)
    host.admit("run", "-n", 2, "--", *job(tag="owner"), user=OWNER)  # above the quota, too
    host.finish("trials")
    assert sweep.ends() == 0
    assert len(host.ledger.runs()) == 6
    shown = json.loads(host.admit("policy", "show", "--json").out)
    assert shown["hosts"] == {"node0": {"owners": ["@daemon"], "guests": "preemptible"}}
    assert shown["recent_use"] == []

    host.admit("policy", "set", "guests", "none", "--host", "node0")
    shutil.rmtree(host.lock_dir)
    for way_round in {"ADMIT_REDIS_URL": ""}, {"ADMIT_NAMESPACE": "mine"}:
        assert "no guests" in host.refuses(
            "run", "--preemptible", "true", user=GUEST, env=way_round
        )
    redis.kill()
    assert "no guests" in host.admit("run", "--preemptible", "true", user=GUEST, status=125).err
    host.admit("run", "true", user=OWNER)


def test_any_host_passes_one_with_owners_by(make_lab):
    lab = make_lab(2)
    login, (owned, other) = lab.login, lab.hosts
    other.hold("gate")
    waiting = other.wait_in_line("waiting", env=playing("user1"))
    login.admit("policy", "set", "owners", "daemon", "--host", owned.name)
    assert "belongs to daemon" in owned.refuses("submit", "true")
    sent = login.admit("submit", "--on", "any", "true")
    assert f"not queued on {owned.name}: {owned.name} belongs to daemon" in sent.err
    assert [host["owners"] for host in owned.status()["hosts"]] == [["daemon"]]
    login.admit("policy", "set", "owners", "root", "--host", other.name)
    other.finish("gate")
    assert (waiting.ends(), "belongs to root" in waiting.err) == (125, True)
    assert becomes(login, sent.out.strip(), "done")["host"] == other.name
