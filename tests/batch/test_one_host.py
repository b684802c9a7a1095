"""`admit submit` and its fellow commands, on one host."""

import json
import os
import signal
import stat
import sys
import time
from pathlib import Path

import pytest

from support import until
from support.host import ADMIT, job
from support.submitting import becomes, jobs, runners, status_of, submit, submit_held, supervisors

AWKWARD = ["", "a b", "=ls", "a\\\\b", "end\\", "%self", "!x", "two\nlines", "'\"$`*", "é\udcff"]
SHOW_ALL = "import json, os, sys; print(json.dumps([sys.argv[1:], dict(os.environ), os.getcwd()]))"


def test_a_job_gets_its_submission_and_leaves_a_log_and_a_status(make_host, any_redis):
    host = make_host(2, any_redis)
    (folder := host.folder / "work dir").mkdir()
    script = (
        f"{SHOW_ALL}; print(oct(os.umask(0)), repr(sys.stdin.read()), file=sys.stderr); exit(3)"
    )
    variables = {"ODD": "\n".join(AWKWARD), "CUDA_VISIBLE_DEVICES": "1"}
    options = {"env": variables, "cwd": folder, "umask": 0o027}
    job_id = submit(host, "--name", "odd", sys.executable, "-c", script, *AWKWARD, **options)
    assert "failed: exit status 3" in host.admit("wait", job_id[:4], status=3).err
    shown, rest = host.admit("logs", "odd").out.splitlines()
    arguments, environment, cwd = json.loads(shown)
    assert (arguments, cwd, rest) == (AWKWARD, str(folder), "0o27 ''")
    assert environment.items() >= (variables | {"ADMIT_JOB": job_id}).items()

    (status,) = jobs(host)
    assert status["command"][3:] == AWKWARD
    expected = {
        "state": "failed",
        "exit_status": 3,
        "signal": None,
        "ending": "failed",
        "attempt": 1,
    }
    assert status.items() >= (expected | {"host": host.name, "name": "odd"}).items()
    assert status["submitted_at"] < status["started_at"] < status["ended_at"]
    assert "failed" in host.admit("jobs").out
    assert str(folder) in host.admit("jobs", environment["ADMIT_LEASE"]).out
    host.assert_clean()
    (root,) = (host.folder / "state").glob("jobs-*")
    assert Path(status["log"]).is_relative_to(root)
    assert {stat.S_IMODE(p.stat().st_mode) for p in (root, *root.rglob("*"))} == {0o600, 0o700}


def test_like_jobs_are_one_waiter_and_one_process_and_start_in_order(make_host, any_redis):
    host = make_host(1, any_redis)
    submit_held(host, "first")
    host.running("first")
    code = f"import admit\nfor n in range(12): print(admit.submit([*{job()}, f'tag={{n}}']).id)"
    ids = host.python(code).out.split()
    until(lambda: [w["count"] for w in host.status()["queue"]] == [12])
    assert (len(runners(host)), len(supervisors(host))) == (1, 1)
    head, last = jobs(host, ids[0], ids[-1])
    assert "held by" in head["reason"]
    assert (head["position"], last["position"]) == (1, 12)
    host.finish("first")
    host.admit("wait", *ids)
    assert [run.tag for run in host.ledger.runs()] == ["first", *map(str, range(12))]
    assert not host.ledger.overlaps()
    host.assert_clean()


def test_submitted_jobs_and_runs_share_one_order(make_host):
    host = make_host(1)
    host.hold("held")
    ids = [submit(host, *job(tag=tag)) for tag in "ab"]
    run = host.start("run", *job(tag="run")).says("is waiting")
    ids += [submit(host, *job(tag="low")), submit(host, *job(tag="high"))]
    host.admit("update", ids[2], "--priority", "LOW")
    host.admit("update", ids[3], "--priority", "high", "--time-limit", "1h")
    until(lambda: len(host.status()["queue"]) == 4)
    host.finish("held")
    host.admit("wait", *ids)
    assert run.ends() == 0
    assert [run.tag for run in host.ledger.runs()] == ["held", "high", "a", "b", "run", "low"]
    assert "only a queued job" in host.refuses("update", ids[0], "--priority", "low")


def test_chains(host):
    first = submit_held(host, "first", status=1)
    skipped = submit(host, "--after", "first", "true")
    skipped_too = submit(host, "-n", "0", "--after", skipped, "true")
    anyway = submit(host, "-n0", "--after-any", f"{first}, {skipped_too}", "sh", "-c", "env")
    after_that = submit(host, "--after", anyway, "true")
    assert status_of(host, skipped)["reason"] == f"after {first}"
    assert host.status()["queue"] == []
    host.finish("first")
    host.admit("wait", after_that)
    assert [j["state"] for j in jobs(host)] == ["failed", "skipped", "skipped", "done", "done"]
    assert [j["id"] for j in jobs(host, "--failed")] == [first, skipped, skipped_too]
    assert (
        f"was skipped: {first} failed" in host.admit("wait", anyway, skipped, first, status=125).err
    )
    variables = host.admit("logs", anyway).out.splitlines()
    assert "CUDA_VISIBLE_DEVICES=" in variables
    assert not any(line.startswith("ADMIT_LEASE=") for line in variables)
    assert "never started" in host.admit("logs", skipped).err


