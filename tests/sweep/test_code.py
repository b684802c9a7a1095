"""A sweep keeps one version of its code, and its first environment."""

import json

import pytest

from admit.sweep.continuity import SoFar, Wishes, takes_new_code, takes_new_environment
from support import until
from support.project import Project

TRIAL = """import json, os, sys, time, model
number = sys.argv[1]
open('up' + number, 'w')
while os.path.exists('hold' + number): time.sleep(0.02)
seen = dict(saw=model.NAME, data=os.getenv('DATASET'))
json.dump(seen, open(os.environ['ADMIT_RESULT'], 'w'))
sys.exit(os.path.exists('fail' + number))
"""
FILES = {
    "trial.py": TRIAL,
    "model.py": "NAME = 'old'",
    "run.sh": "sh inner.sh $1",
    "inner.sh": "python trial.py $1",
}
NEW = {"model.py": "NAME = 'new'"}


def words(count, *options, command=("python", "trial.py")):
    return "sweep", "--name", "s", "--count", count, *options, "--", *command, "{trial}"


def results(host, key="saw"):
    trials = json.loads(host.admit("results", "s", "--json").out)["trials"]
    return [trial["result"] and trial["result"][key] for trial in trials]


def start_and_hold(host, project, trial, *arguments, **options):
    project.write({f"hold{trial}": ""})
    process = host.start(*arguments, cwd=project.folder, **options)
    until((project.folder / f"up{trial}").exists, what=lambda: process.err)
    return process


@pytest.mark.parametrize(
    ("wishes", "has_success", "is_running", "code", "environment"),
    [
        (Wishes(), True, False, None, False),
        (Wishes(), False, False, True, True),
        (Wishes(), False, True, None, False),
        (Wishes(is_resumed=True), False, False, True, False),
        (Wishes(is_resumed=True, retry_failed=True), False, False, True, True),
        (Wishes(retry_failed=True), True, True, True, False),
        (Wishes(retry_failed=True, same_code=True), True, False, False, False),
        (Wishes(new_code=True), True, True, True, False),
    ],
)
def test_which_code_and_environment_a_run_has(wishes, has_success, is_running, code, environment):
    so_far = SoFar(has_success, is_running)
    assert (takes_new_code(wishes, so_far), takes_new_environment(wishes, so_far)) == (
        code,
        environment,
    )


def test_it_keeps_its_code_and_environment_until_told_otherwise(make_host, any_redis):
    host = make_host(1, any_redis)
    project = Project(host.folder / "project", FILES)
    here = {"cwd": project.folder, "env": {"DATASET": "toy"}}
    first = start_and_hold(host, project, 1, *words(3), env={"DATASET": "full"})
    first.terminate()
    first.ends()
    project.write({"hold1": None, "fail2": "", **NEW})
    refused = host.start("sweep", "--resume", "s", **here)
    assert refused.ends() == 125, "one sweep ran two versions"
    assert "began: model.py; add --same-code" in refused.err
    assert "-NAME = 'old'" in host.admit("diff", "s").out
    resumed = host.admit("sweep", "--resume", "s", "--same-code", status=1, **here)
    assert "DATASET" in resumed.err, "one sweep ran in two environments"
    assert results(host) == ["old"] * 3
    assert "code" not in host.admit("results", "s").out.lower().split()
    project.write({"fail2": None})
    host.admit(*words(3, "--retry-failed"), **here)
    project.write({"plot.py": ""})
    host.admit(*words(3), **here)
    assert "plot.py" in host.admit(*words(4, "--extend"), status=125, **here).err
    host.admit(*words(4, "--extend", "--new-code"), **here)
    assert results(host) == ["old", "old", "new", "new"]
    assert results(host, "data") == ["full"] * 4
    heading, *rows = (
        line.split(",") for line in host.admit("results", "s", "--csv").out.splitlines()
    )
    versions = [row[heading.index("code")] for row in rows]
    assert "+NAME = 'new'" in host.admit("diff", *versions[1:3]).out
    project.write({"model.py": "NAME = 'last'"})
    host.admit(*words(1, "--restart"), **here)
    assert (results(host), results(host, "data")) == (["last"], ["toy"])


def test_an_edit_while_it_runs_reaches_no_trial_and_new_code_reaches_the_rest(make_host, any_redis):
    host = make_host(1, any_redis)
    project = Project(host.folder / "project", FILES | {"hold2": ""})
    running = start_and_hold(host, project, 0, *words(3))
    project.write({**NEW, "hold0": None})
    until((project.folder / "up2").exists)
    other = host.start(*words(4, "--extend", "--new-code"), cwd=project.folder)
    running.says("has been given new code")
    project.write({"hold2": None})
    assert (running.ends(), other.ends()) == (0, 0)
    assert results(host) == ["old", "old", "old", "new"]
    assert "model.py" in host.admit("logs", "--sweep", "s", 1).out


def test_a_machine_with_other_code_cannot_join(make_host, redis):
    hosts = [make_host(1, redis) for _ in range(2)]
    first, second = (Project(host.folder / "project", FILES) for host in hosts)
    running = start_and_hold(hosts[0], first, 0, *words(2))
    second.write(NEW)
    there = {"cwd": second.folder}
    assert "began: model.py; add" in hosts[1].refuses(*words(2), **there)
    assert "has no copy" in hosts[1].refuses(*words(2, "--same-code"), **there)
    second.write({"model.py": FILES["model.py"], "notes.py": ""})
    joined = start_and_hold(hosts[1], second, 1, *words(2))
    first.write({"hold0": None})
    second.write({"hold1": None})
    assert (running.ends(), joined.ends()) == (0, 0)
    trials = json.loads(hosts[0].admit("status", "--sweep", "s", "--json").out)["trials"]
    assert len({trial["code"]["id"] for trial in trials}) == 1


def test_trials_wait_while_a_script_that_they_would_read_as_it_is_has_changed(make_host):
    host = make_host(1)
    project = Project(host.folder / "project", FILES)
    running = start_and_hold(host, project, 0, *words(2, command=("sh", "run.sh")))
    project.write({"inner.sh": None, "hold0": None})
    running.says("its trials wait, since inner.sh has changed")
    project.write({"inner.sh": FILES["inner.sh"]})
    assert (running.ends(), results(host)) == (0, ["old"] * 2)


def test_a_live_sweep_has_no_snapshot(make_host):
    host = make_host(1)
    project = Project(host.folder / "project", FILES)
    running = start_and_hold(host, project, 0, *words(2, "--live"))
    project.write({"model.py": "NAME = 'newer'", "hold0": None})
    assert (running.ends(), results(host)) == (0, ["old", "newer"])
    assert not list(host.folder.glob("state/code-*"))
