"""A submitted job on one host, through what happens in a lab. The storm has more of each."""

import os
import shutil
import signal
import sys

import pytest

from faults import disk
from faults.checks import ONE_CARD
from faults.guards import package_with
from support import until
from support.host import ADMIT, job
from support.stepped_clock import SteppedClock
from support.submitting import (
    becomes,
    frozen,
    jobs,
    kill,
    kill_runners,
    reboot,
    runners,
    send,
    spares,
    status_of,
    submit,
    submit_held,
    supervisors,
    terminate,
)

pytestmark = pytest.mark.usefixtures("no_runner_crashes")
SAVES = "import signal, sys, time\nsignal.signal(15, lambda *_: (time.sleep(0.5), sys.exit()))\n"
SAVES += "open('ready', 'w')\ntime.sleep(600)"
IN_A_CONTAINER = "unshare", "-Urmpf", "--kill-child", "--mount-proc", "sh", "-c"


def tags(host):
    return [run.tag for run in host.ledger.runs()]


def states(host):
    return [(status["state"], status["attempt"]) for status in jobs(host)]


@pytest.fixture
def home(host):
    home = disk.Home(host.folder)
    (home.disk / "releases-0").touch()  # so that no time goes on a copy of admit
    host.env["ADMIT_STATE_DIR"] = str(home.path)
    return home


def test_a_shutdown_starts_no_queued_job_and_takes_no_checkpoint_for_success(make_host):
    host = make_host(1)
    saving, queued = submit(host, sys.executable, "-c", SAVES), submit(host, *job(tag="queued"))
    until((host.folder / "ready").exists)
    terminate(frozen(host))
    until(lambda: not host.processes())
    assert not tags(host), "it started during the shutdown"
    reboot(host)
    host.admit("wait", queued)
    assert "does not show that it finished" in status_of(host, saving)["reason"]
    assert states(host) == [("lost", 1), ("done", 1)]


def test_a_job_whose_supervisor_dies_before_it_starts_is_queued_again(make_host):
    host = make_host(1)
    host.hold("gate")
    submit_held(host, "first")
    last = submit(host, "sh", "-c", "echo attempt $ADMIT_ATTEMPT")
    host.finish("gate")
    host.running("first")
    send(stopped := until(lambda: spares(host)), signal.SIGSTOP)
    host.finish("first")
    until(lambda: list(host.folder.glob(f"state/jobs-*/attempts/{last}.1")))
    kill(stopped)
    assert host.start("wait", last).ends() == 0, "it never ran, and is lost"
    assert (host.admit("logs", last).out, states(host)[-1]) == ("attempt 1\n", ("done", 1))


def test_an_ending_waits_for_a_state_dir_that_is_away_and_so_do_commands(host, home):
    first = submit_held(host, "first", "--retries", "1")
    second, third = (submit(host, "--after", first, *job(tag=tag)) for tag in ("second", "third"))
    host.running("first")
    with home.away():
        host.finish("first")
        until(lambda: list(host.lock_dir.glob("*.ending")))
        waiting, cancelling = host.start("wait", first, second), host.start("cancel", third)
        assert "your jobs wait" in host.refuses("submit", "true")
        waiting.says("waiting for it")
        assert cancelling.ends() == 0, cancelling.err
    assert waiting.ends() == 0, waiting.err
    assert (tags(host), states(host)[2]) == (["first", "second"], ("cancelled", 0))
    host.assert_clean()


@pytest.mark.parametrize("change", ["renamed", "moved", "copied and deleted"])
def test_jobs_are_found_again(make_host, change):
    host, state, new = make_host(1), "state", "new"
    first, second = submit_held(host, "first"), submit(host, "echo", "second")
    host.running("first")
    if change == "renamed":
        reboot(host)
        host.env["ADMIT_HOST"] = "another-name"
    else:
        state, new = host.folder / state, host.folder / new
        state.rename(new) if change == "moved" else shutil.copytree(state, new, symlinks=True)
        shutil.rmtree(state, ignore_errors=True)
        host.env["ADMIT_STATE_DIR"] = str(new)
        host.finish("first")
    host.admit("wait", second)
    becomes(host, first, "lost" if change == "renamed" else "done")
    assert host.admit("logs", second).out == "second\n"
    until(lambda: not host.processes(), what=host.processes)


