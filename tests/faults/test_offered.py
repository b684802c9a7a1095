"""Jobs that several hosts have queued, when hosts fall silent and Redis is lost or goes back.

`login` submits them. Each of the other hosts reaches Redis through a proxy, which can cut it off.
"""

import contextlib
import re
import shlex
import threading

import pytest

from faults import disk
from faults.checks import stopped
from support import until
from support.host import job
from support.proxy import is_take
from support.sshd import on_far_host
from support.submitting import (
    becomes,
    jobs,
    reboot,
    runners,
    status_of,
    submit,
    submit_held,
)

pytestmark = pytest.mark.usefixtures("no_runner_crashes")
NO_SSH = {"ADMIT_SSH": "false"}
"""For a look at a job that wakes nobody."""


def offer(lab, redis, tag, *arguments):
    """Submit a job to both hosts, and wait until both have told Redis that they have it."""
    job_id = submit(lab.login, "--on", "any", *arguments, *on_far_host(job(tag=tag)))
    until(lambda: sum(bool(host.scan().waiters) for host in lab.hosts) == 2 or arguments)
    assert redis.client.exists(redis.keys.job(job_id))
    return job_id


def ran_on(lab, tag):
    return [host.name for host in lab.hosts for _ in host.ledger.runs(tag)]


def free(lab, number):
    lab.hosts[number].finish("gate")
    assert lab.gates[number].ends() == 0


@contextlib.contextmanager
def cut_off(lab, number):
    lab.proxies[number].holds = lambda request: True
    yield
    lab.proxies[number].heal()


def rounds_go_by(host, count=3):
    """Wait until a host's runner has begun so many more rounds, or has left."""
    seen = set()

    def enough():
        with contextlib.suppress(FileNotFoundError):
            seen.update(path.stat().st_mtime_ns for path in host.lock_dir.glob("*.runner"))
        return len(seen) > count or not runners(host)

    until(enough)


def falls_quiet(host):
    """Wait until no process is left. A claim released just after a cut leaves its file as proof."""
    until(lambda: not host.processes(), what=host.processes)


def has_answered(redis, job_id, host):
    fields = redis.client.hgetall(redis.keys.job(job_id))
    epoch = redis.client.info("replication")["master_replid"]
    return epoch in (fields.get(f"heard:{host.name}"), fields.get("sure"))


def wipe(redis):
    """Returns what loses Redis's news of all that happens until it is called."""
    return redis.client.flushall


def restore(redis):
    snapshot = redis.snapshot()
    return lambda: redis.restore(snapshot)


def test_two_hosts_that_free_at_once_start_a_job_once(lab, redis):
    job_id, asked = offer(lab, redis, "once"), []
    together = threading.Barrier(2)

    def meet(request):
        if is_take(request) and len(asked) < 2:
            asked.append(request)
            with contextlib.suppress(threading.BrokenBarrierError):
                together.wait(20)
        return False

    for proxy in lab.proxies:
        proxy.holds = meet
    for host in lab.hosts:
        host.finish("gate")
    lab.login.admit("wait", job_id)
    until(lambda: not any(host.processes() for host in lab.hosts))
    assert len(ran_on(lab, "once")) == 1, "it ran twice"


def test_in_an_outage_an_offered_job_waits_and_one_for_a_single_host_goes_on(lab, redis):
    (first, _), login = lab.hosts, lab.login
    offered = offer(lab, redis, "offered")
    single = submit(login, "--on", "node0", *on_far_host(job(tag="single")))
    no_gpu = offer(lab, redis, "no gpu", "-n0", "--after", single)
    redis.kill()
    late = login.admit("submit", "--on", "any", *on_far_host(job(tag="late")))
    assert "can't start until it is back" in late.err
    free(lab, 0)
    first.admit("wait", single)
    runner = min(runners(first), key=lambda process: process.create_time())
    before = runner.io_counters().read_count
    rounds_go_by(first)
    assert runner.io_counters().read_count - before < 3000, "it spins"
    assert [run.tag for run in first.ledger.runs()] == ["gate", "single"]
    redis.start()
    until(lambda: ran_on(lab, "late"))  # with no command from the user
    login.admit("wait", offered, single, no_gpu, late.out.strip())
    assert [len(ran_on(lab, tag)) for tag in ("offered", "single", "no gpu", "late")] == [1] * 4


@pytest.mark.parametrize("loss", [wipe, restore])
def test_a_host_that_was_cut_off_does_not_start_what_ran_elsewhere(lab, redis, loss):
    (first, second), login = lab.hosts, lab.login
    job_id = offer(lab, redis, "once")
    lose = loss(redis)
    with cut_off(lab, 1):
        free(lab, 0)
        login.admit("wait", job_id)
        until(lambda: not runners(first))
        lose()
    free(lab, 1)
    until(lambda: has_answered(redis, job_id, second) or not runners(second))
    rounds_go_by(second, 2)
    assert ran_on(lab, "once") == ["node0"], "it ran twice"
    assert "waits to hear from node0," in jobs(login, job_id, env=NO_SSH)[0]["reason"]
    assert becomes(login, job_id, "done")["host"] == "node0"  # by SSH, since it has no runner
    falls_quiet(second)
    assert ran_on(lab, "once") == ["node0"]


