"""Submitted jobs run the code that they were given, and say which that was."""

import json
import os
import shutil

import pytest
from faults import disk

from support import until
from support.host import ADMIT
from support.project import Project
from support.submitting import becomes, jobs, kill_runners, reboot, runners, status_of, submit

FILES = {
    ".gitignore": "__pycache__\n",
    "train.py": "import os, model\n"
    "print(model.NAME, open('a.yaml').read(), os.getenv('ADMIT_COMMIT'))\n",
    "model.py": "NAME = 'old'\n",
    "a.yaml": "old",
    "run.sh": "sh inner.sh\n",
    "inner.sh": "python train.py\n",
}
EDITS = {"model.py": "NAME = 'new'\n", "a.yaml": "new"}


def one_card_and_a_project(make_host):
    host = make_host(1)
    return host, Project(host.folder / "project", FILES)


def output(host, job_id, status=0):
    host.admit("wait", job_id, status=status)
    return host.admit("logs", job_id).out.splitlines()


def test_a_queued_job_runs_the_code_that_it_was_submitted_with(make_host):
    host, project = one_card_and_a_project(make_host)
    host.hold("gate")
    here, commit = {"cwd": project.folder}, project.git("rev-parse", "HEAD")
    kept, live = (submit(host, *flag, "python", "train.py", **here) for flag in ([], ["--live"]))
    project.write(EDITS)
    later = submit(host, "python", "train.py", **here)
    assert "+NAME = 'new'" in host.admit("diff", kept).out
    assert host.admit("diff", kept, later).out == host.admit("diff", kept).out
    assert (host.admit("diff", later).out, "--live" in host.refuses("diff", live)) == ("", True)
    host.finish("gate")
    first, *rest = output(host, kept)
    assert rest == [f"old old {commit}"], "it ran a later edit"
    assert "as it was submitted" in first
    assert first.endswith("a.yaml, model.py")
    assert (output(host, live), output(host, later)) == (["new new None"], [f"new new {commit}"])
    codes = [job["code"] for job in jobs(host)]
    assert codes[:2] == [
        {"id": codes[0]["id"], "commit": commit, "dirty": False, "changed": []},
        None,
    ]
    assert (codes[2]["dirty"], codes[2]["id"] != codes[0]["id"]) == (True, True)
    assert project.git("status", "--short").split() == ["M", "a.yaml", "M", "model.py"]


def test_a_changed_script_that_would_be_read_as_it_is_holds_only_its_job(make_host):
    host, project = one_card_and_a_project(make_host)
    host.hold("gate")
    held, freed = (submit(host, "sh", "run.sh", cwd=project.folder) for _ in "12")
    other = submit(host, "python", "train.py", cwd=project.folder)
    project.write({"inner.sh": "echo new"})
    assert "inner.sh has changed" in status_of(host, held)["reason"], "it does not wait"
    host.finish("gate")
    host.admit("wait", other)
    assert status_of(host, held)["state"] == "queued", "it ran a later edit"
    waiting = host.start("wait", held).says(f"admit update {held} --live")
    host.admit("update", freed, "--live")
    assert (output(host, freed), status_of(host, freed)["code"]) == (["new"], None)
    project.write({"inner.sh": FILES["inner.sh"]})
    assert waiting.ends() == 0
    assert output(host, held)[0].startswith("old old")


def test_what_a_job_writes_reaches_its_next_attempt_and_the_job_after_it(make_host):
    host, project = one_card_and_a_project(make_host)
    project.write({"tune.sh": "python train.py; sed -i s/old/own/ a.yaml; [ $ADMIT_ATTEMPT = 2 ]"})
    host.hold("gate")
    first = submit(host, "--retries", 1, "sh", "tune.sh", cwd=project.folder)
    second = submit(host, "--after", first, "python", "train.py", cwd=project.folder)
    project.write({"model.py": EDITS["model.py"]})
    host.finish("gate")
    seen = [line[:7] for i in (first, second) for line in output(host, i) if line[:3] == "old"]
    assert seen == ["old old", "old own", "old own"], "it was blind to its own write"
    assert [job["code"]["changed"] for job in jobs(host)] == [["a.yaml"]] * 2
    until(lambda: not list(host.folder.glob("state/code-*/ledgers/*")))


def test_a_job_that_a_job_submits_has_its_snapshot_and_its_writes(make_host):
    host, project = one_card_and_a_project(make_host)
    child = "admit submit -n 0 python train.py"
    project.write({"driver.sh": f"{child}; echo own >a.yaml; {child}"})
    host.hold("gate")
    driver = submit(host, "sh", "driver.sh", cwd=project.folder)
    project.write({"model.py": EDITS["model.py"]})
    host.finish("gate")
    host.admit("wait", driver)
    parent, same, grown = jobs(host)
    assert parent["code"]["id"] == same["code"]["id"] != grown["code"]["id"]
    assert "old own" in output(host, grown["id"])


