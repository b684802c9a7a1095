"""Sweeps that are submitted, by `--detach` and `--on`; their trials' logs; and sweeps' hooks."""

import json
import signal

import pytest
from sweep.trials import (
    counts,
    gated,
    once_each,
    reaches,
    shell,
    started,
    status,
    sweep,
    times_run,
)

from support import until
from support.host import job
from support.sshd import on_far_host
from support.submitting import becomes, jobs, kill, kill_runners, reboot, runners


def everywhere(count, *options, **job_options):
    """The arguments for a sweep on all hosts, each trial tagged in the ledger of its own."""
    command = on_far_host(job(tag="{trial}", **job_options))
    return ["sweep", "--name", "s", "--count", count, "--on", "any", *options, "--", *command]


def falls_quiet(host):
    """Wait until no process is left. With no Redis, a sweep's counts and cancel linger."""
    until(lambda: not host.processes(), what=host.processes)
    assert all(name.endswith((".sweep", ".cancel")) for name in host.files()), host.files()


def hooked(folder):
    """The settings for hooks that write down what they are told, and a reader of that."""
    path = folder / "hooks"
    path.touch()
    line = f'echo "$ADMIT_JOB_NAME $ADMIT_JOB_STATE $ADMIT_EXIT_STATUS" >> {path}'
    return {"ADMIT_ON_START": line, "ADMIT_ON_END": line}, lambda: path.read_text().splitlines()


def test_a_detached_sweep_returns_at_once_and_its_id_can_be_waited_for(make_host, any_redis):
    host = make_host(2, any_redis)
    env, told = hooked(host.folder)
    (part,) = host.admit(*gated(host, 3, "--detach"), env=env).out.split()
    assert sorted(started(host, 2)) == [0, 1]
    (listed,) = jobs(host)
    assert (listed["name"], listed["state"]) == ("sweep/s", "running")
    assert listed["command"][:4] == ["admit", "sweep", "--name", "s"]
    host.finish("0", "1", "2")
    host.admit("wait", part)
    assert (times_run(host), host.ledger.overlaps()) == (once_each(3), 0)
    assert "3 done" in host.admit("logs", part).out
    falls_quiet(host)
    assert told() == ["s running ", "s done 0"]
    again = host.admit(*gated(host, 3, "--detach"), env=env)
    assert (again.out, len(jobs(host))) == ("", 1)
    assert "repeat the `admit sweep` command" in host.refuses("retry", part)


def test_a_detached_sweep_resumes_after_a_reboot_and_restarts_only_once(make_host, any_redis):
    host = make_host(1, any_redis)
    host.env["ADMIT_TTL"] = "2s"
    env, told = hooked(host.folder)
    (part,) = host.admit(*gated(host, 2, "--detach", "--restart"), env=env).out.split()
    host.finish("0")
    reaches(host, running=1, done=1)
    started(host, 2)
    reboot(host)
    host.finish("1")
    host.admit("wait", part)
    assert times_run(host) == {0: 1, 1: 2}
    falls_quiet(host)
    assert told() == ["s running ", "s done 0"]


def test_a_killed_part_is_started_again(host):
    (part,) = host.admit(*gated(host, 2, "--detach", "--parallel", 1)).out.split()
    started(host, 1)
    kill([process for process in host.processes() if "_part" in process.cmdline()])
    host.finish("0", "1")
    host.admit("wait", part)
    assert (status(host)["counts"], host.ledger.overlaps()) == (counts(done=2), 0)


def test_a_sweep_that_was_cancelled_while_its_host_was_down_does_not_resume(make_host, any_redis):
    host = make_host(1, any_redis)
    host.env["ADMIT_TTL"] = "2s"
    (part,) = host.admit(*gated(host, 2, "--detach")).out.split()
    started(host, 1)
    reboot(host)
    host.admit("cancel", "--sweep", "s")
    becomes(host, part, "cancelled")
    assert times_run(host) == {0: 1}
    host.finish("0", "1")
    host.admit("wait", host.admit(*gated(host, 2, "--detach")).out.strip())
    assert times_run(host) == {0: 2, 1: 1}


