"""An interactive bash on a real pseudo-terminal."""

import contextlib

import pexpect

PROMPT = "PROMPT% "


@contextlib.contextmanager
def bash(host, run, folder):
    """`$RUN` in it is `run`."""
    own = {"PS1": PROMPT, "TERM": "dumb", "HISTFILE": "/dev/null", "RUN": run}
    options = {"env": host.env | own, "cwd": folder, "encoding": "utf-8", "timeout": 40}
    terminal = pexpect.spawn("bash", ["--norc", "--noediting", "-i"], echo=False, **options)
    try:
        terminal.expect_exact(PROMPT)
        yield terminal
    finally:
        terminal.close(force=True)


def status_of_last(shell):
    shell.expect_exact(PROMPT)
    shell.sendline("echo status=$?.")
    shell.expect(r"status=(\d+)\.")
    status = int(shell.match[1])
    shell.expect_exact(PROMPT)
    return status
