"""Submitted jobs on one host, when the terminal, the runner, the host or the disk fails."""

import shlex
import shutil

import pexpect
import psutil
import pytest

from admit.gpu.simulator.contexts import contexts_on
from faults import disk
from faults.checks import ONE_CARD, stopped
from faults.guards import package_with
from support import until
from support.host import job
from support.proxy import is_take
from support.submitting import (
    becomes,
    jobs,
    kill,
    kill_runners,
    reboot,
    runner_logs,
    runners,
    spares,
    status_of,
    submit,
    submit_held,
    supervisors,
)

pytestmark = pytest.mark.usefixtures("no_runner_crashes")


def tags(host):
    return [run.tag for run in host.ledger.runs()]


@pytest.fixture
def state(host, scratch):
    """The `state_dir` of `host`, on a disk that can be filled."""
    with disk.small_disk(host.folder / "state") as mounted:
        if not mounted:
            pytest.skip("this user may not mount a tmpfs")
        yield host.folder / "state"
        assert "Traceback" not in runner_logs(host)


def test_jobs_outlive_their_terminal_and_then_their_runner(make_host, any_redis):
    host = make_host(1, any_redis)
    options = {"env": host.env | {"HISTFILE": "/dev/null"}, "cwd": host.folder, "timeout": 40}
    terminal = pexpect.spawn("bash", ["--norc", "--noediting", "-i"], echo=False, **options)
    ids = []
    for number, tag in enumerate("abcd"):
        command = job(tag=tag, until=host.folder / f"{tag}.done", status=number)
        words = "admit", "submit", "sh", "-c", f'echo {tag} began; exec "$@"', "sh", *command
        terminal.sendline(f"echo id=$({shlex.join(words)}).")
        terminal.expect(r"id=([0-9a-f]{12})\.")
        ids.append(terminal.match[1].decode())
    host.running("a")
    terminal.sendline(f"admit logs -f {ids[0]}")
    terminal.expect("a began")
    terminal.ptyproc.fileobj.close()  # as when a window is closed, so the kernel hangs up
    until(lambda: not terminal.isalive())
    host.finish("a")
    host.running("b")
    kill_runners(host)
    host.finish("b", "c", "d")
    until(lambda: tags(host) == list("abcd"))  # with no command from the user
    host.admit("wait", *ids, status=1)
    assert [(j["exit_status"], j["attempt"]) for j in jobs(host)] == [(n, 1) for n in range(4)]
    assert [host.admit("logs", i).out for i in ids] == [f"{tag} began\n" for tag in "abcd"]
    until(lambda: not host.processes())
    assert (tags(host), host.ledger.overlaps()) == (list("abcd"), 0)


def test_killing_the_runner_costs_nothing_that_runs(host):
    running = submit_held(host, "running", status=7)
    host.running("running")
    kill_runners(host)
    host.finish("running")
    assert host.start("wait", running).ends() == 7, "its ending was lost with the runner"
    assert host.ledger.runs()[0].end


def test_after_a_reboot_the_queue_resumes_and_what_ran_is_lost_or_retried(make_host, any_redis):
    host = make_host(2, any_redis)
    host.env["ADMIT_TTL"] = "2s"
    lost, retried = submit_held(host, "lost"), submit_held(host, "retried", "--retries", "1")
    queued = [submit(host, "-n", "2", *job(tag=tag)) for tag in "ab"]
    skipped = submit(host, "--after", lost, *job(tag="never"))
    until(lambda: len(tags(host)) == 2)
    reboot(host)
    host.finish("retried")
    host.admit("wait", retried, *queued)
    assert "was lost" in host.admit("wait", lost, skipped, status=125).err
    endings = [(status["state"], status["attempt"]) for status in jobs(host)]
    assert endings == [("lost", 1), ("done", 2), ("done", 1), ("done", 1), ("skipped", 0)]
    host.assert_clean()
    assert sorted(tags(host)) == ["a", "b", "lost", "retried", "retried"]
    assert tags(host).index("a") < tags(host).index("b")


def test_submit_jobs_wait_and_status_each_restart_a_runner(make_host, patience):
    host = make_host(1)
    for command in ("jobs", "status", "wait", "submit"):
        gate = host.hold(f"before {command}")
        job_id = submit(host, *job(tag=command))
        kill_runners(host)
        host.finish(f"before {command}")
        assert gate.ends() == 0
        assert not host.ledger.runs(command)
        arguments = {"wait": [job_id], "submit": ["-n0", "true"]}.get(command, [])
        host.start(command, *arguments)
        until(lambda: host.ledger.runs(command), patience, lambda: "the queue stands still")  # noqa: B023
        until(lambda: not runners(host) and not supervisors(host))


def test_a_runner_that_is_killed_as_it_leaves_is_cleared_up_after(make_host, proxy):
    host = make_host(1, proxy)
    proxy.holds = lambda request: b"HDEL" in request[:12] and b":runners" in request
    submit(host, "true")
    until(lambda: proxy.held)
    kill_runners(host)
    proxy.heal()
    assert [status["state"] for status in jobs(host)] == ["done"]
    until(lambda: not host.processes())
    assert not host.files(), "it shows as silent for ever"


def test_a_job_whose_supervisor_is_killed_goes_on_keeps_its_card_and_is_lost(make_host):
    host = make_host(1)
    first, second = submit_held(host, "first"), submit(host, *job(tag="second"))
    host.running("first")
    until(host.stand_ins)
    kill(supervisors(host))
    kill_runners(host)
    assert [status["state"] for status in jobs(host)] == ["running", "queued"]
    host.finish("first")
    host.admit("wait", second)
    assert "supervisor was killed" in becomes(host, first, "lost")["reason"]
    assert (tags(host), host.ledger.overlaps()) == (["first", "second"], 0)
    assert host.ledger.runs("first")[0].end


