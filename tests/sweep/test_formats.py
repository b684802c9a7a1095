"""Stored sweeps. Every later release must open the files in `formats/`, so they never change."""

import json
from pathlib import Path

from admit.machine.machine import Machine
from admit.model.sweep import SweepProgress
from admit.store.sweeps import SweepStore
from admit.sweep.definition import SweepInput, define
from admit.sweep.progress import active_sweeps
from admit.sweep.state.journal import journal_path
from admit.util.users import current_user

from .states import end_hold, sweep_key
from .trials import counts, shell, status

FORMATS = Path(__file__).with_name("formats")
# The stored sweep: trial 0 is done, 1 failed, 2 was handed back, 3 was running, 4 never started.
STORED = "sweep", "--name", "s", "--grid", "x=0..3,four", "--", "touch", "ran-{x}"


def write_journal(host, text):
    path = journal_path(host.settings(state_dir=host.folder / "state"), "s")
    path.parent.mkdir(parents=True)
    path.write_text(text)
    return path


def test_a_journal_of_format_1_resumes(host):
    write_journal(host, (FORMATS / "journal-1.jsonl").read_text() + 'junk\n{"trial":4,"numb')
    assert status(host)["counts"] == counts(pending=2, running=1, done=1, failed=1)
    host.admit(*STORED, status=1)
    assert sorted(path.name for path in host.folder.glob("ran-*")) == ["ran-2", "ran-3", "ran-four"]
    assert [trial["attempt"] for trial in status(host)["trials"]] == [1, 1, 2, 2, 1]


def test_an_extended_sweep_of_format_1_has_its_values_and_resumes(host):
    """Its table had the rows b and c, and then a was put before them. Only b succeeded."""
    journal = write_journal(host, (FORMATS / "journal-extended-1.jsonl").read_text())
    journal.with_name("definition").write_text((FORMATS / "definition-1").read_text())
    run = (FORMATS / "run-1.json").read_text().replace("/home/user1/project", str(host.folder))
    journal.with_name("elsewhere.run").write_text(run)
    trials = json.loads(host.admit("results", "s", "--json").out)["trials"]
    found = [(trial["values"]["x"], trial["state"]) for trial in trials]
    assert found == [("b", "done"), ("c", "failed"), ("a", "failed")]
    (host.folder / "fixed").touch()
    host.admit("sweep", "--resume", "s", "--retry-failed", cwd="/")
    assert sorted(path.name for path in host.folder.glob("ran-*")) == ["ran-a", "ran-c"]


def test_redis_keys_of_format_1_resume(puppet, redis):
    for key, (kind, value) in json.loads((FORMATS / "redis-1.json").read_text()).items():
        if kind == "hash":
            redis.client.hset(key, mapping=value)
        else:
            redis.client.zadd(key, value)
    runner = puppet(redis, "b", total=5)
    assert runner.report().counts == counts(pending=2, running=1, done=1, failed=1)
    end_hold(redis)
    assert [(a.trial, a.number) for a in (runner.take(), runner.take())] == [(2, 2), (4, 1)]
    store = SweepStore(runner.machine.connection, "user1", "s")
    assert [(a.trial, a.host, a.exit_status) for a in store.failures(9)] == [(1, "a", 3)]


def test_a_notice_of_format_1_is_shown_and_junk_is_not(host):
    host.lock_dir.mkdir()
    text = (FORMATS / "notice-1.json").read_text()
    (host.lock_dir / "00000000000a.sweep").write_text(text)
    (host.lock_dir / "00000000000b.sweep").write_text(text[:20])
    (host.lock_dir / "00000000000c.sweep").symlink_to("/dev/zero")
    expected = counts(running=1, done=1, failed=1)
    with Machine(host.settings()) as machine:
        assert active_sweeps(machine) == [
            SweepProgress(current_user(), "s", expected | {"pending": 2}, {"node0": expected})
        ]


def test_the_digest_of_a_command_file_is_stable(tmp_path):
    (tmp_path / "commands").write_text("echo 1\necho 2\n")
    assert (
        define(SweepInput(file=str(tmp_path / "commands"))).digest
        == "bc44294dc3b7cf64e840057bfed0ca2645723ca4935ffea3f3b6277179008915"
    )


def test_a_newer_journal_is_refused_and_left_alone(host):
    text = (FORMATS / "journal-1.jsonl").read_text().replace('"format":1', '"format":2')
    path = write_journal(host, text)
    assert "newer admit; upgrade" in host.refuses("sweep", "--restart", *STORED[1:])
    assert "newer admit; upgrade" in host.refuses("status", "--sweep", "s")
    assert path.read_text() == text


def test_a_newer_sweep_in_redis_is_refused_and_left_alone(make_host, redis):
    host = make_host(1, redis)
    host.admit(*shell(1, "true"))
    redis.client.hset(sweep_key(redis, "meta"), "format", 2)
    assert "newer admit; upgrade" in host.refuses(*shell(1, "true", "--restart"))
    assert "newer admit; upgrade" in host.refuses("status", "--sweep", "s")
    assert redis.client.hget(sweep_key(redis, "meta"), "done") == "1"