def test_a_retry_has_the_present_code_unless_told_and_keeps_the_order(make_host):
    host, project = one_card_and_a_project(make_host)
    step = "import sys, model\nopen('steps', 'a').write(sys.argv[1])\n"
    project.write({"step.py": step + "sys.exit(model.NAME == 'old' and sys.argv[1] == 'a')"})
    ids = []
    for name in "abc":
        after = ["--after", ids[-1]] if ids else []
        ids.append(submit(host, "-n", 0, *after, "python", "step.py", name, cwd=project.folder))
    host.admit("wait", *ids, status=1)
    project.write(EDITS)
    alone = host.admit("retry", ids[1])
    assert f"waits for {ids[0]}, which did not succeed" in alone.err, "it ran out of order"
    assert becomes(host, alone.out.strip(), "skipped")
    host.admit("wait", host.admit("retry", "--same-code", ids[0]).out.strip(), status=1)
    failed = [job["id"] for job in jobs(host, "--failed")]
    assert len(failed) == 3
    again = host.admit("retry", *reversed(failed)).out.split()
    host.admit("wait", *again)
    assert (project.read("steps"), jobs(host, "--failed")) == ("aaabc", [])
    assert status_of(host, ids[2])["retried_as"] in again
    host.admit("wait", submit(host, "--after", ids[0], "true"))


def test_a_piped_script_is_run_and_no_other_input_is_read(make_host):
    host = make_host(1)
    lines = """echo 'echo from $1' | admit submit -- bash -s here
        echo 'print("python")' | admit submit -- env A=1 python
        printf 'a\\nb\\n' | while read x; do admit submit -- echo $x; done"""
    sender = host.spawn("sh", "-ec", lines)
    assert sender.ends() == 0, sender.err
    assert [output(host, i) for i in sender.out.split()] == [
        ["from here"],
        ["python"],
        ["a"],
        ["b"],
    ]
    assert "has no script" in host.refuses("submit", "bash", status=2)


def test_a_job_has_its_own_submitters_limits_and_niceness(make_host):
    host = make_host(1)
    host.hold("gate")
    shells = (
        "ulimit -S -f 99; exec",
        "exec",
        "ulimit -n 77; exec nice -n 5",
        "ulimit -S -n 88; exec",
    )
    show = "ulimit -f; ulimit -n; nice"
    senders = []
    for shell in shells:
        senders.append(host.spawn("bash", "-c", f"{shell} admit submit bash -c '{show}'"))
        assert senders[-1].ends() == 0
    expected = [host.spawn("bash", "-c", f"{shell} bash -c '{show}'") for shell in shells]
    host.finish("gate")
    for sender, plain in zip(senders, expected, strict=True):
        assert output(host, sender.out.strip()) == plain.out.splitlines(), "another shell's limits"


def test_a_job_has_its_own_submitters_groups(make_host, users):
    host = make_host(1)
    host.hold("gate")
    senders = [host.spawn("setpriv", f"--groups={g}", ADMIT, "submit", "id", "-G") for g in users]
    assert [sender.ends() for sender in senders] == [0, 0]
    host.finish("gate")
    assert [output(host, s.out.strip()) for s in senders] == [[f"0 {group}"] for group in users], (
        "another shell's groups"
    )


def test_a_submission_leaves_a_new_queue_to_its_own_submitter(make_host):
    host = make_host(1)
    assert host.spawn("nice", ADMIT, "submit", "--begin=+1h", "true").ends() == 0
    until(lambda: runners(host))
    reboot(host)  # which leaves that queue as it is before its runner is started
    (queue,) = host.folder.glob("state/jobs-*/spools/*/open")
    for written_at, count in (None, 1), ((0, 0), 2):
        os.utime(queue, written_at)
        submit(host, "--begin=+1h", "true")
        until(lambda count=count: len(runners(host)) == count)


def test_a_shell_with_a_lower_limit_does_not_restart_the_runner(make_host):
    host = make_host(1)
    host.hold("gate")
    job_id = submit(host, "sh", "-c", "head -c 2000000 /dev/zero >checkpoint")
    kill_runners(host)
    limited = host.spawn("bash", "-c", "ulimit -f 1000; admit jobs")
    assert (limited.ends(), "fsize limit is below" in limited.err) == (0, True)
    host.finish("gate")
    host.admit("wait", job_id)


def test_a_job_whose_program_has_gone_does_not_run_another_of_that_name(make_host):
    host = make_host(1)
    programs = Project(host.folder / "bin", {"a/tool": "#!/bin/sh", "b/tool": "#!/bin/sh"}, False)
    host.hold("gate")
    path = f"{programs.folder}/a:{programs.folder}/b:{host.env['PATH']}"
    job_id = submit(host, "tool", env={"PATH": path})
    programs.write({"a": None})
    host.finish("gate")
    assert host.start("wait", job_id).ends(), "it ran another program"
    assert "a/tool, which tool meant at submission" in output(host, job_id, 127)[-1]


def test_a_job_whose_snapshot_has_been_deleted_does_not_run(make_host):
    host, project = one_card_and_a_project(make_host)
    host.hold("gate")
    job_id = submit(host, "python", "train.py", cwd=project.folder)
    next(host.folder.glob("state/code-*")).rename(host.folder / "deleted")
    host.finish("gate")
    (line,) = output(host, job_id, 125)
    assert line.startswith("admit: the snapshot ")


