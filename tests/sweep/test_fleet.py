"""One sweep over several machines, and what happens when they or Redis fail."""

import contextlib
import re
import signal

import psutil
import pytest

from support import until
from support.acl import denials, redis_under_shipped_acl
from support.proxy import Proxy

from .trials import counts, gated, once_each, reaches, shell, started, status, sweep, times_run

IMPATIENT = "--requeue-after", "5s"


@pytest.mark.parametrize("total", [60, pytest.param(300, marks=pytest.mark.soak)])
def test_trials_over_three_hosts_each_run_once(make_host, redis, total):
    hosts = [make_host(4, redis) for _ in range(3)]
    command = sweep(total, warm_up=0.05)
    for _ in range(2):
        runners = [host.start(*command) for host in hosts]
        assert [runner.ends(110) for runner in runners] == [0, 0, 0]
        assert times_run(*hosts) == once_each(total)
    assert [host.ledger.overlaps() for host in hosts] == [0, 0, 0]

    seen = status(make_host(0, redis))
    assert (seen["state"], seen["counts"]) == ("finished", counts(done=total))
    assert [(row["host"], row["counts"]) for row in seen["hosts"]] == [
        (host.name, counts(done=len(host.ledger.runs()))) for host in hosts
    ]
    leases = {int(run.tag): run.lease for host in hosts for run in host.ledger.runs()}
    assert {trial["trial"]: trial["lease"] for trial in seen["trials"]} == leases
    assert redis.live_keys() == []


def test_a_killed_hosts_trials_finish_elsewhere(make_host, redis):
    doomed, survivor = make_host(2, redis), make_host(2, redis)
    command = gated(survivor, 4, *IMPATIENT)
    dying = doomed.start(*command)
    assert sorted(started(doomed, 2)) == [0, 1]
    runner = survivor.start(*command)
    dying.kill()  # first, or it might report the deaths of its trials
    doomed.stop()
    survivor.finish(0, 1, 2, 3)
    assert runner.ends() == 0
    assert times_run(survivor) == once_each(4)
    assert [trial["attempt"] for trial in status(survivor)["trials"]] == [2, 2, 1, 1]


def test_a_host_cut_off_and_then_back_leaves_each_trial_recorded_once(make_host, redis):
    with contextlib.closing(Proxy(redis)) as network:
        cut, other = make_host(2, network), make_host(2, redis)
        command = ["sweep", "--name", "s", "--count", 2, *IMPATIENT, "--"]
        command += sweep(2, until="{trial}.done")[6:]  # relative, so each host has its own gates
        returning = cut.start(*command)
        started(cut, 2)
        network.holds = lambda request: True
        runner = other.start(*command)
        cut.finish(0)
        started(other, 2)
        other.finish(0)
        reaches(other, running=1, done=1)
        assert psutil.pid_exists(cut.running("1").pid)  # being cut off stops nothing

        network.heal()
        returning.says("given to another machine")
        other.finish(1)
        assert (runner.ends(), returning.ends()) == (0, 0)
    assert [bool(cut.ledger.runs(tag)[0].end) for tag in "01"] == [True, False]
    seen = status(other)
    assert seen["counts"] == counts(done=2)
    assert [row["counts"]["done"] for row in seen["hosts"]] == [0, 2]


@pytest.mark.parametrize("keeps", ["nothing", "an old snapshot", "everything"])
def test_a_restart_of_redis_stops_no_trial_and_forgets_none(make_host, make_redis, keeps):
    redis = make_redis(
        *["--appendonly", "yes", "--appendfsync", "always"] * (keeps == "everything")
    )
    one, two = make_host(1, redis), make_host(1, redis)
    command = gated(one, 8, *IMPATIENT, "--ttl", "5s")  # a snapshot brings back old leases too
    runners = [host.start(*command) for host in (one, two)]
    until(lambda: len(times_run(one, two)) == 2)
    if keeps == "an old snapshot":
        redis.client.save()
    one.finish(0, 1, 2)
    until(lambda: len(times_run(one, two)) == 5)

    redis.kill()
    one.finish(3, 5, 6, 7)
    for runner in runners:
        runner.says("Redis at")
    redis.start()
    until(lambda: len(times_run(one, two)) == 8)
    one.finish(4)
    assert [runner.ends() for runner in runners] == [0, 0]
    assert times_run(one, two) == once_each(8)
    assert all(run.end for host in (one, two) for run in host.ledger.runs())
    assert status(one)["counts"] == counts(done=8)