def test_a_job_begins_at_its_time_and_its_patience_counts_from_then(host):
    host.hold("held", "-n", "2")
    later = submit(host, "--begin", "+3s", "-n", "0", "true")
    impatient = [submit(host, "--begin", "1s", "--max-wait", "3s", "true") for _ in range(2)]
    on_cpu = submit(host, "--no-wait", "--fallback", "cpu", "true")
    tonight = submit(host, "--begin", "2035-01-07 9:00", "true")
    assert status_of(host, tonight)["reason"] == "begins at 2035-01-07 09:00"
    assert "not over" in host.refuses("wait", "--max-wait", "0.1s", tonight, status=75)
    host.admit("wait", later, on_cpu, *impatient, status=75)
    began, *gave_up = jobs(host, later, *impatient)
    assert began["started_at"] >= began["submitted_at"] + 2.5
    for status in gave_up:
        assert status["ended_at"] >= status["submitted_at"] + 3.5
        assert (status["reason"], status["attempt"]) == ("can't get 1 GPU within 3s", 0)


def test_retries_and_retry(host):
    script = 'echo "try $ADMIT_ATTEMPT $KEPT"; test -e mended || kill -9 $$'
    first = submit(
        host, "--retries", "2", "--log", "out.txt", "sh", "-c", script, env={"KEPT": "x"}
    )
    assert "killed by SIGKILL" in host.admit("wait", first, status=137).err
    assert status_of(host, first).items() >= {"attempt": 3, "signal": 9}.items()
    (host.folder / "mended").touch()
    again = host.admit("retry", first, cwd="/").out.strip()
    host.admit("wait", again)
    lines = (host.folder / "out.txt").read_text().splitlines()
    assert [line for line in lines if "try" in line] == ["try 1 x", "try 2 x", "try 3 x", "try 1 x"]


@pytest.mark.parametrize("gpus", ["1", "0"])
def test_limits_and_cancels_end_a_running_job(host, gpus):
    limited = submit(host, "-n", gpus, "--time-limit", "0.3s", "sleep", "600")
    script = "trap 'echo saved; exit 1' TERM; echo ready; sleep 600 & wait"
    cancelled = submit(host, "-n", gpus, "--name", "long", "--retries", "5", "sh", "-c", script)
    follower = host.start("logs", "-f", cancelled)
    until(lambda: "ready" in follower.out)
    host.admit("cancel", "long")
    assert follower.ends() == 0
    assert "saved" in follower.out
    host.admit("wait", limited, cancelled, status=124)
    endings = [(j["state"], j["ending"], j["attempt"]) for j in jobs(host)]
    assert endings == [("failed", "time_limit", 1), ("cancelled", "cancelled", 1)]
    host.assert_clean()


def test_cancel_takes_several_ids_names_claims_and_mine(make_host, any_redis):
    host = make_host(1, any_redis)
    submit_held(host, "running")
    host.running("running")
    ids = [submit(host, "--name", name, *job(tag="never")) for name in ("a", "b", "c", "d", "d")]
    run = host.wait_in_line("run")
    assert "2 of your unfinished jobs" in host.refuses("cancel", ids[0], "d", status=2)
    (wait,) = (w["id"] for w in host.status()["queue"] if w["job"] == ids[0])
    assert host.admit("cancel", wait, ids[1][:5].upper(), "c").err.count("cancelled") == 3
    assert [j["state"] for j in jobs(host)] == ["running", *["cancelled"] * 3, "queued", "queued"]
    host.admit("cancel", "--mine", "--queued")
    assert run.ends() == 125
    assert [j["state"] for j in jobs(host)] == ["running", *["cancelled"] * 5]
    submit(host, *job(tag="never"))
    host.admit("cancel", "--mine")
    becomes(host, "running", "cancelled")
    assert "over already" in host.admit("cancel", "d").err
    host.assert_clean()
    assert host.ledger.runs("never") == []


def test_follow_shows_output_as_it_is_printed_and_ctrl_c_leaves_the_job(host):
    code = (
        "import os, time\nprint('early')\nwhile not os.path.exists('go'): time.sleep(.02)\nexit(7)"
    )
    follower = host.start("submit", "--follow", sys.executable, "-c", code)
    until(lambda: "early" in follower.out)
    follower.send_signal(signal.SIGINT)
    assert follower.ends() == -signal.SIGINT
    assert "goes on" in follower.err
    (host.folder / "go").touch()
    host.admit("wait", follower.out.split()[0], status=7)
    assert host.admit("submit", "--follow", sys.executable, "-c", code, status=7).out.endswith(
        "early\n"
    )


