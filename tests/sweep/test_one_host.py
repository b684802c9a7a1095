"""A sweep on one machine. What depends on where its state is kept runs both ways."""

import os
import re
import shutil
import signal
import subprocess

import pexpect
import pytest

from admit.machine.machine import Machine
from admit.sweep.progress import active_sweeps
from support import until
from support.host import ADMIT, job

from .trials import counts, gated, once_each, reaches, shell, started, status, sweep, times_run


@pytest.fixture
def node(make_host, any_redis):
    return make_host(2, any_redis)


def logs(host):
    """What each attempt printed, which follows its command."""
    paths = host.folder.glob("**/*.*.*.log")
    return {path.name.rsplit(".", 2)[0]: path.read_text().partition("\n")[2] for path in paths}


def test_each_trial_runs_once_and_a_second_run_runs_none(node, any_redis):
    first = node.admit(*sweep(6, warm_up=0.05))
    assert ("runs on this host alone" in first.err) == (any_redis is None)
    assert first.out == ""
    again = node.admit(*sweep(6, warm_up=0.05)).err
    assert re.fullmatch(
        rf"admit: sweep 's' ran nothing: it finished on [-\d]+ at [:\d]+ in {node.folder}, "
        "6 of 6 done; add --restart to run it all again\n",
        again,
    )
    assert times_run(node) == once_each(6)
    assert node.ledger.overlaps() == 0
    assert [name for name in node.files() if not name.endswith(".sweep")] == []
    assert not any_redis or any_redis.live_keys() == []

    with Machine(node.settings(redis_url=any_redis and any_redis.url)) as machine:
        (progress,) = active_sweeps(machine)
    assert (progress.name, progress.counts) == ("s", counts(done=6))
    assert progress.by_host == {"node0": counts(done=6)}


def test_a_value_is_one_argument_and_a_trial_knows_who_it_is(host):
    script = 'printf "%s|" "$@" $ADMIT_SWEEP $ADMIT_TRIAL $ADMIT_ATTEMPT $ADMIT_GPU_COUNT; cat'
    grid = "--grid", "v=a  b;$(touch x) '\",007"
    options = "--name", "s", "--log-dir", "out", "-q", "-n", 2
    process = host.admit("sweep", *options, *grid, "--", "sh", "-c", script, "sh", "{v}")
    assert logs(host) == {"0.1": "a  b;$(touch x) '\"|s|0|1|2|", "1.1": "007|s|1|1|2|"}
    assert process.err == ""


def test_commands_can_come_from_stdin_in_any_locale(host):
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0"}
    process = host.start(
        "sweep", "--name", "s", "--file", "-", stdin=subprocess.PIPE, env=ascii_only
    )
    process.communicate("\ufeffecho oné | tr o O\r\n\r\n# no\r\necho {trial} >&2\r\n".encode())
    assert process.ends() == 0
    assert logs(host) == {"0.1": "Oné\n", "1.1": "1\n"}


def test_a_trial_starts_with_no_signal_blocked(host):
    host.admit("sweep", "--name", "s", "--count", 1, "--", "grep", "SigBlk", "/proc/self/status")
    assert int(logs(host)["0.1"].split()[1], 16) == 0


def test_failures_are_retried_summed_up_and_run_again_on_request(node):
    script = r"printf 'a\033b\n'; test -e fixed || test {trial} != 1 || exit 3"
    err = node.admit(*shell(3, script, "--retries", 1), status=1).err
    assert "trial 1 (attempt 2) failed on node0: exit status 3; see /" in err
    assert "  | a\\x1bb\n" in err
    assert err.endswith("2 of 3 done, 1 failed; add --retry-failed to run those again\n")
    failed = status(node)["trials"][1]
    assert (failed["state"], failed["attempt"], failed["exit_status"]) == ("failed", 2, 3)

    (node.folder / "fixed").touch()
    node.admit(*shell(3, script), status=1)
    node.admit(*shell(3, script, "--retry-failed"))
    assert sorted(logs(node)) == ["0.1", "1.1", "1.2", "1.3", "2.1"]


def test_a_changed_definition_needs_restart(node):
    node.admit(*sweep(2))
    assert "adds 1 trial; add --extend" in node.refuses(*sweep(3))
    node.admit(*sweep(3, "--restart"))
    assert times_run(node) == {0: 2, 1: 2, 2: 1}
    assert len(list(node.folder.glob("**/*.*.*.log"))) == 5


