"""`admit run` typed into an interactive bash on a real pseudo-terminal, here and with `--on`."""

import psutil
import pytest

from support import terminal, until
from support.host import job
from support.terminal import PROMPT, status_of_last

COUNT_INTERRUPTS = """
import signal, sys
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
print("ready", flush=True)
signal.sigwait([signal.SIGINT])
print("again:", bool(signal.sigtimedwait([signal.SIGINT], 0.5)))
"""


@pytest.fixture(params=["here", "by SSH"])
def shell(request, host):
    is_here = request.param == "here"
    way = (
        (host, "admit run") if is_here else (request.getfixturevalue("login"), "admit run --on any")
    )
    with terminal.bash(*way, host.folder) as opened:
        yield opened


def test_a_debugger_reads_the_terminal(host, shell):
    (host.folder / "debug.py").write_text("import sys\nbreakpoint()\nsys.exit(sys.code)")
    shell.sendline("$RUN -- python debug.py")
    shell.expect_exact("(Pdb)")
    shell.sendline("sys.code = 5 + sys.stdin.isatty() + sys.stdout.isatty()")
    shell.sendline("continue")
    assert status_of_last(shell) == 7


def test_ctrl_c_reaches_the_job_once(host, shell):
    (host.folder / "count.py").write_text(COUNT_INTERRUPTS)
    shell.sendline("$RUN -- python count.py")
    shell.expect_exact("ready")
    shell.sendintr()
    shell.expect(r"again: (True|False)")
    assert shell.match[1] == "False"
    assert status_of_last(shell) == 0


def test_ctrl_c_ends_a_loop_of_jobs(host, shell):
    shell.sendline("for n in 1 2; do $RUN -- sh -c 'echo ready; exec sleep 600'; done")
    shell.expect_exact("ready")
    shell.sendintr()
    assert status_of_last(shell) == 130
    until(lambda: host.files() == [])


def test_ctrl_c_while_waiting_leaves_nothing(host, shell):
    host.hold("holder", "-n", 2)
    before = host.files()
    shell.sendline("$RUN -- true")
    shell.expect_exact("is waiting")
    shell.sendintr()
    assert status_of_last(shell) == 130
    assert "Traceback" not in shell.before
    until(lambda: host.files() == before)
    until(lambda: not host.helpers())


def test_ctrl_z_stops_the_job_which_keeps_its_card_and_fg_resumes_it(host, shell):
    shell.sendline(f"$RUN -- {' '.join(job(tag='paused', until='paused.done'))}")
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
        shell.sendline(f"{prefix} $RUN -- {' '.join(job(tag=tag, until=f'{tag}.done'))} &")
        host.running(tag)
    shell.close()
    until(lambda: host.states() == ["leased", "free"])
    host.finish("kept")
    until(lambda: host.ledger.runs("kept")[0].end)
    host.assert_clean()


def test_the_shell_sees_a_death_by_signal(shell):
    shell.sendline("$RUN -- sh -c 'kill -KILL $$'")
    shell.expect_exact("Killed")
    assert status_of_last(shell) == 137


def test_a_background_child_is_named_and_waited_for(host, shell):
    child = " ".join(job(tag="child", until="child.done"))
    shell.sendline(f"$RUN -- sh -c '{child} & exit 3'")
    shell.expect_exact(f"(pid {host.running('child').pid}); waiting")
    assert host.states() == ["leased", "free"]
    host.finish("child")
    assert status_of_last(shell) == 3
    assert host.ledger.runs("child")[0].end


def test_ctrl_c_leaves_a_background_child_its_card(host, shell):
    shell.sendline(f"$RUN -- sh -c '{' '.join(job(tag='child', until='child.done'))} &'")
    shell.expect_exact("; waiting")
    shell.sendintr()
    shell.expect_exact("stay claimed")
    assert host.states() == ["leased", "free"]
    host.finish("child")
    until(lambda: host.states() == ["free", "free"])


def test_a_shell_has_job_control_and_the_windows_size(shell):
    shell.setwinsize(30, 100)
    shell.sendline("$RUN -- env PS1='INNER> ' bash --norc --noediting")
    shell.expect_exact("INNER> ")
    shell.sendline("stty size; sh -c 'echo ready; exec sleep 600'")
    shell.expect_exact("30 100")
    shell.expect_exact("ready")
    shell.sendcontrol("z")
    shell.expect_exact("Stopped")
    shell.sendline(
        "kill -9 %1; sh -c 'trap \"stty size; exit\" WINCH; echo set; while sleep .1; do :; done'"
    )
    shell.expect_exact("set")
    shell.setwinsize(40, 120)
    shell.expect_exact("40 120")
    shell.sendline("exit 255")
    assert status_of_last(shell) == 255
    shell.sendline("stty -a")
    shell.expect(" icanon")


def test_a_debugger_works_in_a_pipeline_whose_bytes_are_exact(host, shell):
    code = "import os; print('ready', flush=True); os.write(2, b'asks\\n'); print(input())"
    (host.folder / "ask.py").write_text(code)
    shell.sendline("$RUN -- python ask.py | cat > out")
    shell.expect_exact("asks")
    shell.sendline("typed")
    assert status_of_last(shell) == 0
    assert (host.folder / "out").read_bytes() == b"ready\ntyped\n"


def test_ctrl_c_and_ctrl_z_reach_a_job_in_a_pipeline(host, shell):
    (host.folder / "count.py").write_text(COUNT_INTERRUPTS)
    shell.sendline("$RUN -- python count.py | (trap '' INT; cat)")
    shell.expect_exact("ready")
    shell.sendcontrol("z")
    shell.expect_exact("Stopped")
    shell.sendline("fg")
    shell.expect_exact("cat )")
    until(lambda: all(p.status() != psutil.STATUS_STOPPED for p in host.processes()))
    shell.sendintr()
    shell.expect(r"again: (True|False)")
    assert shell.match[1] == "False"


def test_a_job_in_the_background_stops_when_it_reads_the_terminal(host, shell):
    shell.sendline("set -b; $RUN -- sh -c 'read word; exit $word' &")
    shell.expect_exact("Stopped")
    shell.sendline("fg")
    shell.expect_exact("exit $word'")
    shell.sendline("9")
    assert status_of_last(shell) == 9


def test_ctrl_c_ends_a_script_that_loops_over_jobs(host, shell):
    loop = "for n in 1 2; do $RUN -- sh -c 'echo ready; exec sleep 600'; done"
    (host.folder / "loop.sh").write_text(loop)
    shell.sendline("bash loop.sh")
    shell.expect_exact("ready")
    shell.sendintr()
    assert status_of_last(shell) == 130


def test_killing_the_shells_job_ends_a_scripts_children_too(host, shell):
    shell.sendline(f"$RUN -- sh -c '{' '.join(job(tag='child', until='never'))}; true' &")
    host.running("child")
    shell.sendline("kill %1")
    until(lambda: host.states() == ["free", "free"])


def test_a_wait_that_is_stopped_lets_others_pass(host, shell):
    host.hold("holder", "-n", 2)
    shell.sendline("$RUN -n 2 -- echo served")
    shell.expect_exact("is waiting")
    shell.sendcontrol("z")
    shell.expect_exact("Stopped")
    host.finish("holder")
    host.admit("run", "-n", 2, "true")
    shell.sendline("fg")
    shell.expect_exact("served\r\n")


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

    assert completions("admit res") == ["results", "reserve", "restore"]
    assert completions("admit run --priority h") == ["high"]
    assert completions("admit cancel ") == [holder.id]
