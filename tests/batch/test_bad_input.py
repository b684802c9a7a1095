"""What `admit submit` and its fellows refuse, each in one line and with nothing half done."""

import os

import pytest

from admit.model.job import MAX_QUEUED
from support import until
from support.submitting import jobs, submit

REFUSALS = [
    ("submit no-such-program", 127, "command not found"),
    ("submit -n 3 true", 125, "3"),
    ("submit --model V100 true", 125, "V100"),
    ("submit --begin 2020-01-07 true", 2, "in the past; it is now"),
    ("submit --begin tonight true", 2, "write 22:00"),
    ("submit --after 0123456789ab true", 125, "no job '0123456789ab'; see `admit jobs`"),
    ("submit --after= true", 2, "the submit before it failed"),
    ("submit --retries 1001 true", 2, "0 to 1,000"),
    ("submit --log no/such/folder true", 125, "give --log a file"),
    ("submit --log . true", 125, "give --log a file"),
    ("submit --in 0123 true", 125, "nothing has the id"),
    ("submit --on , true", 2, "the list is empty"),
    ("submit --on elsewhere true", 125, "needs Redis"),
    ("jobs nothing", 125, "no job 'nothing'"),
    ("jobs --since 3", 2, "needs a unit"),
    ("logs 0123", 125, "no job '0123'"),
    ("wait ../../etc", 125, "no job"),
    ("retry 0123", 125, "no job"),
    ("update 0123", 2, "nothing to change"),
    ("update 0123 --priority hihg", 2, "did you mean high?"),
    ("cancel --queued 0123", 2, "goes with --mine"),
    ("cancel --mine 0123", 2, "say what to cancel"),
    ("sbatch job.sh", 2, "`admit submit"),
    ("queue", 2, "`admit jobs`"),
    ("ps", 2, "`admit jobs`"),
    ("kill 0123", 2, "`admit cancel ID`"),
]


def test_refusals(host):
    for line, status, words in REFUSALS:
        assert words in host.refuses(*line.split(), status=status), line
    assert jobs(host) == []
    host.assert_clean()


def test_a_deleted_folder_is_refused_and_one_deleted_later_fails_its_job(host):
    (folder := host.folder / "gone").mkdir()
    gate = submit(host, "-n0", "sleep", "600")
    late = submit(host, "--after-any", gate, "true", cwd=folder)
    script = 'cd "$1"; rmdir "$1"; exec admit submit true'
    refused = host.spawn("sh", "-c", script, "sh", folder)
    assert (refused.ends(), refused.out) == (125, "")
    assert "folder has been deleted" in refused.err
    host.admit("cancel", gate)
    assert "could not be started" in host.admit("wait", late, status=125).err
    assert "can't enter" in host.admit("logs", late).out


def test_a_request_that_becomes_impossible_fails_and_says_why(make_host, redis):
    host = make_host(2, redis)
    host.admit("policy", "set", "max_gpus", "0.5")
    assert "quota" in host.refuses("submit", "-n", "2", "true")
    assert "quota" in host.admit("wait", submit(host, "true"), status=125).err


def test_one_job_too_many(host):
    submit(host, "--begin", "1h", "true")
    (folder,) = host.folder.glob("state/jobs-*/spools/*/open")
    for number in range(MAX_QUEUED - 1):  # only their number counts, and the runner skips these
        if number % 1000:  # a link is several times quicker to make than a file
            os.link(f"{folder}/job{number - number % 1000}", f"{folder}/job{number}")
        else:
            (folder / f"job{number}").touch()
    assert "100,000 jobs queued" in host.refuses("submit", "true")


def test_names_stay_text(host):
    name = "[red]\x1b[2J$(id)"
    host.admit("wait", submit(host, "--name", name, "echo", "\x1b]0;title\a"))
    for arguments in ([], [name]):
        shown = host.admit("jobs", *arguments).out
        assert "[red]\\x1b[2J$(id)" in shown
        assert "\x1b" not in shown


def test_another_user_can_neither_read_a_job_nor_plant_one(make_host, redis, users):
    host, (owner, other) = make_host(1, redis), users
    state = host.folder / "state"
    secret = submit(host, "sh", "-c", "sleep 600 # hunter2", user=owner, env={"KEY": "hunter2"})
    plainly = "setpriv", f"--reuid={other}", f"--regid={other}", "--clear-groups"
    search = host.spawn(*plainly, "grep", "-rls", "-D", "skip", "hunter2", state, host.lock_dir)
    search.ends()
    assert search.out == ""
    until(redis.leases)
    assert jobs(host, user=other) == []
    assert f"is {owner}'s" in host.refuses("logs", secret, user=other)
    assert "--force" in host.refuses("cancel", secret, user=other)
    host.admit("policy", "set", "admins", other, user=other)
    host.admit("cancel", "--force", secret, user=other)
    host.admit("wait", secret, user=owner, status=125)

    (state / f"jobs-{owner}").rename(state / f"jobs-{other}")
    assert "another user's" in host.refuses("jobs", user=other)


@pytest.mark.parametrize("lingers", ["yes", "no"], ids=["may linger", "may not"])
def test_where_logind_ends_processes_at_logout(host, lingers):
    """There is no logind here, so scripts give the answers that its programs are documented to."""
    (programs := host.folder / "bin").mkdir()
    for name, script in {
        "busctl": "echo b true; echo as 0; echo as 1 '\"backup\"'",
        "loginctl": f'[ "$2" = enable-linger ] && echo Linger={lingers} >{host.folder}/linger\n'
        f"cat {host.folder}/linger",
        "systemd-run": f'shift 3; echo "$1" >>{host.folder}/scoped; exec "$@"',
    }.items():
        (programs / name).write_text(f"#!/bin/sh\n{script}\n")
        (programs / name).chmod(0o755)
    host.env |= {"PATH": f"{programs}:{host.env['PATH']}", "XDG_SESSION_ID": "7"}
    said = host.admit("submit", "--follow", "true").err
    if lingers == "yes":
        assert "python" in (host.folder / "scoped").read_text()
    for text in (said, host.admit("doctor").out):
        assert ("loginctl enable-linger" in text) == (lingers == "no")