def test_a_project_that_its_user_cannot_write_in(make_host, users):
    host, project = one_card_and_a_project(make_host)
    shutil.rmtree(project.folder / ".git")
    host.hold("gate")
    as_user = {"user": users[0], "cwd": project.folder}
    job_id = submit(host, "sh", "inner.sh", **as_user)
    project.write(EDITS | {"inner.sh": None})
    host.finish("gate")
    host.admit("wait", job_id, **as_user)
    assert host.admit("logs", job_id, **as_user).out.splitlines()[-1] == "old old "


def test_a_disk_too_full_for_the_snapshot_queues_nothing(make_host):
    host, project = one_card_and_a_project(make_host)
    (state := host.folder / "small").mkdir()
    project.write({f"big{n}.py": os.urandom(500_000).hex() for n in range(8)})
    with disk.small_disk(state) as is_mounted:
        if not is_mounted:
            pytest.skip("this user may not mount a tmpfs")
        there = {"env": {"ADMIT_STATE_DIR": state}, "cwd": project.folder}
        assert "No space left" in host.refuses("submit", "python", "train.py", **there)
        assert (jobs(host, **there), list(state.glob("code-*/texts/*"))) == ([], [])


def as_if_on_its_own_disk(lab, scratch, branches):
    """Give each host another checkout at one path, by a mount that only its logins have."""
    project = Project(scratch / "project", FILES)
    for host, files in zip(lab.hosts, branches, strict=True):
        own = Project(host.folder / "checkout", files, git=bool(files)).folder
        far = f"mount --bind {own} {project.folder} && exec {ADMIT} _remote"
        lab.network.stop(host)
        lab.network.start(host, f"ForceCommand exec unshare -rm sh -c '{far}'")
    return project


def test_code_travels_to_hosts_on_other_branches_and_fills_an_empty_folder(make_lab, scratch):
    lab = make_lab()
    project = as_if_on_its_own_disk(lab, scratch, [{"model.py": "NAME = 'other'"}, {}])
    project.write({"go.sh": "#!/bin/sh\npython train.py"})
    login, here = lab.login, {"cwd": project.folder}
    ids = [submit(login, "--on", host.name, "./go.sh", **here) for host in lab.hosts]
    assert [output(login, job_id)[-1][:7] for job_id in ids] == ["old old"] * 2
    branch, filled = (host.folder / "checkout" for host in lab.hosts)
    assert sorted(path.name for path in branch.glob("*.*")) == [".git", "model.py"]
    assert (filled / "inner.sh").read_text() == FILES["inner.sh"]
    assert not (filled / "inner.sh").stat().st_mode & 0o077
    project.write({"inner.sh": "echo renewed"})
    assert output(login, submit(login, "--on", "node1", "sh", "run.sh", **here))[-1] == "renewed"
    held = login.admit("submit", "--on", "node0", "sh", "run.sh", **here)
    assert "inner.sh has changed" in held.err
    until(lambda: "inner.sh has changed" in status_of(login, held.out.strip())["reason"])
    project.write(EDITS)
    edited = submit(login, "--on", "node0", "true", **here)
    login.admit("wait", edited)
    assert "+NAME = 'new'" in lab.hosts[1].admit("diff", ids[1], edited).out  # it is fetched


def test_three_hosts_on_three_branches_run_one_version_of_a_sweep(make_lab, scratch):
    lab = make_lab(3)
    branches = [
        FILES | {"model.py": f"NAME = {n}", "a.yaml": str(n), "trial.py": ""} for n in range(3)
    ]
    project = as_if_on_its_own_disk(lab, scratch, branches)
    trial = f"""import json, os, time, model
open('{scratch}/up' + os.environ['ADMIT_HOST'], 'w')
while sum(name.startswith('up') for name in os.listdir('{scratch}')) < 3: time.sleep(0.02)
json.dump(dict(saw=model.NAME + open('a.yaml').read()), open(os.environ['ADMIT_RESULT'], 'w'))"""
    project.write({"trial.py": trial})
    words = "--name", "s", "--on", "any", "--count", 6, "python", "trial.py"
    lab.login.admit("sweep", *words, cwd=project.folder)
    trials = json.loads(lab.login.admit("results", "s", "--json").out)["trials"]
    assert len({trial["host"] for trial in trials}) == 3
    assert {(trial["result"]["saw"], *trial["code"]["changed"]) for trial in trials} == {
        ("oldold",)
    }
    assert len({trial["code"]["id"] for trial in trials}) == 1


def test_a_host_without_the_senders_program_declines(make_lab, scratch):
    lab = make_lab(1)
    project = as_if_on_its_own_disk(lab, scratch, [FILES])
    project.write({"env/python": "#!/bin/sh"})
    path = {"PATH": f"{project.folder}/env:{lab.login.env['PATH']}"}
    said = lab.login.refuses(
        "submit", "--on=any", "sh", "inner.sh", status=127, env=path, cwd=project.folder
    )
    assert "env/python, which python meant at submission" in said
