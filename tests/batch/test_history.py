"""Finding jobs in a long history: how much is read, and that the catalog never misleads."""

import contextlib
import os
import shutil
import sqlite3
import sys
import time
from collections import Counter
from dataclasses import replace

import pytest

from admit.batch.commands.status import list_jobs
from admit.batch.records import catalog, closings, past_jobs, spool
from admit.batch.records.lookup import JobLookup, NoSuchJob
from admit.batch.records.tidy import tidy_if_due, versions_in_use
from admit.batch.runner.backlog import Backlog
from admit.batch.runner.reporter import JobReporter
from admit.batch.slurm import arrays
from admit.machine.machine import Machine
from admit.model.job import DONE, FAILED, Attempt, Dependency
from support.past_jobs import Copier
from support.submitting import jobs, submit, submit_held

DAY = 86400


class History(Copier):
    """200 finished jobs, and the ids of those whose records this process has read."""

    def __init__(self, host, redis, monkeypatch):
        super().__init__(host, redis)
        self.trains = self.copy(["train"] * 100, ago=600)
        self.seeds = self.copy([f"seed{number}" for number in range(100)], ago=300)
        url = redis.url if redis else None
        self.machine = Machine(host.settings(state_dir=host.folder / "state", redis_url=url))
        self.reads, self.listed = [], []
        read, ids = spool._line, spool.Spool.ids
        monkeypatch.setattr(spool, "_line", lambda *t: self.reads.append(t[1]) or read(*t))
        monkeypatch.setattr(spool.Spool, "ids", lambda *t: self.listed.append(t[1]) or ids(*t))
        monkeypatch.setattr(closings, "_COARSEST_STAMP_SECONDS", 0)
        assert self.find("train") == self.trains[-1]
        (self.spool,), (self.catalog,) = self.lookup.folder.spools, self.root.glob("catalogs/*")

    @property
    def lookup(self):
        self.reads.clear()
        self.listed.clear()
        return JobLookup(self.machine)

    def find(self, typed):
        return self.lookup.find(typed).id

    def rows(self):
        with contextlib.closing(sqlite3.connect(self.catalog)) as database:
            return {job_id for (job_id,) in database.execute("SELECT id FROM jobs")}

    def queue(self, job_id, **changes):
        """Put a job in the spool, where no runner will come across it."""
        job = replace(self.spool.record(self.model), id=job_id, submitted_at=time.time())
        self.spool.write(spool.OPEN, [replace(job, **changes)], None)

    def end(self, job_id, state=DONE):
        attempt = Attempt(1, state, self.host.name, ended_at=time.time())
        self.lookup.folder.begin_attempt(job_id, attempt)


@pytest.fixture
def make_history(make_host, monkeypatch):
    with contextlib.ExitStack() as machines:

        def make(redis=None):
            history = History(make_host(redis=redis), redis, monkeypatch)
            machines.enter_context(history.machine)
            return history

        yield make


def test_a_look_up_reads_only_the_jobs_that_it_finds(make_history, any_redis):
    history = make_history(any_redis)
    odd = 'it\'s 100%_ "*" \udcff;--'
    (failed,) = history.copy([odd], ago=200, state="failed")
    (retry,) = history.copy(["again"], ago=100, retry_of=failed)
    history.copy(["other"] * 40, ago=50)
    history.find("train")
    seed = history.seeds[7]
    for typed, meant in {
        "train": history.trains[-1],
        "seed7": seed,
        seed[:8].upper(): seed,
        seed[::-1]: seed,  # the id of its lease
        odd: failed,
    }.items():
        assert history.find(typed) == meant
        assert history.reads.count(meant) <= 2
        assert set(history.reads) <= {meant, typed}
        assert spool.CLOSED not in history.listed
    with pytest.raises(NoSuchJob):
        history.find("seed%")
    assert not history.reads
    lookup = history.lookup
    assert lookup.latest_try(lookup.find(failed)).id == retry
    assert lookup.newest().id == history.model
    assert lookup.unfinished() == []
    assert set(history.reads) == {failed, retry, history.model}
    history.reads.clear()
    assert len(list_jobs(history.machine, (), 0, False, most_ended=50)) == 50
    assert len(history.reads) == 51
    history.reads.clear()
    assert list_jobs(history.machine, (), 0, only_failed=True) == []
    assert history.reads == [failed, retry]


def test_closings_spare_a_listing_unless_some_change_is_not_among_them(make_history):
    history = make_history()
    for job_id in "a" * 12, "b" * 12:
        history.queue(job_id)
        history.end(job_id)
    history.spool.close("a" * 12)
    assert history.find("aaaa") == "a" * 12
    assert spool.CLOSED not in history.listed
    # An earlier release's runner notes nothing, nor does one that is killed at the wrong moment.
    time.sleep(0.02)  # more than a tick of the clock that stamps files
    os.rename(history.spool.path / "open" / ("b" * 12), history.closed / ("b" * 12))
    history.spool.delete(spool.CLOSED, history.trains[-1])
    assert history.find("model") == "b" * 12
    assert history.find("train") == history.trains[-2]
    shutil.rmtree(history.spool.path)
    with pytest.raises(NoSuchJob):
        history.find("train")
    assert history.rows() == set()


