"""How held jobs are summed up in a runner's notice, and joined again for the status."""

import io

from rich.console import Console

from admit.batch.runner.held import Held, sum_up
from admit.claims.claim_file import MAX_BYTES
from admit.cli.render.status import render_status
from admit.model.job import JobRecord, SweepPart
from admit.model.request import Request, parse_request
from admit.model.runner_notice import RunnerNotice
from admit.util import records
from admit.util.parsing import MAX_NAME_LENGTH
from admit.views.runners import describe_held
from admit.views.schema import Status

IDS = [f"{number:012x}" for number in range(2000)]


def job(number, name, sweep=None, **options):
    request = parse_request(name=name, **options)
    part = sweep and SweepPart(Request(name=sweep), "python")
    return JobRecord(IDS[number], "vision", number + 1.0, ("x",), "/", 0, request, "a", sweep=part)


def rows(**by_host):
    runners = [
        RunnerNotice(IDS[0], host, user="vision", held_jobs=sum_up(held))
        for host, held in by_host.items()
    ]
    console = Console(file=io.StringIO(), width=1000)
    console.print(render_status(Status([], [], held=(held := describe_held(runners)))))
    lines = console.file.getvalue().splitlines()[3:]
    return [(line.partition("vision ")[2], h.hosts) for line, h in zip(lines, held, strict=True)]


def test_like_jobs_share_a_row_and_a_sweep_has_one_for_all_its_hosts():
    array = [Held(job(number, f"fit_{number}"), cap=4) for number in reversed(range(4, 100))]
    others = [Held(job(100, "fit_1", n=2), IDS[:100]), Held(job(101, "plot"), IDS[100:101])]
    parts = [
        Held(job(number, f"sweep/{s}", s), IDS[:1])
        for number, s in enumerate(["s1", "s2", "s1"], 102)
    ]
    assert rows(a=[*array, *others, *parts[:2]], b=[*array[1:], parts[2]]) == [
        ("fit_4 wants 1 GPU and 95 more like it (its array runs 4 at a time)", ["a", "b"]),
        (f"fit_1 wants 2 GPUs (after {', '.join(IDS[:3])} and 97 more)", ["a"]),
        (f"plot wants 1 GPU (after {IDS[100]})", ["a"]),
        (f"sweep/s1 wants 1 GPU a trial (after {IDS[0]})", ["a", "b"]),
        (f"sweep/s2 wants 1 GPU a trial (after {IDS[0]})", ["a"]),
    ]


def test_a_notice_stays_small_counts_every_job_and_keeps_a_sweeps_part():
    held = [Held(job(n, chr(0x20000 + n) * MAX_NAME_LENGTH), IDS) for n in range(1000)]
    held.append(Held(job(1000, "sweep/last", "last"), IDS))
    summed = sum_up(held)
    assert sum(row.count for row in summed) == len(held)
    assert summed[0].sweep == "last"
    assert len(records.to_text(RunnerNotice(IDS[0], "a", held_jobs=summed))) < MAX_BYTES / 4
    assert ("has 982 other held jobs", ["a"]) in rows(a=held)
