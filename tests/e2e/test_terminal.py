"""`admit run` typed into an interactive bash, on a real pseudo-terminal."""

import pexpect
import psutil
import pytest

from support import until
from support.host import job

PROMPT = "PROMPT% "
COUNT_INTERRUPTS = """
import signal, sys
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
print("ready", flush=True)
signal.sigwait([signal.SIGINT])
print("again:", bool(signal.sigtimedwait([signal.SIGINT], 0.5)))
"""


@pytest.fixture
def shell(host):
    environment = host.env | {"PS1": PROMPT, "TERM": "dumb", "HISTFILE": "/dev/null"}
    options = {"env": environment, "cwd": host.folder, "encoding": "utf-8", "timeout": 40}
    terminal = pexpect.spawn("bash", ["--norc", "--noediting", "-i"], echo=False, **options)
    terminal.expect_exact(PROMPT)
    yield terminal
    terminal.close(force=True)


def status_of_last(shell):
    shell.expect_exact(PROMPT)
    shell.sendline("echo status=$?.")
    shell.expect(r"status=(\d+)\.")
    status = int(shell.match[1])
    shell.expect_exact(PROMPT)
    return status


def test_a_debugger_reads_the_terminal(host, shell):
    (host.folder / "debug.py").write_text("import sys\nbreakpoint()\nsys.exit(sys.code)")
    shell.sendline("admit run -- python debug.py")
    shell.expect_exact("(Pdb)")
    shell.sendline("sys.code = 5 + sys.stdin.isatty() + sys.stdout.isatty()")
    shell.sendline("continue")
    assert status_of_last(shell) == 7


def test_ctrl_c_reaches_the_job_once(host, shell):
    (host.folder / "count.py").write_text(COUNT_INTERRUPTS)
    shell.sendline("admit run -- python count.py")
    shell.expect_exact("ready")
    shell.sendintr()
    shell.expect(r"again: (True|False)")
    assert shell.match[1] == "False"
    assert status_of_last(shell) == 0


def test_ctrl_c_ends_a_loop_of_jobs(host, shell):
    shell.sendline("for n in 1 2; do admit run -- sh -c 'echo ready; exec sleep 600'; done")
    shell.expect_exact("ready")
    shell.sendintr()
    assert status_of_last(shell) == 130
    assert host.files() == []


def test_ctrl_c_while_waiting_leaves_nothing(host, shell):
    host.hold("holder", "-n", 2)
    before = host.files()
    shell.sendline("admit run -- true")
    shell.expect_exact("is waiting")
    shell.sendintr()
    assert status_of_last(shell) == 130
    assert "Traceback" not in shell.before
    assert host.files() == before
    until(lambda: not host.helpers())


def test_ctrl_z_stops_the_job_which_keeps_its_card_and_fg_resumes_it(host, shell):
    shell.sendline(f"admit run -- {' '.join(job(tag='paused', until='paused.done'))}")
    paused = psutil.Process(host.running("paused").pid)
    shell.sendcontrol("z")
    shell.expect_exact("Stopped")
    shell.expect_exact(PROMPT)
    until(lambda: paused.status() == psutil.STATUS_STOPPED)
    assert host.states() == ["leased", "free"]
    host.finish("paused")
    shell.sendline("fg")
    assert status_of_last(shell) == 0


def test_a_hang_up_ends_a_job_unless_it_is_under_nohup(host, shell):
    for prefix, tag in (("nohup", "kept"), ("", "lost")):
        shell.sendline(f"{prefix} admit run -- {' '.join(job(tag=tag, until=f'{tag}.done'))} &")
        host.running(tag)
    shell.close()
    until(lambda: host.states() == ["leased", "free"])
    host.finish("kept")
    until(lambda: host.ledger.runs("kept")[0].end)
    host.assert_clean()


def test_the_shell_sees_a_death_by_signal(shell):
    shell.sendline("admit run -- sh -c 'kill -KILL $$'")
    shell.expect_exact("Killed")
    assert status_of_last(shell) == 137


def test_a_background_child_is_named_and_waited_for(host, shell):
    child = " ".join(job(tag="child", until="child.done"))
    shell.sendline(f"admit run -- sh -c '{child} & exit 3'")
    shell.expect_exact(f"(pid {host.running('child').pid}); waiting")
    assert host.states() == ["leased", "free"]
    host.finish("child")
    assert status_of_last(shell) == 3
    assert host.ledger.runs("child")[0].end


def test_ctrl_c_leaves_a_background_child_its_card(host, shell):
    shell.sendline(f"admit run -- sh -c '{' '.join(job(tag='child', until='child.done'))} &'")
    shell.expect_exact("; waiting")
    shell.sendintr()
    shell.expect_exact("stay claimed")
    assert host.states() == ["leased", "free"]
    host.finish("child")
    until(lambda: host.states() == ["free", "free"])


def test_tab_completes_commands_options_and_ids(host):
    holder = host.hold("holder")

    def completions(line):
        words = line.split(" ")
        script = (
            f'eval "$(admit completion bash)"; COMP_WORDS=({line}); COMP_CWORD={len(words) - 1}'
        )
        process = host.spawn(
            "bash", "-c", f'{script}; _admit_completion admit; echo "${{COMPREPLY[@]}}"'
        )
        process.ends()
        return process.out.split()

    assert completions("admit res") == ["results", "reserve"]
    assert completions("admit run --priority h") == ["high"]
    assert completions("admit cancel ") == [holder.id]