def test_a_finished_sweep_succeeds_though_redis_forgets_it_as_a_machine_leaves(make_host, redis):
    with contextlib.closing(Proxy(redis)) as network:
        late, early = make_host(1, network), make_host(1, redis)
        command = gated(early, 2)
        leaver = late.start(*command)
        started(late, 1)
        other = early.start(*command)
        started(early, 1)
        forgot = []

        def forget_at_the_last_report(request):
            if re.search(rb'"leaving": ?true', request) and not forgot:
                forgot.append(redis.client.flushall())
            return False

        network.holds = forget_at_the_last_report
        early.finish(1)
        reaches(early, running=1, done=1)
        other.kill()  # so that nobody tells Redis of its trial again
        early.finish(0)
        assert leaver.ends() == 0
    assert forgot
    assert "2 done" in leaver.err


def test_a_sweep_waits_for_redis_and_keeps_results_that_it_could_not_report(make_host, make_redis):
    redis = make_redis("--appendonly", "yes", "--appendfsync", "always")
    host = make_host(1, redis)
    redis.kill()
    assert "unreachable" in host.refuses(*gated(host, 2), env={"ADMIT_ON_OUTAGE": "fail"})
    runner = host.start(*gated(host, 2)).says("waiting for it")
    redis.start()
    started(host, 1)
    redis.kill()
    host.finish(0, 1)
    runner.says("trial 0 is done").send_signal(signal.SIGINT)
    assert runner.ends() == -signal.SIGINT
    assert "Redis has not heard" in runner.err

    redis.start()
    host.admit(*gated(host, 2))
    assert times_run(host) == once_each(2)


def test_a_broken_machine_stops_and_its_trials_run_elsewhere(make_host, redis):
    broken, sound = make_host(2, redis), make_host(2, redis)
    command = shell(30, 'test "$SOUND" || { echo no module torch; exit 1; }')
    err = broken.admit(*command, status=1).err
    assert "10 trials in a row failed at once on 'node0'" in err
    assert "| no module torch" in err
    assert status(sound)["counts"] == counts(pending=30)
    sound.admit(*command, env={"SOUND": "1"})


def test_cancel_from_a_third_machine_under_the_shipped_acl(make_host, make_redis):
    redis = redis_under_shipped_acl(make_redis)
    one, two, desk = make_host(1, redis), make_host(1, redis), make_host(0, redis)
    command = gated(desk, 50, "--restart", "--retry-failed", secret="hunter2")
    runners = [one.start(*command), two.start(*command)]
    started(one, 1), started(two, 1)
    assert "add --restart" in desk.refuses(*gated(desk, 5))
    assert "is running on node0, node1" in desk.refuses(*gated(desk, 5, "--restart"))
    assert "2 running" in desk.admit("status", "--sweep", "s").out
    desk.admit("cancel", "--sweep", "s")
    assert [runner.ends() for runner in runners] == [125, 125]
    assert status(desk)["counts"] == counts(pending=50)
    assert times_run(one, two) == once_each(2)
    assert denials(redis) == set()

    redis.kill()
    stored = b"".join(
        path.read_bytes() for path in redis.folder.glob("**/appendonly.aof*") if path.is_file()
    )
    assert b"cancelled_by" in stored
    assert b"hunter2" not in stored
    assert b"job.py" not in stored
