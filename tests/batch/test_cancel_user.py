"""`admit cancel --user`."""

import json
import signal

import pytest

from support import until
from support.host import job, playing
from support.submitting import jobs, kill_runners

LEAVER, ADMIN = playing("leaver"), playing("admin")


def submit(host, tag, *arguments):
    command = job(tag=tag, until=host.folder / "never")
    return host.admit("submit", "--name", tag, *arguments, "--", *command, env=LEAVER).out.strip()


def states(host):
    return {found["name"]: found["state"] for found in jobs(host, env=LEAVER)}


def test_an_admin_ends_all_that_a_user_has_on_every_host(make_host, redis):
    here, far = make_host(2, redis), make_host(4, redis)
    far.env["ADMIT_TTL"] = "2s"
    redis.client.hset(redis.keys.policy, "admins", "admin")
    other = here.hold("other", env=playing("other"))
    runs = [here.hold("here", env=LEAVER), far.hold("far", env=LEAVER)]
    far.admit("reserve", env=LEAVER)
    submit(far, "submitted")
    far.running("submitted")
    trial = job(tag="trial", until=far.folder / "never")
    sweep = far.start("sweep", "--name", "s", "--count", 3, "--", *trial, env=LEAVER)
    far.running("trial")
    waits = [host.wait_in_line("waits", env=LEAVER) for host in (here, far)]
    submit(far, "queued")
    submit(far, "tonight", "--begin", "+5h")
    until(lambda: redis.client.zcard(redis.keys.job_news("leaver")) == 3)

    assert "only the admins" in here.refuses("cancel", "--user", "leaver", env=playing("other"))
    assert "did you mean leaver?" in here.admit("cancel", "--user", "Leaver", env=ADMIN).err
    here.admit("cancel", "--user", " leaver ", "--queued", env=ADMIN)
    assert [process.ends() for process in waits] == [125, 125]
    left = {"submitted": "running", "queued": "cancelled", "tonight": "cancelled"}
    until(lambda: states(far) == left, what=lambda: states(far))
    assert (far.states(), sweep.poll()) == (["leased"] * 4, None)

    here.admit("cancel", "--user", "leaver", env=ADMIN)
    assert [process.ends() for process in runs] == [-signal.SIGTERM] * 2
    assert sweep.ends() != 0
    until(lambda: far.states() == ["free"] * 4)
    far.assert_clean()
    assert set(states(far).values()) == {"cancelled"}
    assert [run.tag for run in far.ledger.runs()] == ["far", "submitted", "trial"]
    assert other.poll() is None
    events = json.loads(here.admit("report", "--json").out)["events"]
    assert {(event["user"], event["action"]) for event in events} == {("admin", "cancel")}

    redis.kill()
    assert "unreachable" in here.refuses("cancel", "--user", "other", env=ADMIN)


def test_a_job_whose_runner_is_dead_is_ended_by_its_holder(make_host, redis):
    here, far = make_host(1, redis), make_host(1, redis)
    far.env["ADMIT_TTL"] = "2s"
    submit(far, "runs")
    submit(far, "queued")
    far.running("runs")
    until(lambda: redis.client.zcard(redis.keys.job_news("leaver")) == 2)
    kill_runners(far)
    redis.client.delete(redis.keys.runners)  # or it would count as alive for five seconds more
    redis.client.hset(redis.keys.policy, "admins", "admin")
    here.admit("cancel", "--user", "leaver", env=ADMIN)
    until(lambda: not redis.leases())
    until(lambda: states(far) == {"runs": "cancelled", "queued": "cancelled"})
    assert len(far.ledger.runs()) == 1


@pytest.mark.soak
def test_a_trial_whose_sweep_was_killed_is_ended_by_its_stand_in(make_host, redis):
    host = make_host(1, redis)
    sweep = host.start("sweep", "--name", "s", "--count", 2, "--", *job(work=600), env=LEAVER)
    until(lambda: host.ledger.runs() and host.stand_ins())
    sweep.kill()
    until(lambda: host.status("--sweep", "leaver/s")["state"] == "stopped")
    redis.client.hset(redis.keys.policy, "admins", "admin")
    host.admit("cancel", "--user", "leaver", env=ADMIN)
    until(lambda: host.states() == ["free"])


@pytest.mark.soak
def test_with_no_redis_it_says_what_is_left(make_host, users):
    host = make_host(1)
    owner, other = users
    mine = {"user": owner, "env": {"ADMIT_STATE_DIR": host.folder / "own"}}
    for options in ([], [], [], ["--begin", "+5h"]):
        host.admit("submit", *options, "--", "sleep", "600", **mine)
    until(lambda: host.scan().held)
    assert "only the admins" in host.refuses("cancel", "--user", owner, user=other)
    err = host.admit("cancel", "--user", owner, status=125).err
    assert f"{owner} has 1 more submitted job with no claim" in err.splitlines()[-1]
    expected = ["cancelled"] * 3 + ["queued"]
    until(lambda: [found["state"] for found in jobs(host, **mine)] == expected)


@pytest.mark.soak
def test_ones_own_name_needs_no_admin_and_takes_reservations_too(make_host, redis):
    host = make_host(2, redis)
    redis.client.hset(redis.keys.policy, "admins", "admin")
    orphan = host.hold("orphan", env=LEAVER)
    host.kill_stand_ins()
    host.admit("reserve", env=LEAVER)
    assert "nothing" in host.admit("cancel", "--mine", "--queued", env=LEAVER).err
    orphan.kill()
    orphan.ends()
    assert "is gone" in host.refuses("cancel", "--mine", env=LEAVER)
    assert host.states() == ["leased", "leased"]
    lines = host.admit("cancel", "--user", "leaver", env=LEAVER, status=125).err.splitlines()
    assert ["released" in lines[0], "signals only its own children" in lines[1]] == [True, True]
    assert host.states() == ["leased", "free"]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [(["--user", "a,b"], "not a user's name"), (["--user", "a", "--mine"], "say what to cancel")],
)
def test_bad_input(host, arguments, words):
    assert words in host.refuses("cancel", *arguments, status=2)