def test_a_finished_job_is_retried_on_its_renamed_host(host):
    host.admit("wait", first := submit(host, "true"))
    host.assert_clean()
    host.env["ADMIT_HOST"] = "another-name"
    host.admit("wait", host.admit("retry", first).out.strip())


def test_a_job_waits_a_moment_for_its_own_folder(make_host):
    host = make_host(1)
    host.hold("gate")
    (project := host.folder / "project").mkdir()
    job_id = submit(host, "--log", "out", "true", cwd=project)
    away = project.rename(host.folder / "away")
    host.finish("gate")
    until(lambda: list(host.folder.glob(f"state/jobs-*/attempts/{job_id}.2")))
    away.rename(project)
    host.admit("wait", job_id)
    assert states(host) == [("done", 1)]


def test_a_supervisor_in_another_container_is_not_taken_for_dead(host):
    first = submit_held(host, "first", "--retries", "1")
    host.running("first")
    kill_runners(host)
    inside = f'mount -t tmpfs none "$ADMIT_LOCK_DIR" && {ADMIT} jobs --json'
    looked = host.spawn(*IN_A_CONTAINER, inside)
    assert looked.ends() == 0, looked.err
    assert '"state": "running"' in looked.out
    host.finish("first")
    host.admit("wait", first)
    assert states(host) == [("done", 1)], "it ran twice"


def test_a_container_of_the_same_name_starts_none_of_the_hosts_jobs(make_host):
    host = make_host(1)
    submit_held(host, "first")
    queued, cancelled = (submit(host, *job(tag=tag)) for tag in ("queued", "cancelled"))
    host.running("first")
    commands = f"{ADMIT} cancel {cancelled} && {ADMIT} submit -n0 --follow true && {ADMIT} jobs"
    inside = host.spawn(*IN_A_CONTAINER, f'mount -t tmpfs none "$ADMIT_LOCK_DIR" && {commands}')
    assert inside.ends() == 0, inside.err
    assert tags(host) == ["first"]
    host.finish("first")
    host.admit("wait", queued)


def test_a_job_with_no_gpu_outlives_its_supervisor_once_and_can_be_cancelled(host):
    orphan = submit_held(host, "orphan", "-n0", "--retries", "1")
    host.running("orphan")
    until(lambda: b" " in next(host.folder.glob("state/jobs-*/attempts/*.1.*")).read_bytes())
    kill(supervisors(host))
    kill_runners(host)
    assert states(host) == [("running", 1)]
    host.admit("cancel", orphan)
    becomes(host, orphan, "cancelled")
    host.assert_clean()
    assert tags(host) == ["orphan"]


def test_a_job_that_hangs_before_its_start_can_be_cancelled(make_host):
    host = make_host(1)
    os.mkfifo(host.folder / "pipe")
    stuck, behind = submit(host, "--log", "pipe", "true"), submit(host, "true")
    until(lambda: status_of(host, stuck)["reason"] == "it is starting")
    host.admit("cancel", stuck)
    host.admit("wait", behind)
    assert states(host) == [("cancelled", 0), ("done", 1)]
    host.assert_clean()


def test_jobs_can_be_cancelled_while_state_dir_takes_no_write(make_host):
    host = make_host(1)
    ids = submit_held(host, "running"), submit(host, *job(tag="queued"))
    pid = host.running("running").pid
    read_only = f"mount --bind -o ro state state && {ADMIT} cancel {' '.join(ids)}"
    cancelled = host.spawn("unshare", "-Urm", "sh", "-c", read_only)
    assert cancelled.ends() == 0, cancelled.err
    until(lambda: not os.path.exists(f"/proc/{pid}"))
    host.assert_clean()
    assert (states(host), tags(host)) == ([("cancelled", 1), ("cancelled", 0)], ["running"])


def test_a_submit_that_is_killed_as_it_queues_still_prints_its_id(host, scratch):
    patched = package_with(
        "batch/records/spool.py",
        "group = os.getpgid(0)",
        'swap(Spool, "write", lambda real: lambda *given: (real(*given), os.killpg(group, 9))[0])',
        folder=scratch,
    )
    sender = host.start("submit", "true", env={"PYTHONPATH": patched})
    assert sender.ends() == -signal.SIGKILL
    host.admit("wait", until(lambda: sender.out).strip())


