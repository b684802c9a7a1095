"""A sweep that grows, and one that is resumed by its name."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from admit.sweep.definition import SweepInput, define
from admit.sweep.extension import extended, refusal
from support import until
from support.host import job

from .trials import counts, status


def grid(*axes, command=("t", "{a}", "{b}")):
    return define(SweepInput(command, axes))


def commands(definition):
    return [definition.shown(trial) for trial in range(definition.total)]


VALUES = st.lists(st.sampled_from("xyz"), max_size=2)


@given(st.lists(st.tuples(VALUES, VALUES), min_size=1, max_size=3), st.randoms())
def test_trials_keep_their_numbers_through_any_extensions(additions, chance):
    a, b = ["x"], ["x"]
    present = grid("a=x", "b=x")
    for more_a, more_b in additions:
        a, b = (
            chance.sample(a + more_a, len(a + more_a)),
            chance.sample(b + more_b, len(b + more_b)),
        )
        typed = grid(f"a={','.join(a)}", f"b={','.join(b)}")
        grown = extended(present, typed)
        assert commands(grown)[: present.total] == commands(present)
        assert sorted(commands(grown)) == sorted(commands(typed))
        assert (grown.digest == typed.digest) <= (commands(grown) == commands(typed))
        present = grown


@pytest.mark.parametrize(
    ("new", "difference"),
    [
        (grid("a=1,2,3", "b=0..1"), "it adds 2 trials ('a=3'); add --extend"),
        (
            grid("a=2,9", "b=0..1"),
            "lacks 2 trials ('a=1') and adds 2 trials ('a=9'); --extend needs",
        ),
        (grid("a=2,1", "b=0..1"), "it has another order"),
        (
            grid("a=1,2", "b=0..1", command=("t", "{a}", "-v", "{b}")),
            """the command "... '{a}' '{b}'", and this has "... '{a}' -v '{b}'";""",
        ),
    ],
)
def test_a_refusal_shows_what_differs(new, difference):
    old = grid("a=1,2", "b=0..1")
    assert difference in str(refusal("s", old, new))
    assert (extended(old, new) is None) == ("add --extend" not in str(refusal("s", old, new)))


def arguments(host, seeds, *options):
    command = job(tag="{lr}{seed}", until=host.folder / "go.done")
    return (
        "sweep",
        "--name",
        "s",
        "--grid",
        "lr=a,b",
        "--grid",
        f"seed={seeds}",
        *options,
        "--",
        *command,
    )


def tags(*hosts):
    return sorted(run.tag for host in hosts for run in host.ledger.runs())


def test_a_running_sweep_takes_up_an_extension_and_a_finished_one_runs_only_that(
    make_host, any_redis
):
    host = make_host(2, any_redis)
    first = host.start(*arguments(host, "0"))
    until(lambda: len(tags(host)) == 2)
    second = host.start(*arguments(host, "0,1", "--extend"))
    first.says("extended by 2 trials")
    host.finish("go")
    assert (first.ends(), second.ends(), tags(host)) == (0, 0, ["a0", "a1", "b0", "b1"])

    new = host.admit(*arguments(host, "0..2", "--extend", "--dry-run")).out
    assert [word for word in new.split() if word.startswith("tag=")] == ["tag=a2", "tag=b2"]
    host.admit(*arguments(host, "0..2", "--extend"))
    assert "ran nothing" in host.admit(*arguments(host, "0..2")).err
    trials = json.loads(host.admit("results", "s", "--json").out)["trials"]
    by_lease = {run.lease: run.tag for run in host.ledger.runs()}
    ran = [by_lease[trial["log"].split(".")[-2]] for trial in trials]
    assert ran == ["".join(t["values"].values()) for t in trials]
    assert ran == ["a0", "b0", "a1", "b1", "a2", "b2"]
    assert len(by_lease) == 6


def test_machines_with_homes_of_their_own_extend_alike_or_are_told_how(make_host, redis):
    one, two, newcomer = (make_host(1, redis) for _ in range(3))
    one.finish("go")
    one.admit(*arguments(one, "0"))
    assert "run its present command here once" in two.refuses(*arguments(one, "0,1", "--extend"))
    two.admit(*arguments(one, "0"))
    one.admit(*arguments(one, "0,1", "--extend"))
    assert "ran nothing" in two.admit(*arguments(one, "0,1", "--extend")).err
    assert "--resume NAME --on HOST" in newcomer.refuses(*arguments(one, "0,1"))
    assert tags(one, two, newcomer) == ["a0", "a1", "b0", "b1"]


def test_resume_needs_neither_the_command_its_file_its_folder_nor_its_options(host):
    (host.folder / "commands").write_text("echo $ADMIT_GPU_COUNT >> counts; test -e fixed\n")
    options = "--file", "commands", "-n", 2, "--retries", 1, "--log-dir", "out"
    host.admit("sweep", "--name", "s", *options, status=1)
    (host.folder / "commands").unlink()
    host.admit("sweep", "--resume", "s", "--retry-failed", "--retries", 0, cwd="/", status=1)
    (host.folder / "fixed").touch()
    host.admit("sweep", "--resume", "s", "--retry-failed", "-n", 1, "--detach", cwd="/")
    until(lambda: status(host)["counts"] == counts(done=1))
    assert (host.folder / "counts").read_text().split() == ["2", "2", "2", "1"]
    assert len(list(host.folder.glob("out/*.log"))) == 4
    (saved,) = host.folder.glob("state/sweeps/*/definition")
    assert saved.stat().st_mode & 0o077 == 0
