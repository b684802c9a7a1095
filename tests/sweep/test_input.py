"""Command files, and what is refused before anything starts."""

import re

import pytest

from admit.cli.run import run
from admit.cli.sweep import sweep
from admit.errors import BadRequest
from admit.sweep.definition import Definition, SweepInput
from admit.sweep.trials.command_file import CommandFile, read_commands
from support.manual import text_of

CLEAN = "echo é {trial}\necho 'a  b' | awk '{print}' # kept\n"


def commands_in(tmp_path, data, most=10):
    (tmp_path / "commands").write_bytes(data)
    return Definition(
        SweepInput(), CommandFile(read_commands(str(tmp_path / "commands"), print, False, most))
    )


@pytest.mark.parametrize(
    "data",
    [
        CLEAN.rstrip().encode(),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("\n", "\r").encode(),
        CLEAN.replace("\n", "\n\ufeff").encode(),
        ("#!/bin/sh\n\n" + CLEAN.replace("\n", " \t\n\n  # a comment \\\n  ")).encode(),
        CLEAN.replace("| ", "| \\\r\n").encode(),
    ],
)
def test_a_file_as_people_save_it_is_the_same_sweep(tmp_path, data):
    clean, saved = commands_in(tmp_path, CLEAN.encode()), commands_in(tmp_path, data)
    shown = [saved.shown(trial) for trial in range(saved.total)]
    assert shown == ["echo é 0", "echo 'a  b' | awk '{print}' # kept"]
    assert saved.digest == clean.digest


@pytest.mark.parametrize(
    ("data", "complaint"),
    [
        (b"", "has no commands"),
        (b"# only this\n\n", "has no commands"),
        ("echo é".encode("latin-1"), "not UTF-8"),
        (b"echo a\0b", "not UTF-8"),
        (b"true\n" + b"x" * 100_001, "line 2 of .* is over 100,000 bytes"),
        (b"true\n" * 11, "has over 10 commands"),
    ],
    ids=range(6),
)
def test_a_bad_file_is_refused(tmp_path, data, complaint):
    with pytest.raises(BadRequest, match=complaint):
        commands_in(tmp_path, data)


@pytest.mark.parametrize(
    ("arguments", "status", "complaint"),
    [
        ("--name s -- true", 2, "exactly one of --grid, --file, --table and --count"),
        ("--count 2 -- true", 2, "add --name"),
        ("--name a/b --count 2 -- true", 2, "leave out the /"),
        ("--name s --count 2", 2, "there is no command"),
        ("--name s --count 0 -- true", 2, "would run nothing"),
        ("--name s --count 1000001 -- true", 2, "at most 1,000,000"),
        ("--name s --file missing", 2, "can't read missing"),
        ("--name s --file missing -- true", 2, "--file holds the commands"),
        ("--name s --table a --table b -- true", 2, "--table: it takes one file, not 2"),
        ("--name s --count 2 --extend --restart -- true", 2, "contradict"),
        ("--resume s --count 2 -- true", 2, "give only options"),
        ("--resume s", 125, "no definition of a sweep 's'"),
        ("--name s --grid x=0 x=1 -- echo {x}", 2, "give each --grid one word"),
        ("--name s --grid x=0.1 0.01 -- echo {x}", 2, "give each --grid one word"),
        ("--name s --grid x=train test -- echo {x}", 2, "give each --grid one word"),
        ("--name s --count 2 --parallel 0 -- true", 2, "give 1 or more"),
        ("--name s --count 2 --requeue-after 1s -- true", 2, "use 5s or more"),
        ("--name s --count 2 -- no-such-program", 127, "command not found"),
        ("--name s --count 2 --log-dir ledger -- true", 125, "give another --log-dir"),
    ],
)
def test_refusals_are_one_line(host, arguments, status, complaint):
    assert complaint in host.refuses("sweep", *arguments.split(), status=status)


def test_a_dry_run_prints_the_commands_and_touches_nothing(host):
    grid = "--grid", "x=1e-3,a b", "--grid", "y=007"
    process = host.admit("sweep", "--dry-run", *grid, "--", "train", "{x}", "{y}.{trial}")
    assert process.out == "train 1e-3 007.0\ntrain 'a b' 007.1\n"
    assert [path for path in host.folder.glob("state/*") if not path.is_symlink()] == []
    assert not host.lock_dir.exists()


def test_the_manual_lists_exactly_the_flags_that_only_a_sweep_has():
    def flags(command):
        return {flag for option in command.params for flag in option.opts if flag[0] == "-"}

    table = text_of("docs/jobs/sweep-reference.md").partition("## Options")[2].partition("\n## ")[0]
    assert set(re.findall(r"^\| `(--[a-z-]+)", table, re.M)) == flags(sweep) - (
        flags(run) - {"--on", "--live"}
    )
