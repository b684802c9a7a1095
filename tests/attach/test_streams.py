"""A job under `admit run --on` has the input, output, signals and ending of a local one."""

import hashlib
import json
import os
import signal
import subprocess
import sys

import psutil
import pytest

import admit
from admit.attach.order import Order
from admit.attach.wire import Wire
from admit.batch.records.conditions import present_conditions
from admit.job.environment import packed
from admit.model.request import Request
from admit.util import records
from admit.util.ids import new_id
from support import until
from support.host import ADMIT, job

RUN = "run", "--on", "any"
DESCRIBE = """
import json, os, sys
state = [l for l in open("/proc/self/status") if l.startswith(("SigIgn", "SigBlk", "Umask"))]
print(json.dumps({"argv": sys.argv[1:], "state": state, "cwd": os.getcwd(),
    "stdin": sys.stdin.read(), "fds": [n for n in map(int, os.listdir("/proc/self/fd")) if n < 100],
    "mine": os.environ["MINE"], "files": os.sysconf("SC_OPEN_MAX"), "term": os.environ["TERM"]}))
"""


def shell(login, script, *words, status=0, **options):
    process = login.spawn("bash", "-c", script, ADMIT, *words, **options)
    assert process.ends() == status, process.err
    return process


def test_the_job_gets_what_it_would_have_got_here(login):
    (login.folder / "describe.py").write_text(DESCRIBE)
    command = sys.executable, "describe.py", "-n", "two words", "", "$HOME", "=ls", "a\\b", "\udcff"
    script = 'umask 027; ulimit -Sn 500; echo typed | env --default-signal "$@"'
    variables = {"MINE": "$(date) \udcff\n", "TERM": "vt100"}
    plain, far = (
        shell(login, script, *prefix, *command, env=variables)
        for prefix in ([], [ADMIT, *RUN, "-q"])
    )
    assert json.loads(far.out) == json.loads(plain.out)
    assert far.err == ""


@pytest.mark.parametrize(
    ("script", "status"),
    [
        ("exit 0", 0),
        ("exit 42", 42),
        ("exit 255", 255),
        ("kill -TERM $$", -signal.SIGTERM),
        ("kill -KILL $$", -signal.SIGKILL),
        ("kill -SEGV $$", -signal.SIGSEGV),
    ],
)
def test_admit_ends_as_the_job_did(login, host, script, status):
    whole = f"ulimit -c 0; echo out; echo err >&2; {script}"
    process = login.admit(*RUN, "sh", "-c", whole, status=status)
    assert process.out == "out\n"
    assert process.err == f"admit: {process.id} runs on simulated GPU 0 of node0\nerr\n"
    host.assert_clean()


def test_a_limit_and_a_cancel_end_it(login, host):
    assert "time limit" in login.admit(*RUN, "--time-limit", "1s", "sleep", 600, status=124).err
    process = login.start(*RUN, "sleep", 600).says("runs on")
    host.admit("cancel", process.id)
    assert process.ends() == -signal.SIGTERM
    assert "cancelled by" in process.err


def test_megabytes_pass_both_ways_unchanged(login):
    (login.folder / "data").write_bytes(data := os.urandom(5 << 20))
    process = shell(login, 'cat data | "$0" run -q --on any cat | sha256sum')
    assert process.out.split()[0] == hashlib.sha256(data).hexdigest()


def test_output_that_shares_a_file_keeps_its_order(login):
    script = "for n in $(seq 200); do echo $n; echo $n >&2; done"
    process = shell(login, '"$0" run -q --on any sh -c "$1" 2>&1', script)
    assert process.out.split() == [str(n) for n in range(1, 201) for _ in range(2)]


@pytest.mark.parametrize(
    "loop", ["cat list | while read n; do JOB; done", "while read n; do JOB; done < list"]
)
def test_a_job_that_reads_nothing_leaves_a_loop_its_input(login, loop):
    (login.folder / "list").write_text("1\n2\n3\n")
    assert shell(login, loop.replace("JOB", '"$0" run --on any echo $n')).out == "1\n2\n3\n"


def test_a_closed_pipe_ends_the_job(login):
    script = '"$0" run -q --on any yes | head -1; echo ${PIPESTATUS[0]}'
    assert shell(login, script).out == "y\n141\n"


