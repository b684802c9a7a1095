"""Sweeps that wait for other work, and work that waits for a whole sweep."""

import signal

from sweep.trials import gated, shell, started, status, sweep

from support import until
from support.project import Project
from support.submitting import becomes, jobs, status_of, submit, submit_held


def test_work_follows_a_sweep_in_a_terminal_only_once_that_has_succeeded(make_host, any_redis):
    host = make_host(1, any_redis)
    keeper = submit(host, "--begin", "+1h", "true")  # so that one runner sees every run
    running = host.start(*gated(host, 2))
    started(host, 1)
    skipped, anyhow = (
        submit(host, "-n0", flag, "s", "true") for flag in ("--after", "--after-any")
    )
    assert status_of(host, skipped)["reason"] == "after sweep/s"
    running.send_signal(signal.SIGINT)
    assert "stopped, and trials are left" in host.refuses("wait", "--sweep", "s")
    assert becomes(host, skipped, "skipped")["reason"] == "sweep/s failed"
    host.admit("wait", anyhow)

    running = host.start(*gated(host, 2))
    started(host, 2)
    again = host.admit("retry", "--failed").out.strip()
    host.finish("0")
    started(host, 3)
    assert "sweep/s is not over" in host.refuses("wait", "s", "--max-wait", "1.5s", status=75)
    assert status_of(host, again)["state"] == "queued"
    host.finish("1")
    host.admit("wait", "s", again)

    host.admit(*shell(2, "exit {trial}", "--restart"), status=1)
    assert "1 of 2 done, 1 failed" in host.refuses("wait", "sweep/s", status=1)
    becomes(host, submit(host, "-n0", "--after", "s", "true"), "skipped")
    host.admit("update", keeper, "--name", "s")
    assert "both a job and a sweep" in host.refuses("submit", "--after", "s", "true", status=2)
    assert "no sweep 'x'" in host.refuses("wait", "--sweep", "x")


def test_a_sweep_waits_for_a_job_and_reads_the_config_that_it_wrote(make_host):
    host = make_host(1)
    files = {
        "a.yaml": "old",
        "tune.py": "open('a.yaml', 'w').write('tuned')",
        "train.py": "print(open('a.yaml').read(), open('b.yaml').read())",
        "b.yaml": "old",
    }
    here = {"cwd": (project := Project(host.folder / "project", files)).folder}
    host.hold("gate")
    tune = submit(host, "python", "tune.py", **here)
    words = "sweep", "--name=s", "--count=1", "--after", "tune.py", "python", "train.py"
    following = host.start(*words, **here).says(f"after {tune}")
    project.write({"b.yaml": "edited", "train.py": "raise SystemExit(1)"})
    host.finish("gate")
    assert following.ends() == 0, following.err
    assert host.admit("logs", "--sweep=s", "--tail=1").out == "tuned old\n"


def test_a_held_sweep_is_replaced_cancelled_skipped_and_resumed(make_host, any_redis):
    host = make_host(1, any_redis)
    first, second = (host.admit(*sweep(1, "--detach", "--begin=+1h")).out.strip() for _ in "12")
    becomes(host, first, "cancelled")
    assert "begins at" in status_of(host, second)["reason"]
    assert "wait for itself" in host.refuses(*sweep(1, "--after", "s"), status=2)
    follows = submit(host, "--after", "s", "true")
    assert "was waiting" in host.admit("cancel", "--sweep", "s").err
    becomes(host, second, "cancelled")
    becomes(host, follows, "skipped")

    broken = submit(host, "test", "-e", "mended")
    assert f"skipped: {broken} failed" in host.admit(*sweep(1, "--after", broken), status=125).err
    host.admit("sweep", "--resume", "s", status=125)
    assert not host.ledger.runs()
    (host.folder / "mended").touch()
    host.admit("retry", broken)
    host.admit("sweep", "--resume", "s")
    assert started(host, 1) == [0]


def test_a_sweep_means_all_its_hosts_though_a_part_ends_early(make_lab):
    lab = make_lab()
    first, login = lab.hosts[0], lab.login
    gate = submit_held(first, "gate", "-n0")
    script = f"until test -e {login.folder}/go; do sleep 0.05; done"
    parts = login.admit(*shell(2, script, "--on=any", "--detach", "--after", gate)).out.split()
    follows = submit(login, "--on", "node0", "--after", "s", "-n0", "true")
    everything = login.start("wait", "--mine")
    assert {part["reason"] for part in jobs(login, *parts)} == {f"after {gate}"}
    first.finish("gate")
    login.admit("wait", "s", "--max-wait", "1s", status=75)
    until(lambda: status(login)["counts"]["running"] == 2)
    login.admit("cancel", parts[0])
    becomes(login, parts[0], "cancelled")
    assert status_of(login, follows)["state"] == "queued"
    (login.folder / "go").touch()
    assert (everything.ends(), everything.err) == (0, "")
    assert status_of(login, follows)["state"] == "done"