@pytest.mark.parametrize("how", [["--sweep", "s"], ["sweep/s"], ["--mine"]], ids=" ".join)
def test_a_cancel_hands_a_detached_sweeps_trials_back(host, how):
    env, told = hooked(host.folder)
    (part,) = host.admit(*gated(host, 3, "--detach"), env=env).out.split()
    started(host, 2)
    kill_runners(host)
    host.admit("cancel", *how)
    becomes(host, part, "cancelled")
    falls_quiet(host)
    assert status(host)["counts"] == counts(pending=3)
    assert [line.split()[1] for line in told()] == ["running", "cancelled"]


def test_a_part_whose_trials_fail_is_not_run_again(host):
    (part,) = host.admit(*sweep(2, "--detach", status=3)).out.split()
    host.admit("wait", part, status=1)
    assert (times_run(host), jobs(host)[0]["attempt"]) == (once_each(2), 1)
    host.admit("wait", host.admit(*sweep(2, "--detach", "--retry-failed", status=3)).out, status=1)
    assert times_run(host) == {0: 2, 1: 2}
    assert "--restart" in host.refuses(*sweep(3, "--detach"))


def test_one_command_runs_a_sweep_on_all_hosts_and_shows_its_progress(make_lab):
    lab = make_lab(shared=True)
    login, (env, told) = lab.login, hooked(lab.login.folder)
    arguments = everywhere(5, until=login.folder / "go.done")
    follower = login.start(*arguments, env=env).says("it runs on node0, node1")
    for host in lab.hosts:
        started(host, 1)
    again = login.admit(*arguments[:1], "--detach", *arguments[1:], env=env)
    assert (again.out, "it runs on node0, node1 already" in again.err) == ("", True)
    login.finish("go")
    assert follower.ends() == 0
    assert all(f"trial {trial} is done" in follower.err for trial in range(5)), follower.err
    assert "sweep 's': 5 of 5 done" in follower.err.splitlines()[-1]
    assert times_run(*lab.hosts) == once_each(5)
    for host in lab.hosts:
        falls_quiet(host)
    assert told() == ["s running ", "s done 0"]


def test_ctrl_c_stops_a_sweep_everywhere_and_a_hang_up_does_not(make_lab):
    lab = make_lab()
    arguments = everywhere(4, until=lab.login.folder / "go.done")
    follower = lab.login.start(*arguments).says("it runs on")
    for host in lab.hosts:
        started(host, 1)
    follower.send_signal(signal.SIGHUP)
    assert follower.ends() == -signal.SIGHUP
    assert status(lab.login)["state"] == "running"

    follower = lab.login.start(*arguments).says("2 running")
    follower.send_signal(signal.SIGINT)
    assert follower.ends() == -signal.SIGINT
    for host in lab.hosts:
        falls_quiet(host)
    assert status(lab.login).items() >= {"state": "cancelled", "counts": counts(pending=4)}.items()
    assert [listed["state"] for listed in jobs(lab.login)] == ["cancelled"] * 2


def test_a_file_travels_and_failures_and_logs_come_back_by_ssh(make_lab, redis):
    lab = make_lab(1)
    login, path = lab.login, lab.login.folder / "commands"
    path.write_bytes("\ufeffecho 'héllo  {trial}'\r\n\r\necho hunter2; exit 3\r\n".encode())
    with path.open() as file:
        arguments = "sweep", "--name", "a b", "--file", "-"
        ran = login.admit(*arguments, status=1, stdin=file, env={"ADMIT_ON": "any"})
    assert "failed on node0: exit status 3" in ran.err
    assert "  | hunter2\n" in ran.err
    assert login.admit("logs", "--sweep", "a b", "0").out == "$ echo 'héllo  0'\nhéllo  0\n"
    assert "give a number from 0 to 1" in login.refuses("logs", "--sweep", "a b", "2", status=2)
    stranger = {"ADMIT_HOSTS": "", "ADMIT_STATE_DIR": login.folder / "other"}
    assert "run `ssh -- node0 " in login.refuses("logs", "--sweep", "a b", "0", env=stranger)
    assert b"hunter2" not in redis.snapshot()