def test_it_runs_with_its_standard_streams_closed(login):
    shell(login, '"$0" run --on any sh -c "cat; echo lost; touch ran" <&- >&- 2>&-')
    assert (login.folder / "ran").exists()


def test_a_signal_reaches_a_job_whose_input_and_output_are_both_stuck(login, host):
    script = 'trap "echo got usr1 >&2" USR1; trap "kill $! $y; exit 7" TERM'.replace(
        '"kill $! $y; exit 7"', "'kill $y; exit 7'"
    )
    script += "; head -c1 >/dev/null; yes & y=$!; echo ready >&2; while :; do sleep 0.05; done"
    reading, writing = os.pipe()
    with open("/dev/zero") as endless:
        process = login.start(*RUN, "sh", "-c", script, stdin=endless, stdout=writing)
    os.close(writing)
    process.says("ready").send_signal(signal.SIGUSR1)
    process.says("got usr1").terminate()
    until(lambda: host.states() == ["free", "free"])
    os.close(reading)
    assert process.ends() == 7


def test_a_daemon_that_keeps_its_output_open_is_not_waited_for(login):
    (login.folder / "ssh-agent").symlink_to("/bin/sleep")
    process = login.admit(*RUN, "sh", "-c", "setsid ./ssh-agent 600 & sleep 0.1; echo last")
    assert process.out == "last\n"


def ssh_of(process):
    return next(child for child in psutil.Process(process.pid).children() if child.name() == "ssh")


@pytest.mark.parametrize("victim", [lambda process: process, ssh_of], ids=["admit", "ssh"])
def test_a_kill_while_it_runs_hangs_the_job_up(login, host, victim):
    process = login.start(*RUN, "sh", "-c", f"{' '.join(job(tag='far', until='never'))}; true")
    host.running("far")
    victim(process).kill()
    if process.ends() != -signal.SIGKILL:
        assert process.returncode == 125
        assert "node0: the connection was lost, so the job gets SIGHUP; " in process.err
    host.assert_clean()


@pytest.mark.parametrize("victim", [lambda process: process, ssh_of], ids=["admit", "ssh"])
def test_a_kill_while_it_waits_ends_the_wait(login, host, victim):
    host.hold("holder", "-n", 2)
    process = login.start(*RUN, "touch", "ran").says("is waiting")
    victim(process).kill()
    assert process.ends() in (125, -signal.SIGKILL)
    until(lambda: not host.scan().waiters)
    host.finish("holder")
    host.assert_clean()
    assert not (login.folder / "ran").exists()


def test_a_client_that_does_not_answer_is_kept_no_card(login, host):
    host.hold("holder", "-n", 2)
    process = login.start(*RUN, "-n", 2, "echo", "served", stdin=subprocess.DEVNULL)
    process.says("is waiting").send_signal(signal.SIGSTOP)
    host.finish("holder")
    host.admit("run", "-n", 2, "true")
    process.send_signal(signal.SIGCONT)
    assert (process.ends(), process.out) == (0, "served\n")


def test_output_that_a_full_disk_refuses_is_no_success(login):
    process = shell(login, '"$0" run -q --on any echo result > /dev/full', status=125)
    assert "output can't be written here: No space left on device" in process.err


def test_silence_hangs_the_job_up_except_in_a_pause(host):
    """The far end alone, with half a second for its patience."""
    code = "import admit.attach.far_end as f, admit.cli.main as m; f.SILENT_AFTER = 0.5; m.main()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    far = host.spawn(sys.executable, "-c", code, "_attach", **pipes)
    command, variables = job(tag="far", until="never"), packed(host.env)
    about = tuple(command), str(host.folder), 0o22, Request(), variables, present_conditions()
    order = Order(new_id(), *about, (), (0, 1, 2), is_offered=False, is_quiet=True)
    terms = {"version": admit.__version__, "has_redis": False, "code": None}
    far.stdin.write(f"{json.dumps(terms | {'order': records.to_record(order)})}\n".encode())
    far.stdin.flush()
    assert next(line for line in far.stdout if line.strip()) == b"admit-reply {}\n"
    wire = Wire(os.dup(far.stdout.fileno()), os.dup(far.stdin.fileno()), lambda note: None)
    wire.note(wait=True, start=True, pausing=True)
    wire.note()
    host.running("far")
    with pytest.raises(subprocess.TimeoutExpired):
        far.wait(1.5)
    wire.note(resume=True)
    host.assert_clean()
    wire.close()