def test_a_job_whose_supervisor_is_killed_can_be_cancelled(host):
    job_id = submit_held(host, "orphan", "--retries", "1")
    host.running("orphan")
    until(host.stand_ins)
    kill(supervisors(host))
    host.admit("cancel", job_id)
    becomes(host, job_id, "cancelled")
    host.assert_clean()
    assert tags(host) == ["orphan"]


def test_a_spare_supervisor_may_be_killed_and_leaves_when_it_is_not_needed(make_host):
    host = make_host(1)
    host.hold("gate")
    ids = [submit_held(host, tag) for tag in "abc"]
    host.finish("gate")
    host.running("a")
    kill(until(lambda: spares(host)))
    host.finish("a")
    host.running("b")
    until(lambda: spares(host))
    until(lambda: not spares(host))
    host.finish("b", "c")
    host.admit("wait", *ids)
    assert tags(host) == ["gate", *"abc"]


@pytest.mark.parametrize("when", ["before", "after"])
def test_a_runner_killed_as_it_makes_an_attempt_leaves_the_job_to_run_once(host, scratch, when):
    """Its supervisor has the job by then, and only the attempt's file says whether to start it."""
    patched = package_with(
        "batch/records/folder.py",
        f"steps = lambda real: [real] * {when == 'after'} + [lambda *_: os.kill(os.getpid(), 9)]",
        'swap(JobFolder, "begin_attempt", lambda real: lambda *a: [f(*a) for f in steps(real)])',
        folder=scratch,
    )
    job_id = submit(host, *job(tag="once"), env={"PYTHONPATH": patched})
    until(lambda: not host.processes())
    assert tags(host) == ["once"] * (when == "after")
    host.admit("wait", job_id)
    assert (tags(host), status_of(host, job_id)["attempt"]) == (["once"], 1)


def test_the_claim_folder_is_deleted_under_a_runner(make_host):
    """Under a job that NVML shows: until its claim is back, nothing else guards the card."""
    host = make_host(ONE_CARD)
    ids = [submit_held(host, "a"), *(submit(host, *job(tag=tag)) for tag in "bc")]
    until(lambda: contexts_on(host.folder / "ctx", host.uuids[0]))
    (runner,) = runners(host)
    with stopped(runner):
        host.lock_dir.rename(host.folder / "deleted")  # in one step, since the job's keeper writes
        shutil.rmtree(host.folder / "deleted", ignore_errors=True)
    until(lambda: {".lock", ".hold"} <= {path.suffix for path in host.lock_dir.glob("*")})
    ids.append(submit(host, *job(tag="d")))
    assert runners(host) == [runner]
    host.finish("a")
    host.admit("wait", *ids)
    assert (tags(host), host.ledger.overlaps()) == (list("abcd"), 0)


def test_two_runners_that_both_mean_to_start_a_job_start_it_once(make_host, proxy):
    """A deleted lock lets a second runner in, while the first stands just before the start."""
    host, caught = make_host(2, proxy), []

    def stop_the_runner(request):
        if is_take(request) and not caught:
            caught.extend(runners(host))
            caught[0].suspend()
        return False

    proxy.holds = stop_the_runner
    job_id = submit(host, *job(tag="once"))
    until(lambda: caught and caught[0].status() == psutil.STATUS_STOPPED)
    next(host.lock_dir.glob("*.lock")).unlink()
    host.admit("wait", job_id)
    caught[0].resume()
    until(lambda: not host.processes())
    assert tags(host) == ["once"], "it ran twice"


def test_a_runner_that_cannot_get_its_lock_back_still_starts_jobs(host):
    first = submit_held(host, "first", "-n0")
    second = submit(host, "-n0", "--after", first, *job(tag="second"))
    host.running("first")
    (runner,), (lock,) = runners(host), host.lock_dir.glob("*.lock")
    with stopped(runner):
        lock.unlink()
        lock.mkdir()
    until(lambda: "can't lock" in runner_logs(host))
    host.finish("first")
    host.admit("wait", second)
    assert tags(host) == ["first", "second"]


def test_a_full_disk_at_submission_leaves_no_job(host, state):
    host.admit("wait", first := submit(host, "true"))
    host.assert_clean()
    with disk.full(state):
        refused = host.admit("submit", *job(tag="never"), status=125)
    assert (refused.out, refused.err.count("\n")) == ("", 1)
    assert "No space left on device; free some space" in refused.err
    host.admit("wait", second := submit(host, "true"))
    assert ([status["id"] for status in jobs(host)], tags(host)) == ([first, second], [])


def test_a_full_disk_delays_a_start_and_an_ending_and_loses_neither(host, state):
    ending = submit_held(host, "ending", "-n", "2", status=3)
    starting = submit(host, "-n", "2", *job(tag="starting"))
    host.running("ending")
    with disk.full(state):
        host.finish("ending")
        until(lambda: "No space left" in status_of(host, starting)["reason"])
        host.admit("run", "-n", "2", *job(tag="run"))  # neither holds the cards meanwhile
        assert [status["state"] for status in jobs(host)] == ["running", "queued"]
    host.admit("wait", starting, ending, status=3)
    assert tags(host) == ["ending", "run", "starting"]
    assert [status["attempt"] for status in jobs(host)] == [1, 1]