def test_hooks_run_once_and_one_that_hangs_delays_nothing(make_host):
    host = make_host(1)
    facts = "$ADMIT_JOB $ADMIT_JOB_NAME $ADMIT_JOB_STATE [$ADMIT_EXIT_STATUS] $ADMIT_LOG"
    host.env["ADMIT_ON_START"] = f'echo "{facts}" >>started; sleep 600'
    host.env["ADMIT_ON_END"] = f'echo "{facts}" >>ended; false'
    failed = submit(host, "--name", "a;b", "--retries", "1", "sh", "-c", "exit 4")
    skipped, done = submit(host, "--after", failed, "true"), submit(host, "true")
    host.admit("wait", done, skipped, status=125)
    until(lambda: not runners(host))
    logs = {status["id"]: status["log"] for status in jobs(host)}

    def lines(name, count):
        path = host.folder / name
        until(lambda: path.exists() and len(path.read_text().splitlines()) >= count)
        return sorted(path.read_text().splitlines())

    started = [f"{failed} a;b running [] {logs[failed]}", f"{done} true running [] {logs[done]}"]
    assert lines("started", 2) == sorted(started)
    ended = {failed: "a;b failed [4]", skipped: "true skipped []", done: "true done [0]"}
    assert lines("ended", 3) == sorted(f"{key} {text} {logs[key]}" for key, text in ended.items())


def test_a_job_submitted_by_a_job_asks_afresh_and_outlives_it(host):
    inner = job(tag="inner", until=host.folder / "inner.done")
    script = f'{ADMIT} submit "$@" >id; sleep 600'
    outer = host.start("run", "--devices", "0", "sh", "-c", script, "sh", *inner)
    assert host.running("inner").uuids == host.uuids[1:]
    host.admit("cancel", outer.id)
    assert outer.ends() == -signal.SIGTERM
    assert "detached" not in outer.err
    host.finish("inner")
    host.admit("wait", (host.folder / "id").read_text().strip())


def test_jobs_run_in_a_reservation_that_is_named_or_exported(host):
    reserved = host.admit("reserve", "--devices", "1", "--name", "mine")
    exported = {"ADMIT_LEASE": reserved.id, "CUDA_VISIBLE_DEVICES": "1", "ADMIT_GPU_COUNT": "1"}
    host.admit("run", "--in", "mine", *job(), env={"CUDA_VISIBLE_DEVICES": "0"})
    ids = submit(host, "--in", reserved.id[:6], *job()), submit(host, *job(), env=exported)
    host.admit("wait", *ids)
    assert [run.uuids for run in host.ledger.runs()] == [host.uuids[1:]] * 3
    assert "enclosing lease" in host.refuses("submit", "--in", "mine", "-n", "2", "true")
    assert "not a reservation" in host.refuses("run", "--in", host.hold("x").id, "true", status=2)


def test_the_library(host):
    code = """
import admit, pathlib, pytest, sys
first = admit.submit([pathlib.Path(sys.executable), "-c", "print(6 * 7)"], time_limit="1h")
held = admit.submit(["sleep", 600], n=0, after=first)
assert first.wait() == 0 and first.state == "done" and first.log.read_text() == "42\\n"
with pytest.raises(admit.Unavailable):
    held.wait(0.1)
held.cancel()
assert held.wait("1m") == 125 and held.state == "cancelled"
for argv, options in ("ls", {}), (["\\0"], {}), (["ls"], {"gpus": 1}), (["ls"], {"retries": -1}):
    with pytest.raises(admit.BadRequest):
        admit.submit(argv, **options)
"""
    assert host.python(code).err == ""
    assert len(jobs(host)) == 2


def test_an_environment_is_deleted_after_a_week_and_a_record_after_90_days(host):
    ids = [submit(host, "-n0", "sh", "-c", "echo $WORD", env={"WORD": "old"}) for _ in range(3)]
    host.admit("wait", *ids)
    host.assert_clean()
    (root,) = (host.folder / "state").glob("jobs-*")
    for job_id, days in zip(ids, (6, 8, 91), strict=True):
        path, then = root / f"attempts/{job_id}.1", time.time() - days * 86400
        path.write_text(json.dumps(json.loads(path.read_text()) | {"ended_at": then}))
        os.utime(next(root.glob(f"spools/*/closed/{job_id}")), (then, then))
    (spool,) = root.glob("spools/*")
    for name in "tidied", "open/.draft-old", "open/.draft-new":
        (spool / name).touch()
        os.utime(spool / name, None if "new" in name else (0, 0))
    assert [status["id"] for status in jobs(host)] == ids[:1]
    assert os.listdir(spool / "open") == [".draft-new"]
    assert [status["id"] for status in jobs(host, "--since", "1000d")] == ids[:2]
    assert [path.name for path in root.rglob(f"{ids[2]}*")] == [f"{ids[2]}.log"]
    again = host.admit("retry", *ids[:2], env={"WORD": "new"}).out.split()
    host.admit("wait", *again)
    assert [host.admit("logs", job_id).out for job_id in again] == ["old\n", "new\n"]
