"""`tests/bench/replay`: its schedules are possible, and it reads traces as people save them."""

import itertools
import subprocess
import sys

import pytest
from replay import trace
from replay.lab import Lab

from support import ROOT

pytestmark = pytest.mark.soak  # it tests the tests' own tools

HEADER = "job,submit_s,run_s,gpus,user,limit_s\n"
BACKLOG = "".join(f"{number},0,100,8,heavy,\n" for number in range(3)) + "new,50,100,8,light,150\n"


def replay(tmp_path, text, *options):
    (path := tmp_path / "trace.csv").write_bytes(text.encode())
    words = [sys.executable, ROOT / "tests/bench/replay", path, *options]
    return subprocess.run(words, capture_output=True, text=True, check=False)


def test_every_job_starts_after_it_arrives_and_no_host_is_overfull():
    jobs = trace.seeded(hosts=3, seed=1, days=3)
    schedule, changes = Lab(3).run(jobs), [[], [], []]
    for job in jobs:
        host, start = schedule[job.id]
        assert start >= job.submit
        changes[host] += (start, job.gpus), (start + job.run, -job.gpus)
    most_held = [max(itertools.accumulate(gpus for _, gpus in sorted(c))) for c in changes]
    assert most_held == [trace.GPUS] * 3
    assert schedule == Lab(3).run(jobs)


def test_the_figures_of_a_schedule():
    jobs = [trace.Job("a", 0, 3600, 6, "user1", None), trace.Job("b", 0, 3600, 4, "user2", None)]
    figures = trace.measure(jobs, 1, {"a": (0, 0), "b": (0, 3600)})
    assert figures == pytest.approx((0.5, 0.5, 1, 20))


def test_a_newcomer_is_second_however_the_file_was_saved(tmp_path):
    printed = replay(tmp_path, HEADER + BACKLOG, "--hosts", "1").stdout
    header, *rows = (line.split(",") for line in printed.splitlines())
    assert header == ["job", "host", "start_s"]
    assert [row[0] for row in sorted(rows, key=lambda row: float(row[2]))] == ["0", "new", "1", "2"]
    saved = ("\ufeff" + HEADER.upper() + "\n" + BACKLOG).replace(",", "; ").replace("\n", "\r\n")
    assert replay(tmp_path, saved, "--hosts", "1").stdout == printed


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("", "no column job"),
        (HEADER + "a,0,1,9,user1,\n", "1 to 8 GPUs"),
        (HEADER + "a,soon,1,1,user1,\n", "times in seconds"),
        (HEADER + "a,0,1,1,user1,\n" * 2, "there twice"),
    ],
)
def test_a_bad_trace_gets_one_line(tmp_path, text, complaint):
    refusal = replay(tmp_path, text)
    assert (refusal.returncode, refusal.stderr.count("\n")) == (2, 1)
    assert complaint in refusal.stderr