def test_a_sweep_that_never_started_may_be_redefined(node):
    assert "9" in node.admit(*sweep(2, "-n", 9), status=125).err.splitlines()[-1]
    node.admit(*sweep(1))
    assert times_run(node) == once_each(1)


def test_ctrl_c_hands_trials_back_and_the_same_command_resumes(node):
    runner = node.start(*gated(node, 4))
    node.finish(0)
    assert sorted(started(node, 3)) == [0, 1, 2]
    runner.send_signal(signal.SIGINT)
    assert runner.ends() == -signal.SIGINT
    assert status(node)["counts"] == counts(pending=3, done=1)
    assert status(node)["state"] == "stopped"
    until(lambda: not node.processes())

    node.finish(1, 2, 3)
    node.admit(*gated(node, 4))
    assert times_run(node) == {0: 1, 1: 2, 2: 2, 3: 1}


def test_a_trial_that_saves_and_exits_with_0_when_stopped_is_not_done(host):
    runner = host.start(*shell(1, "trap 'exit 0' TERM; touch up; sleep 100 & wait $!"))
    until((host.folder / "up").exists)
    runner.terminate()
    assert runner.ends() == -signal.SIGTERM
    assert status(host)["counts"] == counts(pending=1)


def test_a_terminal_gets_a_bar_and_a_second_ctrl_c_kills(host):
    script = "test {trial} = 0 && exit; trap '' TERM; touch up{trial}; setsid sleep 100 & wait $!"
    words = [str(word) for word in shell(4, script, "--kill-after", "1h")]
    environment = host.env | {"TERM": "xterm"}
    terminal = pexpect.spawn(ADMIT, words, cwd=host.folder, env=environment, dimensions=(24, 120))
    terminal.expect(r"25%.*1 of 4 done, 2 running, 1 pending; about \w+ left", timeout=40)
    until(lambda: len(list(host.folder.glob("up*"))) == 2)
    terminal.sendintr()
    terminal.expect("Ctrl-C again")
    terminal.sendintr()
    terminal.expect(pexpect.EOF)
    terminal.close()
    assert terminal.signalstatus == signal.SIGINT
    until(lambda: not host.processes(), what=host.processes)


def test_a_killed_runners_trials_keep_their_cards_and_run_again_only_if_they_fail(node):
    first = node.start(*gated(node, 3))
    started(node, 2)
    first.kill()
    first.wait()
    node.admit("run", "--no-wait", "--max-used", "100%", "--", "true", status=75)

    second = node.start(*gated(node, 3)).says("still going")
    node.finish(0, 2)
    reaches(node, running=1, done=2)
    os.kill(node.ledger.runs("1")[0].pid, signal.SIGKILL)
    until(lambda: times_run(node) == {0: 1, 1: 2, 2: 1})
    node.finish(1)
    assert second.ends() == 0
    assert node.ledger.overlaps() == 0


def test_cancel_stops_a_sweep_until_it_is_run_again(node):
    runner = node.start(*gated(node, 3))
    started(node, 2)
    table = node.admit("status", "--sweep", "s").out
    assert "(running): 0 of 3 done, 2 running, 1 pending" in table
    assert all(run.lease in table for run in node.ledger.runs())
    assert "stop on node0" in node.admit("cancel", "--sweep", "s").err
    assert runner.ends() == 125
    assert "cancelled by" in runner.err
    assert (status(node)["state"], status(node)["counts"]) == ("cancelled", counts(pending=3))

    node.finish(0, 1, 2)
    node.admit(*gated(node, 3))
    assert "there is no sweep 'z'" in node.refuses("cancel", "--sweep", "z")


def test_cancelling_one_trial_fails_it_with_no_retry(host):
    runner = host.start(*gated(host, 1, "--retries", 3))
    host.admit("cancel", host.running("0").lease)
    assert runner.ends() == 1
    assert [(t["state"], t["ending"]) for t in status(host)["trials"]] == [("failed", "cancelled")]


@pytest.mark.parametrize("gpus", [2, 0])
def test_a_time_limit_is_for_each_trial(make_host, gpus):
    host = make_host(gpus)
    options = "--time-limit", "0.2s", "--fallback", "cpu"
    assert "time limit" in host.admit(*shell(2, "sleep 100", *options), status=1).err
    assert status(host)["counts"] == counts(failed=2)


def test_a_trial_lasts_as_long_as_what_it_left_in_the_background(host):
    background = " ".join(job(tag="{trial}", warm_up=0.6))
    err = host.admit(*shell(2, f"({background} &)", "--literal", "--devices", 0)).err
    assert re.search(r"trial 1: the command has ended, but left running python\S* \(pid", err)
    assert [bool(run.end) for run in host.ledger.runs()] == [True, True]
    assert host.ledger.overlaps() == 0


