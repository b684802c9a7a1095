"""A job that several hosts have queued goes to another if one can't start it, or it fails there."""

import shlex
import signal

import pytest

from faults import disk
from faults.checks import stopped
from faults.test_offered import NO_SSH, cut_off, free, ran_on, rounds_go_by
from support import until
from support.host import job
from support.sshd import on_far_host
from support.stepped_clock import SteppedClock
from support.submitting import jobs, runners, status_of, submit, submit_held

pytestmark = pytest.mark.usefixtures("no_runner_crashes")
FAILS_ON_NODE0 = 'echo on $ADMIT_HOST; [ $ADMIT_HOST != node0 ] && exec "$@"'


def submit_failing_on_node0(lab, *command):
    words = "--on=any", "--retries=1", "sh", "-c", FAILS_ON_NODE0, "sh", *command
    return submit(lab.login, *words)


@pytest.mark.parametrize("shared", [True, False], ids=["shared state_dir", "separate ones"])
def test_a_retry_goes_to_another_host_and_its_log_is_followed_there(make_lab, shared):
    lab = make_lab(shared=shared)
    lab.gates = [host.hold("gate") for host in lab.hosts]
    job_id = submit_failing_on_node0(lab, "true")
    following = lab.login.start("logs", "-f", job_id)
    free(lab, 0)
    until(lambda: "on node0" in following.out)
    until(lambda: status_of(lab.login, job_id)["state"] == "queued")
    free(lab, 1)
    assert following.ends() == 0, following.err
    assert following.out == "on node0\nadmit: attempt 2 of 2\non node1\n"
    status = status_of(lab.login, job_id)
    assert (status["state"], status["host"], status["attempt"]) == ("done", "node1", 2)
    for host in lab.hosts:
        host.assert_clean()


def test_preempted_work_goes_to_another_host(lab):
    first, second = lab.hosts
    submit_held(lab.login, "filler", "--on=any", "--preemptible", ledger=first.ledger)
    free(lab, 0)
    first.running("filler")
    free(lab, 1)
    first.hold("urgent")
    second.running("filler")


def test_after_a_loss_of_redis_no_host_repeats_an_attempt_that_another_has_taken(lab, redis):
    first, second = lab.hosts
    held = on_far_host(job(tag="moved", until=second.folder / "moved.done"))
    job_id = submit(lab.login, "--on=any", "--preemptible", *held)
    free(lab, 0)
    first.running("moved")
    urgent = first.hold("urgent")
    until(lambda: redis.client.hget(redis.keys.job(job_id), "open"))
    free(lab, 1)
    second.running("moved")
    with cut_off(lab, 1):
        with stopped(runners(first)[0]):
            redis.client.flushall()
        first.finish("urgent")
        assert urgent.ends() == 0
        until(lambda: redis.client.hget(redis.keys.job(job_id), "heard:node0"))
        rounds_go_by(first)
        assert ran_on(lab, "moved") == ["node0", "node1"], "it ran twice"
        assert "waits to hear from node1" in jobs(lab.login, job_id, env=NO_SSH)[0]["reason"]
    second.finish("moved")
    lab.login.admit("wait", job_id)


def test_a_host_that_can_not_open_the_log_leaves_the_job_to_another(lab, redis):
    job_id = submit(lab.login, "--on=any", *on_far_host(job(tag="once")))
    next(lab.hosts[0].folder.glob("state/jobs-*/logs")).rmdir()
    free(lab, 0)
    until(lambda: redis.client.hget(redis.keys.job(job_id), "open"))
    free(lab, 1)
    lab.login.admit("wait", job_id)
    assert (ran_on(lab, "once"), status_of(lab.login, job_id)["attempt"]) == (["node1"], 1)


def test_a_host_with_a_full_disk_gives_back_what_it_takes(lab, redis):
    full = lab.hosts[0]
    with disk.small_disk(state := full.folder / "state") as mounted:
        if not mounted:
            pytest.skip("this user may not mount a tmpfs")
        ids = [submit(lab.login, "--on=any", *on_far_host(job(tag="once"))) for _ in range(2)]
        until(lambda: sum(claim.wait.count for claim in full.scan().waiters) == 2)
        with disk.full(state):
            free(lab, 0)
            until(lambda: redis.client.hget(redis.keys.job(ids[0]), "take"))
            free(lab, 1)
            assert lab.login.start("wait", "--max-wait=20s", *ids).ends() == 0, "it keeps them"
    assert ran_on(lab, "once") == ["node1"] * 2


def test_the_submitters_clock_decides_no_order_delay_or_deadline(lab):
    (host, _), login, clock = lab.hosts, lab.login, SteppedClock(lab.login.folder)
    ids = []
    for tag, seconds in ("first", 3600), ("second", -3600):
        clock.set_off_by(seconds)
        words = "--on=node0", "--max-wait=10m", *on_far_host(["env", "-uLD_PRELOAD", *job(tag=tag)])
        ids.append(submit(login, *words, env=clock.variables))
    later = submit(login, "--on=node0", "--begin=+10m", "true", env=clock.variables)
    rounds_go_by(host, 4)
    free(lab, 0)
    login.admit("wait", *ids)
    assert [run.tag for run in host.ledger.runs()] == ["gate", "first", "second"]
    assert status_of(host, later)["reason"].startswith("begins at")


def test_an_interrupted_submit_calls_off_a_job_that_no_host_has_taken(lab, redis):
    login, reached = lab.login, lab.login.folder / "reached"
    slow = f'{{ head -n 1; head -n 1 >/dev/null; touch {reached}; sleep 60; }} | "$@"'
    slow_ssh = {"ADMIT_SSH": f"sh -c {shlex.quote(slow)} sh {login.env['ADMIT_SSH']}"}
    sender = login.start("submit", "--live", "--on=any", "true", env=slow_ssh)
    until(reached.exists)
    sender.send_signal(signal.SIGHUP)
    assert (sender.ends(), sender.out) == (-signal.SIGHUP, "")
    assert [status["state"] for status in jobs(login, env=NO_SSH)] == ["cancelled"]


def test_a_hung_login_does_not_outlast_max_wait(lab):
    job_id, hung = submit(lab.login, "--on=node1", "true"), lab.login.folder / "hung"
    until(lambda: lab.hosts[1].scan().waiters)
    hanging_ssh = {"ADMIT_SSH": f"sh -c 'touch {hung}; exec sleep 600'"}
    with stopped(runners(lab.hosts[1])[0]):
        until(lambda: "silent" in jobs(lab.login, job_id, env=NO_SSH)[0]["reason"])
        said = lab.login.admit("wait", "--max-wait=2s", job_id, env=hanging_ssh, status=75).err
    assert hung.exists()
    assert "can't restart" not in said, "it waited for the login"