def test_an_extension_reaches_running_hosts_and_results_come_back_by_ssh(make_lab, redis):
    lab = make_lab(1)
    login, gate = lab.login, lab.login.folder / "go.done"
    script = (
        f'until [ -e {gate} ]; do sleep 0.05; done; echo "{{\\"both\\": \\"$1\\"}}" >$ADMIT_RESULT'
    )

    def arguments(values):
        grid = "--grid", "a=secret,b", "--grid", f"n={values}"
        return "--name", "s", "--on", "any", *grid, "--", "sh", "-c", script, "sh", "{a}{n}"

    login.admit("sweep", "--detach", *arguments("1"))
    reaches(login, running=1, pending=1)
    follower = login.start("sweep", "--extend", *arguments("1,2")).says("it runs on")
    login.finish("go")
    assert follower.ends() == 0
    trials = json.loads(login.admit("results", "s", "--json").out)["trials"]
    assert [t["result"]["both"] for t in trials] == ["secret1", "b1", "secret2", "b2"]
    assert [(t["values"]["n"], t["attempt"]) for t in trials] == [(n, 1) for n in "1122"]
    assert b"secret" not in redis.snapshot()

    lab.network.stop(lab.hosts[0])
    unreachable = login.admit("results", "s", "--csv")
    assert "the results of 4 trials are on node0: can't reach it" in unreachable.err
    assert unreachable.out.splitlines()[4].startswith("3,b,2,done,node0,")


def test_a_host_that_could_not_run_a_sweep_declines_and_if_all_do_nothing_is_forgotten(make_lab):
    lab = make_lab()
    login, (first, second) = lab.login, lab.hosts
    lab.network.stop(second)
    assert "not started on node1: can't reach it" in login.admit(*everywhere(2)).err
    refusal = login.refuses(*everywhere(2, "--restart", "-n", "2"))
    assert "no host took the sweep" in refusal
    assert "node0: " in refusal
    assert (status(login)["counts"], times_run(first)) == (counts(done=2), once_each(2))


def test_the_follower_says_why_when_every_host_has_stopped(make_lab):
    lab = make_lab(1)
    lab.hosts[0].hold("gate")
    follower = lab.login.admit(*everywhere(2, "--no-wait"), status=75)
    assert "node0 has stopped: can't get" in follower.err
    assert "every host has stopped, and trials are left" in follower.err


def test_a_trials_log_is_followed_from_before_its_start_and_found_in_a_log_dir(make_host):
    host = make_host(1)
    script = "echo began {trial}; until [ -e {trial}.done ]; do sleep 0.05; done; echo ended"
    running = host.start(*shell(2, script, "--log-dir", "elsewhere")).says("trial 0 runs")
    assert "has not started" in host.admit("logs", "--sweep", "s", "1").err
    follower = host.start("logs", "-f", "--sweep", "s", "1").says("has not started")
    host.finish("0")
    until(lambda: follower.out.endswith("'\nbegan 1\n"))
    host.finish("1")
    assert (follower.ends(), running.ends()) == (0, 0)
    assert follower.out == f"$ sh -c '{script.format(trial=1)}'\nbegan 1\nended\n"


def test_machines_started_by_hand_run_each_hook_once_and_wait_for_none(make_host, redis):
    hosts = [make_host(1, redis) for _ in range(2)]
    env, told = hooked(hosts[0].folder)
    env = {name: f"{command}; sleep 300" for name, command in env.items()}
    running = [host.start(*gated(hosts[0], 2, status=1), env=env) for host in hosts]
    for host in hosts:
        started(host, 1)
    hosts[0].finish("0", "1")
    assert [process.ends() for process in running] == [1, 1]
    until(lambda: len(told()) > 1)
    assert told() == ["s running ", "s failed 1"]
    assert not any(map(runners, hosts))