def test_a_trials_daemon_is_named_and_not_waited_for(host):
    (host.folder / "ssh-agent").symlink_to(shutil.which("sleep"))
    begun = 'until [ "$(cat /proc/$!/comm)" = ssh-agent ]; do sleep 0.01; done'
    err = host.admit(*shell(1, f"setsid ./ssh-agent 600 & {begun}", "--literal")).err
    assert re.search(r"trial 0: ssh-agent \(pid \d+\) detached from the trial", err)
    assert set(host.states()) == {"free"}


def test_parallel_caps_the_trials_and_the_driver_is_let_go(host):
    runner = host.start(*gated(host, 2, "--parallel", 1))
    started(host, 1)
    until(lambda: not host.helpers())
    assert host.states() == ["leased", "free"]
    assert "running on this host already" in host.refuses(*gated(host, 2))
    host.finish(0, 1)
    assert runner.ends() == 0


def test_a_limit_on_waiting_applies_only_while_no_trial_runs(host):
    host.hold("other")
    host.admit(*sweep(3, "--no-wait", work=0.1))
    assert started(host, 4) == [0, 1, 2]
    host.hold("another")
    assert "can't get 1 GPU now" in host.admit(*sweep(3, "--no-wait", name="t"), status=75).err


def test_fallback_runs_one_at_a_time_on_the_cpu(host):
    err = host.admit(*sweep(2, "--model", "none", "--fallback", "cpu", work=0.1)).err
    first, second = host.ledger.runs()
    assert (first.uuids, second.uuids) == ([], [])
    assert first.end <= second.start
    assert err.count("running on the CPU") == 1


def test_a_program_that_one_trial_lacks_fails_only_that_trial(host):
    grid = "--grid", "program=true,no-such-program"
    err = host.admit("sweep", "--name", "s", *grid, "--", "{program}", status=1).err
    assert "| admit: command not found" in err
    assert status(host)["counts"] == counts(done=1, failed=1)


def test_quick_failures_stop_a_machine_unless_they_are_expected(host):
    options = "--parallel", 1, "--broken-after"
    err = host.admit(*shell(8, "test {trial} = 0", *options, 3), status=1).err
    assert "3 trials in a row failed at once" in err
    assert status(host)["counts"] == counts(pending=4, done=1, failed=3)
    host.admit(*shell(8, "test {trial} = 0", *options, 0), status=1)
    assert status(host)["counts"] == counts(done=1, failed=7)


def test_another_users_job_gets_the_next_free_card(node, users):
    runner = node.start(*gated(node, 50), user=users[0])
    first, _ = started(node, 2)
    until(lambda: node.scan().waiters)  # the sweep is in the queue before the job is
    node.wait_in_line("guest", user=users[1])
    node.finish(first)
    started(node, 3)
    assert node.ledger.runs()[2].tag == "guest"
    node.finish("guest")
    started(node, 4)

    assert status(node, user=users[1])["user"] == str(users[0])
    assert "add --force" in node.refuses("cancel", "--sweep", "s", user=users[1])
    node.admit("cancel", "--sweep", f"{users[0]}/s", "--force")
    assert runner.ends() == 125


def test_a_second_sweep_gets_its_turn(host):
    host.start(*gated(host, 50))
    first, _ = started(host, 2)
    other = host.start("sweep", "--name", "t", "--count", 1, "--", *job(tag="other"))
    other.says("is waiting")
    host.finish(first)
    assert other.ends() == 0
    assert host.ledger.runs()[2].tag == "other"


def test_cancelling_its_place_in_the_queue_lets_running_trials_finish(host):
    runner = host.start(*gated(host, 5))
    started(host, 2)
    waiting = until(lambda: host.status()["queue"])
    host.admit("cancel", waiting[0]["id"])
    runner.says("waiting for 2 running trials")
    host.finish(0, 1)
    assert runner.ends() == 125
    assert status(host)["counts"] == counts(pending=3, done=2)


def test_shares_pack_trials_onto_the_card_of_an_enclosing_lease(host):
    inner = gated(host, 3, "--share", "20%")
    runner = host.start("run", "--devices", 1, "--", ADMIT, *inner)
    started(host, 3)
    host.finish(0, 1, 2)
    assert runner.ends() == 0
    assert [run.uuids for run in host.ledger.runs()] == [host.uuids[1:]] * 3
