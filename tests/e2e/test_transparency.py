"""A job under `admit run` can't tell, and nor can its caller."""

import json
import os
import shutil
import signal
import subprocess
import sys

import psutil
import pytest

from admit.job.port import PORTS
from support import until
from support.host import ADMIT

DESCRIBE = """
import json, os, sys
state = [l for l in open("/proc/self/status") if l.startswith(("SigIgn", "SigBlk", "Umask"))]
environment = dict(e.split("=", 1) for e in open("/proc/self/environ").read().split("\\0") if e)
print(json.dumps({"argv": sys.argv[1:], "state": state, "env": environment, "cwd": os.getcwd(),
    "stdin": sys.stdin.read(), "fds": sorted(map(int, os.listdir("/proc/self/fd")))}))
"""


def test_the_job_gets_what_it_would_have_got_without_admit(host):
    (host.folder / "describe.py").write_text(DESCRIBE)
    arguments = ["-n", "--help", "two words", "", "$HOME", "--", "\udcff"]
    script = 'trap "" HUP USR1; umask 027; exec 7</dev/null; echo typed | "$@"'
    locale = {"LANG": None, "LC_ALL": None, "LC_CTYPE": None}
    plain, admitted = (
        host.spawn(
            "sh", "-c", script, "sh", *prefix, sys.executable, "describe.py", *arguments, env=locale
        )
        for prefix in ([], [ADMIT, "run", "-q"])
    )
    assert (plain.ends(), admitted.ends(), admitted.err) == (0, 0, "")
    plain, admitted = json.loads(plain.out), json.loads(admitted.out)
    added = {
        name: admitted["env"].pop(name) for name in admitted["env"].keys() - plain["env"].keys()
    }
    assert admitted["fds"].pop() >= 100
    assert admitted == plain
    assert len(added.pop("ADMIT_LEASE")) == 12
    assert int(added.pop("ADMIT_PORT")) in PORTS
    assert added == {
        "CUDA_VISIBLE_DEVICES": "0",
        "CUDA_DEVICE_ORDER": "PCI_BUS_ID",
        "ADMIT_GPU_UUIDS": host.uuids[0],
        "ADMIT_GPU_COUNT": "1",
    }


def test_the_job_does_not_inherit_pythons_ignored_signals(host):
    command = "grep", "-E", "Sig(Ign|Blk)", "/proc/self/status"
    plain = host.spawn(*command)
    plain.ends()
    assert host.admit("run", *command).out == plain.out


@pytest.mark.parametrize(
    ("script", "status"),
    [("exit 42", 42), ("kill -TERM $$", -signal.SIGTERM), ("kill -SEGV $$", -signal.SIGSEGV)],
)
def test_admit_ends_as_the_job_did(host, script, status):
    process = host.admit("run", "sh", "-c", f"ulimit -c 0; echo out; {script}", status=status)
    assert process.out == "out\n"
    assert process.err == f"admit: {process.id} runs on simulated GPU 0\n"
    host.assert_clean()


def test_a_signal_to_admit_reaches_the_job(host):
    script = 'trap "echo got usr1 >&2" USR1; trap "exit 7" TERM; echo ready >&2; '
    process = host.start("run", "sh", "-c", script + "while :; do sleep 0.05; done").says("ready")
    process.send_signal(signal.SIGUSR1)
    process.says("got usr1").terminate()
    assert process.ends() == 7


def test_it_runs_with_its_standard_streams_closed(host):
    script = '"$0" run -- sh -c "ls /proc/self/fd/0 || touch ran" <&- >&- 2>&-'
    assert host.spawn("sh", "-c", script, ADMIT).ends() == 0
    assert (host.folder / "ran").exists()
    host.assert_clean()


def test_a_known_daemon_is_named_and_keeps_no_card(host):
    (host.folder / "ssh-agent").symlink_to(shutil.which("sleep"))
    process = host.admit("run", "sh", "-c", "setsid ./ssh-agent 600 & sleep 0.1")
    assert "has no lease from now on" in process.err
    assert host.states() == ["free", "free"]


@pytest.mark.parametrize("way", ["run", "submit"])
def test_a_command_that_would_escape_its_lease_is_refused(host, way):
    (host.folder / "docker").symlink_to("/bin/true")
    assert "docker's daemon" in host.refuses(way, "./docker", "run", "-d", "image", status=2)
    assert "--devices" in host.refuses(way, "env", "CUDA_VISIBLE_DEVICES=1", "true", status=2)


def test_a_running_jobs_wrapper_keeps_no_driver_handle(host):
    wrapper = host.hold("job")
    children = psutil.Process(wrapper.pid).children
    until(lambda: set(children()) == {psutil.Process(host.running("job").pid), *host.stand_ins()})
    assert host.helpers() == []


def test_a_time_limit_sends_term_and_then_kill_to_the_whole_job(host):
    script = "trap 'echo term >&2' TERM; (trap '' TERM; sleep 600) & while :; do sleep 0.1; done"
    limits = "--time-limit", "2s", "--kill-after", "1s"
    process = host.admit("run", *limits, "sh", "-c", script, status=124)
    lines = [line for line in process.err.splitlines() if line.startswith(("admit", "term"))]
    assert sorted(lines[1:3]) == ["admit: the time limit of 2s is up; ending the job", "term"]
    assert lines[3:] == ["admit: still running after 1s; killing it"]
    host.assert_clean()


@pytest.mark.parametrize(
    ("command", "status", "fix"),
    [
        ("pyhton", 127, "check its spelling"),
        ("python train.py", 127, "leave the quotes off"),
        ("LR=1", 127, "put `env` before it"),
        ("./plain.sh", 126, "chmod +x"),
        ("./windows.sh", 127, "Unix line endings"),
    ],
)
def test_a_command_that_cannot_run_is_found_before_anything_else(host, command, status, fix):
    (host.folder / "plain.sh").touch()
    (host.folder / "windows.sh").write_bytes(b"#!/bin/sh\r\ntrue\r\n")
    (host.folder / "windows.sh").chmod(0o755)
    assert fix in host.refuses("run", command, status=status)
    assert not host.lock_dir.exists()


def test_a_script_with_no_first_line_runs_as_in_a_shell(host):
    (host.folder / "bare").write_text("echo $1")
    (host.folder / "bare").chmod(0o755)
    assert host.admit("run", "./bare", "word").out == "word\n"


def test_a_closed_pipe_ends_status_quietly(host):
    reading, writing = os.pipe()
    os.close(reading)
    process = host.start("status", "--json", stdout=writing, stdin=subprocess.DEVNULL)
    os.close(writing)
    assert process.ends() != 0
    assert process.err == ""
