"""admit can end a job, and report its end, with its own stderr, files or limits against it."""

import contextlib
import json
import os
import shutil
import sys
from pathlib import Path

import pytest

import admit
from support import until
from support.host import ADMIT, job

# Like PyTorch, it can save only while its loader's worker lives.
TRAINER = """
import signal, subprocess, sys, time
loader = subprocess.Popen(["sleep", "600"])
signal.signal(signal.SIGTERM, lambda *_: None)
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
open("ready", "w").close()
signal.sigwait([signal.SIGTERM])
try:
    loader.wait(float(sys.argv[1]))
    open(f"loader ended by {-loader.returncode}", "w").close()
except subprocess.TimeoutExpired:
    open("saved", "w").close()
"""
WAYS = {"run": ["run"], "sweep": ["sweep", "--name", "s", "--count", "1"]}


@pytest.fixture
def full_pipe():
    reading, writing = os.pipe()
    os.set_blocking(writing, False)
    with contextlib.suppress(BlockingIOError):
        while True:
            os.write(writing, b"x" * 4096)
    os.set_blocking(writing, True)
    yield writing
    os.close(reading)
    os.close(writing)


def cancel_trainer(host, *arguments, seconds_to_save):
    (host.folder / "trainer.py").write_text(TRAINER)
    script = f"{sys.executable} trainer.py {seconds_to_save}; echo the shell went on"
    process = host.start(*arguments, "--", "sh", "-c", script)
    until((host.folder / "ready").exists)
    host.admit("cancel", host.scan().held[0].id)
    process.ends()
    until(lambda: not host.processes())


@pytest.mark.parametrize("way", WAYS)
def test_a_trainer_saves_before_its_workers_get_sigterm(host, way):
    cancel_trainer(host, *WAYS[way], seconds_to_save=0.5)
    assert (host.folder / "saved").exists()


def test_a_slow_handlers_workers_get_sigterm_before_sigkill(host):
    cancel_trainer(host, "run", "--kill-after", "4s", seconds_to_save=600)
    assert (host.folder / "loader ended by 15").exists()


@pytest.mark.parametrize(
    "limit", [["--time-limit", "1s"], ["--idle-timeout", "1s"], []], ids=["time", "idle", "cancel"]
)
@pytest.mark.parametrize("way", WAYS)
def test_a_blocked_stderr_holds_up_no_ending(make_host, full_pipe, way, limit):
    host = make_host(1)
    host.start(*WAYS[way], *limit, "--", *job(tag="job", idle=600), stderr=full_pipe)
    lease = host.running("job").lease
    if not limit:
        host.admit("cancel", lease)
    host.admit("run", "--max-wait", "40s", "true")


@pytest.mark.parametrize(("ending", "status"), [("finish", 7), ("cancel", -15), ("idle", 124)])
def test_a_running_job_needs_none_of_admits_files(make_host, redis, ending, status):
    host = make_host(1, redis)
    copy = host.folder / "environment"
    shutil.copytree(Path(admit.__file__).parent, copy / "admit")
    script = "while [ ! -e done ]; do sleep 0.05; done; sleep 0.2 & exit 7"
    options = ["--idle-timeout", "5s"] * (ending == "idle")
    wrapper = host.start("run", *options, "sh", "-c", script, env={"PYTHONPATH": copy})
    maps = Path(f"/proc/{wrapper.pid}/maps")
    until(lambda: "_psutil_" in maps.read_text())  # the largest part of what it loads ahead
    wrapper.says("will be reclaimed" if ending == "idle" else "runs on")
    host.admit("status")
    # The package stays, but empty, or imports would go on to this checkout's.
    shutil.rmtree(copy)
    (copy / "admit").mkdir(parents=True)
    (copy / "admit/__init__.py").touch()
    redis.client.script_flush()
    if ending == "finish":
        (host.folder / "done").touch()
    elif ending == "cancel":
        host.admit("cancel", wrapper.id)
    assert wrapper.ends() == status, wrapper.err
    assert redis.live_keys() == []
    host.assert_clean()


def test_a_sweep_that_is_short_of_descriptors_fails_no_trial(make_host):
    host = make_host(16)
    sweep = "sweep", "--name", "s", "--count", 20, "--", "sleep", 0.5
    runner = host.spawn("prlimit", "--nofile=48", ADMIT, *sweep)
    assert runner.ends() == 0, runner.err
    assert runner.err.count("running fewer trials at a time") == 1


@pytest.mark.parametrize("processes", [2, 3, 4, 5, 7])
def test_short_of_threads_a_job_keeps_its_status_or_never_starts(make_host, users, processes):
    host = make_host(1)
    command = ADMIT, "run", "--time-limit", "1h", "sh", "-c", ": >ran; exit 7"
    own_user = users[0] + 100 + processes  # the limit counts all of a user's processes
    process = host.spawn("prlimit", f"--nproc={processes}", *command, user=own_user)
    assert process.ends() == (7 if (host.folder / "ran").exists() else 125), process.err
    assert "Traceback" not in process.err
    assert host.states() == ["free"]


def test_output_that_cannot_be_written_or_encoded_ends_in_one_line(make_host, redis):
    host = make_host(1, redis)
    with open("/dev/full", "w") as full:
        assert "No space left" in host.refuses("status", stdout=full)
    host.admit("run", "--name", "学習", "true")
    latin = {"PYTHONIOENCODING": "latin-1"}
    assert json.loads(host.admit("report", "--by", "name", "--json", env=latin).out)["rows"]
    for form in (["--csv"], []):
        process = host.start("report", "--by", "name", *form, env=latin)
        assert process.ends() in (0, 125)
        complaints = [line for line in process.err.splitlines() if "history begins" not in line]
        assert len(complaints) == (process.returncode != 0)


AS_IN_GVISOR = """
import builtins, io, re, admit.job.foreground
from admit.cli.main import main

def without_umask_and_signals(path, *rest, usual=open, **more):
    if not re.fullmatch(r"/proc/\\w+/status", str(path)):
        return usual(path, *rest, **more)
    with usual(path, "rb") as file:
        return io.BytesIO(re.sub(rb"(Umask|Sig).*", b"", file.read()))

builtins.open = without_umask_and_signals
admit.job.foreground._PR_SET_CHILD_SUBREAPER = -1
main()
"""


def test_where_the_kernel_tells_and_does_as_little_as_gvisor(host):
    """tests/sandbox runs the real one."""
    admit = sys.executable, "-c", AS_IN_GVISOR
    submitted = host.spawn(*admit, "submit", "--follow", "sh", "-c", "umask", umask=0o027)
    assert (submitted.ends(), submitted.out.split()[-1]) == (0, "0027"), submitted.err
    until(lambda: not host.processes())

    (host.folder / "trainer.py").write_text(TRAINER)
    process = host.spawn(*admit, "run", "sh", "-c", f"{sys.executable} trainer.py 0.5 &")
    until((host.folder / "ready").exists)
    host.admit("cancel", process.says("left running").id)
    process.ends()
    assert (host.folder / "saved").exists()
    host.assert_clean()