def test_a_submit_that_can_not_print_leaves_no_job(host):
    with open("/dev/full", "w") as full:
        assert host.start("submit", *job(tag="never"), stdout=full).ends() == 125
    assert (jobs(host), tags(host)) == ([], [])


def test_a_step_of_the_clock_changes_no_order_delay_or_deadline(make_host):
    host = make_host(1)
    gate, clock = host.hold("gate"), SteppedClock(host.folder)
    host.env |= clock.variables
    first = submit(host, "--max-wait", "30m", *job(tag="first"))
    later = submit(host, "--begin", "+30m", *job(tag="later"))
    clock.set_off_by(-3600)
    second = submit(host, "--max-wait", "30m", *job(tag="second"))
    clock.set_off_by(3600)
    kill_runners(host)
    assert {status["state"] for status in jobs(host)} == {"queued"}
    host.finish("gate")
    assert gate.ends() == 0
    host.admit("wait", first, second)
    assert [run.tag for run in host.ledger.runs()] == ["gate", "first", "second"]
    assert status_of(host, later)["reason"].startswith("begins at")


def test_a_runner_that_is_woken_just_after_a_step_of_the_clock_keeps_its_deadlines(make_host):
    host = make_host(1)
    host.hold("gate")
    host.env |= (clock := SteppedClock(host.folder)).variables
    patient = submit(host, "--max-wait", "30m", "true")
    for hours in range(1, 6):
        clock.set_off_by(3600 * hours)
        host.admit("wait", submit(host, "--live", "-n0", "true"))
    assert status_of(host, patient)["state"] == "queued"


def test_update_refuses_what_submit_would(make_host, redis):
    host = make_host(1, redis)
    host.admit("policy", "set", "max_time", "1h")
    host.hold("gate")
    queued = submit(host, "true")
    assert "at most 1h" in host.refuses("update", queued, "--time-limit", "5h")
    host.finish("gate")
    host.admit("wait", queued)


def test_a_retry_waits_for_another_card_than_one_on_which_it_failed_at_once(host):
    host.hold("gate", "--devices", "1")
    job_id = submit(host, "--retries", "1", "sh", "-c", '[ "$CUDA_VISIBLE_DEVICES" = 1 ]')
    until(lambda: "GPU 0 passed over" in (status_of(host, job_id)["reason"] or ""))
    host.finish("gate")
    host.admit("wait", job_id)


def test_a_job_that_fits_a_free_card_starts_behind_any_number_of_kinds(host):
    host.hold("gate", "--devices", "0")
    unlike = "admit.submit(['true'], devices='0', live=True, time_limit=3600 + n)"
    host.python(f"import admit\nfor n in range(66): {unlike}")
    host.admit("wait", submit(host, "--live", "true"))
    assert len(runners(host)) == 1


def test_no_job_is_preempted_for_a_card_that_an_outsider_is_on(make_host):
    host = make_host(ONE_CARD)
    victim = submit_held(host, "victim", "--preemptible")
    host.running("victim")
    host.spawn(*job(tag="outsider", until=host.folder / "outsider.done"))
    until(lambda: len(list(host.folder.glob("ctx/GPU-*"))) == 2)
    wanting = host.wait_in_line("wanting")
    assert "preempting" not in wanting.err
    host.finish("outsider")
    host.running("wanting")
    assert status_of(host, victim)["attempt"] == 1


def test_quota_is_kept_for_a_large_request_across_hosts(make_host, redis):
    host, other = make_host(2, redis), make_host(2, redis)
    for key, value in ("max_gpus", "2"), ("hold_after", "1s"):
        host.admit("policy", "set", key, value)
    other.hold("first")
    host.wait_in_line("large", "-n", "2")
    until(lambda: redis.client.exists(redis.keys.quota_keepers))
    other.wait_in_line("small").says("a request ahead of it needs the rest")
    other.finish("first")
    host.running("large")
    host.finish("large")
    other.running("small")