def test_a_folder_that_has_just_changed_with_no_note_is_listed_again(tmp_path):
    (closed := tmp_path / "closed").mkdir()
    notes = closings.Closings(closed)
    assert notes.since(notes.since("").bookmark).ids is None
    notes.note("unknown", closings.stamp_of(closed), closings.CAME, ["a"])
    bookmark, ids = notes.since("")
    assert ids is None
    assert notes.since(bookmark).ids == {}


def test_a_record_that_is_half_copied_or_whose_job_is_not_over_is_read_again(make_history):
    history = make_history()
    half, running, *_ = history.copy(["half", "running", *["other"] * 40])
    text = (history.closed / half).read_text()
    (history.closed / half).write_text("")
    (ending := history.root / f"attempts/{running}.1").rename(history.root / "ending")
    assert [job.id for job in history.lookup.unfinished()] == [running]
    (history.closed / half).write_text(text)
    (history.root / "ending").rename(ending)
    assert history.lookup.unfinished() == []
    assert history.find("half") == half


def test_what_redis_gains_and_loses_without_news_is_noticed(make_history, redis):
    history = make_history(redis)
    before = redis.snapshot()
    far = history.copy(["far"] * 40, ago=30 * DAY, on_disk=False)  # as `admit restore` dates them
    assert history.find("far") == far[-1]
    assert far[-1] in history.rows()
    redis.client.zremrangebyrank(history.news, 0, 38)  # as the oldest go after 90 days
    redis.client.delete(*map(redis.keys.job, far[:39]))
    assert history.find("far") == far[-1]
    assert history.rows() & set(far) == {far[-1]}
    (latest,) = history.copy(["train"], ago=0, on_disk=False)
    assert history.find("train") == latest
    history.copy(["other"] * 40, ago=0, on_disk=False)
    assert history.find("train") == latest
    redis.kill()
    assert history.find("train") == history.trains[-1]
    redis.restore(before)
    assert history.find("train") == history.trains[-1]
    assert latest not in history.rows()
    redis.client.flushall()
    assert history.find("seed7") == history.seeds[7]


def test_a_catalog_that_is_made_in_pages_goes_on_where_it_was_interrupted(
    make_history, redis, monkeypatch
):
    history = make_history(redis)
    far = history.copy([f"far{number}" for number in range(100)], on_disk=False)
    redis.client.zadd(history.news, dict.fromkeys(far[:70], round(time.time() - DAY) * 1000))
    history.catalog.unlink()
    monkeypatch.setattr("admit.store.jobs._NEWS_PAGE", 30)
    monkeypatch.setattr(past_jobs, "_PAGE", 50)
    lookup = history.lookup
    read = lookup.read

    def read_until_interrupted(*terms, **options):
        if len(history.reads) >= 200:
            raise KeyboardInterrupt
        return read(*terms, **options)

    monkeypatch.setattr(lookup, "read", read_until_interrupted)
    with pytest.raises(KeyboardInterrupt):
        lookup.find("train")
    assert history.lookup.unfinished() == []
    assert len(history.reads) == 101
    assert history.rows() == {history.model, *history.trains, *history.seeds, *far}
    assert history.find("far3") == far[3]


def test_a_catalog_that_is_damaged_locked_or_unreadable_costs_only_time(make_history, monkeypatch):
    history = make_history()
    assert history.catalog.stat().st_mode & 0o777 == 0o600
    whole = history.catalog.read_bytes()
    for damaged in b"", b"junk" * 1000, whole[:8192] + b"\xff" * (len(whole) - 8192):
        history.catalog.write_bytes(damaged)
        for _ in range(3):
            assert history.find("train") == history.trains[-1]
        assert history.reads == history.trains[-1:]
    lookup = history.lookup
    assert lookup.find("seed1").id == history.seeds[1]
    history.catalog.unlink()
    assert lookup.find("seed2").id == history.seeds[2]
    history.find("train")
    monkeypatch.setattr(catalog, "_LOCK_SECONDS", 0.01)
    for lock in "IMMEDIATE", "EXCLUSIVE":
        with contextlib.closing(sqlite3.connect(history.catalog)) as other:
            other.execute(f"BEGIN {lock}")
            newer = history.copy(["train"] * 40, ago=0)
            assert history.find("train") == newer[-1]
    monkeypatch.setitem(sys.modules, "sqlite3", None)
    assert history.find("seed3") == history.seeds[3]


