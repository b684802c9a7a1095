"""A sweep with a bad card, a killed process, a `state_dir` that is away, or a second user."""

import os
import signal
import threading

from faults import disk

from admit.store.connection import Connection
from support import until
from support.submitting import frozen, terminate

from .trials import counts, gated, once_each, reaches, shell, started, status, sweep, times_run


def test_a_sweep_goes_on_without_a_bad_card_and_names_it(make_host, any_redis):
    host = make_host(3, any_redis)
    script = '[ "$CUDA_VISIBLE_DEVICES" = 2 ] || exit 1; until [ -e go ]; do sleep 0.05; done'
    running = host.start(*shell(12, script, "--broken-after", "3", "--order", "first"))
    until(lambda: running.err.count("failed") >= 6)
    (host.folder / "go").touch()
    assert running.ends() == 0, running.err
    assert status(host)["counts"] == counts(done=12)
    assert f"it went on without GPU 0, 1 of {host.name}" in running.err.replace("1, 0", "0, 1")


def test_a_killed_sweeps_trials_count_with_no_further_command(make_host, redis):
    killed, other = make_host(2, redis), make_host(1, redis)
    words = gated(killed, 3, "--requeue-after", "5s")
    first = killed.start(*words)
    started(killed, 2)
    second = other.start(*words, cwd=killed.folder)
    started(other, 1)
    os.killpg(first.pid, signal.SIGKILL)
    killed.finish(2)
    reaches(other, running=2, done=1)
    until(lambda: any((one["silent_seconds"] or 0) > 7 for one in status(other)["hosts"]))
    killed.finish(0, 1)
    assert second.ends() == 0
    assert times_run(killed, other) == once_each(3)
    until(lambda: not killed.processes(), what=killed.processes)


def test_a_killed_sweeps_trial_that_is_ended_has_not_succeeded(host):
    saves = "trap 'exit 0' TERM; echo >>runs; while [ ! -e go ]; do sleep 0.05; done"
    first = host.start(*shell(1, saves))
    until((host.folder / "runs").exists)
    until(host.stand_ins)
    first.kill()
    host.admit("cancel", host.scan().held[0].id)
    until(lambda: not host.processes(), what=host.processes)
    (host.folder / "go").touch()
    host.admit(*shell(1, saves))
    assert (host.folder / "runs").read_text() == "\n\n"


def test_a_trial_whose_parent_is_killed_runs_again(host):
    running = host.start(*gated(host, 1))
    started(host, 1)
    next(process for process in host.processes() if process.name() == "gpu-trials").kill()
    host.finish(0)
    assert running.ends() == 0, running.err
    assert times_run(host) == {0: 2}


def test_a_submitted_sweep_waits_for_a_state_dir_that_is_away(make_host):
    host = make_host(1)
    home = disk.Home(host.folder)
    host.env["ADMIT_STATE_DIR"] = str(home.path)
    part = host.admit(*gated(host, 2, "--detach")).out.strip()
    started(host, 1)
    (log,) = home.disk.glob("jobs-*/logs/*.log")
    with home.away():
        host.finish(0, 1)
        until(lambda: "new trials wait until it is back" in log.read_text())
    host.admit("wait", part)
    assert times_run(host) == once_each(2)


def test_two_users_of_one_state_dir_can_both_sweep(host, users):
    for user in users:
        host.admit(*sweep(1), user=user)
        assert "1 of 1 done" in host.admit(*sweep(1), user=user).err
        assert '"name": "s"' in host.admit("results", "--json", user=user).out


def test_a_pause_of_redis_is_no_outage_to_many_trials(redis):
    connection, answers = Connection(redis.url, "default"), []
    threads = [
        threading.Thread(target=lambda: answers.append(connection.now())) for _ in range(150)
    ]
    redis.client.client_pause(700)
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    connection.close()
    assert len(answers) == 150


def test_a_shutdown_neither_fails_a_trial_nor_takes_its_checkpoint_for_success(host):
    script = (
        "[ {trial} = 0 ] && trap 'exit 0' TERM; echo >>runs; until [ -e go ]; do sleep 0.05; done"
    )
    running, runs = host.start(*shell(2, script)), host.folder / "runs"
    until(lambda: runs.exists() and runs.read_text() == "\n\n")
    terminate(frozen(host))
    assert running.ends() == -signal.SIGTERM
    assert status(host)["counts"] == counts(pending=2)