@pytest.mark.parametrize("loss", [wipe, restore])
def test_after_a_loss_a_job_waits_for_all_its_hosts_and_then_runs(lab, redis, loss):
    first, _ = lab.hosts
    job_id = offer(lab, redis, "once")
    with cut_off(lab, 1):
        loss(redis)()
        until(lambda: has_answered(redis, job_id, first))
        free(lab, 0)
        rounds_go_by(first, 2)
        assert "waits to hear from node1," in jobs(lab.login, job_id, env=NO_SSH)[0]["reason"]
        assert ran_on(lab, "once") == []
    first.running("once")


def test_a_runner_asks_the_other_hosts_with_no_command_from_the_user(lab, redis, patience):
    first, second = lab.hosts
    submit(first, "-n0", "--begin", "1h", "true")  # so it keeps a runner
    job_id = offer(lab, redis, "once")
    with cut_off(lab, 1):
        free(lab, 0)
        lab.login.admit("wait", job_id)
        until(lambda: not list(first.folder.glob(f"state/*/spools/*/open/{job_id}")))
        redis.client.flushall()
    until(lambda: has_answered(redis, job_id, second))
    until(lambda: not runners(second), patience, lambda: "it waits for ever")
    assert ran_on(lab, "once") == ["node0"]


def test_another_state_dir_does_not_answer_for_a_host(lab, redis):
    first, second = lab.hosts
    elsewhere = {"ADMIT_STATE_DIR": first.folder / "other"}  # as if set only in `.bashrc`
    first.admit("wait", submit(first, "-n0", "true", env=elsewhere), env=elsewhere)
    job_id = offer(lab, redis, "once")
    with cut_off(lab, 1):
        free(lab, 0)
        lab.login.admit("wait", job_id)
        until(lambda: not runners(first))
        redis.client.flushall()
    until(lambda: has_answered(redis, job_id, second))
    jobs(lab.login, job_id, env=NO_SSH)
    jobs(first, env=elsewhere)
    assert not has_answered(redis, job_id, first), "the wrong folder answered"
    becomes(lab.login, job_id, "done")


@pytest.mark.parametrize("word", ["offer", "report"])
def test_word_that_a_job_has_not_started_counts_for_nothing_if_it_comes_late(lab, redis, word):
    """The network keeps one request of node0's until the job has run there, and Redis is wiped."""
    (first, second), proxy, kept = lab.hosts, lab.proxies[0], []

    def keep_the_first(request):
        has_stamp = re.search(rb"[0-9a-f]{40} \d+\.\d+", request)
        if has_stamp and (b":job-questions:" in request) == (word == "report") and not kept:
            kept.append(threading.get_ident())
        return threading.get_ident() in kept

    proxy.holds = keep_the_first
    job_id = submit(first, "--on", "any", *on_far_host(job(tag="once")))
    until(lambda: first.scan().waiters and second.scan().waiters)
    if word == "report":
        redis.client.flushall()
    until(lambda: kept and has_answered(redis, job_id, second))
    with cut_off(lab, 1):
        free(lab, 0)
        lab.login.admit("wait", job_id)
        until(lambda: not runners(first))
        redis.client.flushall()
        proxy.heal()
        until(lambda: proxy.delivered_late)
    free(lab, 1)
    until(lambda: has_answered(redis, job_id, second) or not runners(second))
    rounds_go_by(second, 2)
    assert ran_on(lab, "once") == ["node0"], "it ran twice"


def test_a_host_with_a_full_disk_declines_and_is_not_waited_for(lab, redis):
    (first, second), login = lab.hosts, lab.login
    with disk.small_disk(second.folder / "state") as mounted:
        if not mounted:
            pytest.skip("this user may not mount a tmpfs")
        second.admit("wait", submit(second, "-n0", "true"))
        with disk.full(second.folder / "state"):
            sent = login.admit("submit", "--on", "any", *on_far_host(job(tag="once")))
    assert "No space left" in sent.err
    assert status_of(login, sent.out.strip())["hosts"] == [first.name]


@pytest.mark.parametrize("when", ["before", "after"], ids=["Redis is down", "Redis is wiped later"])
def test_no_job_waits_for_a_host_that_never_queued_it(lab, redis, when):
    """With Redis, that host is struck off, and may even die. Without, it later says so itself."""
    login, drop = lab.login, 'case "$*" in *node1*) head -n 1 | "$@" ;; *) exec "$@" ;; esac'
    dropping_ssh = {"ADMIT_SSH": f"sh -c {shlex.quote(drop)} sh {login.env['ADMIT_SSH']}"}
    if when == "before":
        redis.kill()
    words = "submit", "--live", "--on=any", *on_far_host(job(tag="once"))
    sent = login.admit(*words, env=dropping_ssh)
    assert "not queued on node1" in sent.err
    if when == "before":
        redis.start()
    else:
        lab.network.stop(lab.hosts[1])
        redis.client.flushall()
    free(lab, 0)
    login.admit("wait", sent.out.strip())
    assert ran_on(lab, "once") == ["node0"]