def test_of_two_readers_the_one_that_looked_first_does_not_undo_the_other(make_history):
    history = make_history()
    history.copy(["train"] * 40, ago=100)
    slow = history.lookup.look_again()
    newer = history.copy(["train"] * 40, ago=50)
    assert history.find("train") == newer[-1]
    assert slow.named("train")[-1].id == newer[-1]
    assert history.find("train") == newer[-1]
    assert history.reads == newer[-1:]


@pytest.mark.parametrize("is_replaced", [False, True])
def test_jobs_that_come_and_end_between_two_looks_are_told_from_the_rest(make_history, is_replaced):
    history = make_history()
    horizon = history.lookup.past.horizon()
    if is_replaced:
        history.catalog.unlink()
    came = history.copy(["new"] * 40, ago=-60 if is_replaced else DAY)  # by a clock that is wrong
    history.spool.change(history.spool.record(history.seeds[0]))
    assert [job.id for job in history.lookup.past.beyond(horizon)] == came


def test_tidying_reads_only_what_is_due_and_empties_the_catalog_too(make_history):
    history = make_history()
    history.copy(["old"] * 40, ago=30 * DAY)
    (expired,) = history.copy(["expired"], ago=91 * DAY, snapshot=None)
    assert history.find("expired") == expired

    def tidy():
        os.utime(history.spool.path / "tidied", (0, 0))
        history.reads.clear()
        tidy_if_due(history.machine)

    tidy()
    assert not list(history.root.rglob(f"{expired}*"))
    assert len(history.rows()) == 241
    tidy()
    assert history.reads == []


def test_the_code_and_the_numbers_of_finished_jobs_stay_in_use(make_history, monkeypatch):
    history = make_history()
    snapshot = {"code": {"id": "c0de" * 4}, "root": ".", "taken_at": 1}
    history.copy(["coded"] * 40, snapshot=snapshot)
    history.queue(taken := "1" + "0" * 11)
    history.end(taken)
    history.spool.close(taken)
    for _ in range(2):
        history.reads.clear()
        assert "c0de" * 4 in versions_in_use(history.machine)
    assert history.reads == []
    draws, real = [bytes(8), bytes(7) + b"\1"], os.urandom
    monkeypatch.setattr(os, "urandom", lambda n: draws.pop(0) if n == 8 else real(n))
    (new,) = arrays.numbered_ids(history.lookup.folder, 1)
    assert int(new[: arrays.NUMBER_DIGITS]) == int(taken[: arrays.NUMBER_DIGITS]) + 1


@pytest.mark.parametrize(
    ("must_succeed", "state", "ends_needed"),
    [(True, DONE, 40), (False, FAILED, 40), (True, FAILED, 1)],
)
def test_a_runner_reads_each_dependency_a_few_times(
    make_history, monkeypatch, must_succeed, state, ends_needed
):
    history = make_history()
    earlier, last = [f"{number:012x}" for number in range(40)], "f" * 12
    for job_id in earlier:
        history.queue(job_id)
    history.queue(last, after=tuple(Dependency(i, (), must_succeed) for i in earlier))
    folder, reads = history.lookup.folder, Counter()
    read = folder.latest_attempt
    monkeypatch.setattr(folder, "latest_attempt", lambda i: reads.update([i]) or read(i))
    reporter = JobReporter(history.machine, history.host.name)
    backlog = Backlog(history.machine, folder, history.spool, reporter)
    backlog.review_everything()
    for job_id in earlier[:ends_needed]:
        backlog.review_what_is_due()
        assert last not in backlog.to_start | backlog.to_close
        history.end(job_id, state)
        backlog.to_review.add(job_id)
    backlog.review_what_is_due()
    assert last in (backlog.to_close if ends_needed == 1 else backlog.to_start)
    assert max(reads.values()) <= 4


def test_jobs_lists_the_unfinished_and_the_latest_50_and_says_how_to_see_more(make_history, redis):
    history = make_history(redis)
    host = history.host
    failed = history.copy(["bad"] * 60, ago=DAY, state="failed")
    (long_run,) = history.copy(["long"], ago=30, submitted_at=time.time() - 3 * DAY)
    running = submit_held(host, "train")
    waiting = submit(host, "-n0", "--name", "seed0", "--after", "train", "false")

    def listed(*flags):
        result = host.admit("jobs", *flags)
        return [line.split()[0] for line in result.out.splitlines()[1:]], result.err

    ids, said = listed()
    assert ids == [long_run, *history.seeds[-48:], history.model, running, waiting]
    assert "`--since 7d`" in said
    everything = [job["id"] for job in jobs(host)]
    assert len(everything) == 264
    assert listed("--since", "7d") == (everything, "")
    assert listed("--failed") == (failed, "")
    host.finish("train")
    assert host.admit("wait", "seed0", status=1).err.startswith(f"admit: {waiting} ")