def test_a_restart_of_redis_during_a_submission_turns_no_host_away(lab, redis):
    login, reached, go = lab.login, lab.login.folder / "reached", lab.login.folder / "go"
    pause = f"read -r question; touch {reached}; until [ -e {go} ]; do sleep 0.05; done"
    pause += '; exec "$@" < <(printf "%s\\n" "$question"; cat)'
    slow_ssh = f"bash -c {shlex.quote(pause)} bash {login.env['ADMIT_SSH']}"
    sender = login.start("submit", "--on", "any", "true", env={"ADMIT_SSH": slow_ssh})
    until(reached.exists)
    redis.kill()
    redis.start()
    go.touch()
    assert (sender.ends(), sender.err) == (0, "")


def test_a_runner_that_a_snapshot_brings_back_is_forgotten_at_the_next_command(make_host, redis):
    host = make_host(1, redis)
    job_id = submit_held(host, "held")
    until(lambda: redis.client.hlen(redis.keys.runners))
    lose = restore(redis)
    host.finish("held")
    falls_quiet(host)
    lose()
    assert status_of(host, job_id)["state"] == "done"
    assert not redis.client.hlen(redis.keys.runners), "it shows as silent for ever"


def test_a_cancel_survives_a_wipe(lab, redis):
    (first, second), login = lab.hosts, lab.login
    heard = offer(lab, redis, "never")
    unheard = submit(login, "--on", "any", *on_far_host(job(tag="never")))
    with cut_off(lab, 1):
        login.admit("cancel", heard)
        until(lambda: not list(first.folder.glob(f"state/*/spools/*/open/{heard}")))
        with stopped(runners(first)[0]):
            login.admit("cancel", unheard)
            redis.client.flushall()
            assert status_of(login, unheard)["state"] == "cancelled", "the cancel was lost"
    for number in range(2):
        free(lab, number)
    becomes(login, heard, "cancelled")
    falls_quiet(first)
    falls_quiet(second)
    assert ran_on(lab, "never") == []


def test_a_job_after_one_that_redis_has_forgotten_waits_until_its_host_has_answered(lab, redis):
    (first, second), login = lab.hosts, lab.login
    before = submit(login, "--on", "node0", *on_far_host(job(tag="before")))
    after = submit(login, "--on", "node1", "-n0", "--after", before, *on_far_host(job(tag="after")))
    with cut_off(lab, 1):
        free(lab, 0)
        login.admit("wait", before)
        until(lambda: not runners(first))
        redis.client.flushall()
    until(lambda: has_answered(redis, after, second))
    rounds_go_by(second, 2)
    assert jobs(second, after, env=NO_SSH)[0]["reason"] == f"after {before}"
    login.admit("wait", after)
    assert ran_on(lab, "before") + ran_on(lab, "after") == ["node0", "node1"]


def test_a_silent_hosts_job_stays_running_until_a_forced_cancel(lab):
    (first, _), login = lab.hosts, lab.login
    free(lab, 0)
    job_id = submit_held(login, "held", "--on", "any", "--retries", "1", ledger=first.ledger)
    becomes(login, job_id, "running")
    free(lab, 1)
    with cut_off(lab, 0):
        lab.network.stop(first)
        until(lambda: "silent since" in (status_of(login, job_id)["reason"] or ""))
        assert "add --force" in login.admit("cancel", job_id).err
        assert status_of(login, job_id)["state"] == "running"
        login.admit("cancel", "--force", job_id)
        login.admit("wait", job_id, status=125)
        assert first.ledger.runs("held")[0].end is None
    falls_quiet(first)  # back in the pool, it ends the job
    assert ran_on(lab, "held") == ["node0"]
    assert status_of(login, job_id).items() >= {"state": "cancelled", "signal": 15}.items()


def test_submit_jobs_and_wait_each_restart_a_runner_by_ssh(make_lab, redis):
    lab = make_lab(1)
    (host,), login = lab.hosts, lab.login
    host.env["ADMIT_TTL"] = "2s"
    for command in ("submit", "jobs", "wait"):
        host.hold(f"before {command}")
        job_id = submit(login, "--on", "node0", *on_far_host(job(tag=command)))
        until(lambda: redis.client.hlen(redis.keys.runners))
        reboot(host)
        if command == "jobs":
            becomes(login, job_id, "done")
        else:
            login.admit(command, *[job_id] if command == "wait" else ["--on=node0", "true"])
        host.running(command)
        until(lambda: not runners(host))
    assert len(host.ledger.runs()) == 6
