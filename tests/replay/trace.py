"""Traces: reading one from a CSV file, making a seeded one, and measuring a schedule of one."""

import csv
import math
import random
import statistics
from collections import Counter
from typing import NamedTuple

GPUS = 8
"""On each host."""
MOST_JOBS, MOST_HOSTS = 100_000, 100
HOUR, DAY = 3600, 86400
COLUMNS = "job", "submit_s", "run_s", "gpus", "user"


class BadTrace(Exception):
    pass


class Job(NamedTuple):
    id: str
    submit: float
    run: float
    gpus: int
    user: str
    limit: float | None


class Figures(NamedTuple):
    mean_hours: float
    first_job_hours: float
    """The mean wait of a job whose user had nothing else running or queued."""
    longest_hours: float
    idle_percent: float
    """GPU time unused while something waited, as a share of the work done."""


def read(path):
    try:
        with open(path, encoding="utf-8-sig", newline="") as file:
            lines = [line for line in file if line.strip()]
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", None) or "it is not UTF-8"
        raise BadTrace(f"can't read {path}: {cause}; name a CSV file") from None
    if len(lines) > MOST_JOBS + 1:
        raise BadTrace(f"{path} has over {MOST_JOBS:,} jobs; cut it down")
    header = lines[0] if lines else ""
    rows = csv.reader(lines, delimiter=max(",;\t", key=header.count), skipinitialspace=True)
    names = [name.strip().lower() for name in next(rows, ())]
    if missing := [name for name in COLUMNS if name not in names]:
        raise BadTrace(f"{path} has no column {missing[0]}; it needs {', '.join(COLUMNS)}")
    jobs = [_job(dict(zip(names, map(str.strip, row), strict=False))) for row in rows if any(row)]
    if twice := [name for name, count in Counter(job.id for job in jobs).items() if count > 1]:
        raise BadTrace(f"job {twice[0]!r} is there twice; give each its own id")
    return jobs


def _job(row):
    try:
        submit, run, gpus = (float(row[name]) for name in ("submit_s", "run_s", "gpus"))
        limit = float(row.get("limit_s") or "inf")
        if 0 <= submit < 2**32 and 0 <= run < 2**32 and limit > 0 and gpus in range(1, GPUS + 1):
            limit = limit if limit < math.inf else None
            return Job(row["job"], submit, run, int(gpus), row["user"], limit)
    except (KeyError, ValueError):
        pass
    raise BadTrace(
        f"job {row.get('job')!r} makes no sense; give times in seconds, 1 to {GPUS} GPUs and a user"
    )


def seeded(hosts, seed, days=30):
    """Bursts of like jobs from 16 users, a few of them heavy, that load the hosts to two thirds."""
    draw, jobs, work = random.Random(seed), [], 0.0
    users, shares = [f"user{n}" for n in range(16)], [1 / n for n in range(1, 17)]
    while work < hosts * GPUS * days * DAY * 2 / 3:
        submit, user = draw.uniform(0, days * DAY), draw.choices(users, shares)[0]
        gpus = draw.choices((1, 2, 4, 8), (10, 1, 2, 4))[0]
        usual = min(draw.lognormvariate(math.log(2 * HOUR), 1.3), 3 * DAY)
        limit = round(usual * draw.uniform(1.5, 4)) if draw.random() < 0.5 else None
        for number in range(min(int(draw.paretovariate(0.9)), 60 // gpus)):
            run = round(usual * draw.uniform(0.7, 1.3))
            jobs.append(Job("", round(submit) + 2 * number, run, gpus, user, limit))
            work += run * gpus
    jobs.sort(key=lambda job: job.submit)
    return [job._replace(id=str(number)) for number, job in enumerate(jobs)]


def measure(jobs, hosts, schedule):
    """The figures of a schedule, which is `{job's id: (host, start)}`."""
    end, arrival, start = range(3)
    events = []
    for number, job in enumerate(jobs):
        begins = schedule[job.id][1]
        moments = {arrival: job.submit, start: begins, end: begins + job.run}
        events += [(moment, kind, number) for kind, moment in moments.items()]
    present, waiting, busy, idle, then, firsts = Counter(), 0, 0, 0.0, 0.0, []
    for now, kind, number in sorted(events):
        job = jobs[number]
        idle, then = idle + (now - then) * (hosts * GPUS - busy) * (waiting > 0), now
        if kind == arrival and not present[job.user]:
            firsts.append(schedule[job.id][1] - now)
        present[job.user] += (kind == arrival) - (kind == end)
        waiting += (kind == arrival) - (kind == start)
        busy += job.gpus * ((kind == start) - (kind == end))
    waits = [schedule[job.id][1] - job.submit for job in jobs]
    hours = (seconds / HOUR for seconds in (*map(statistics.mean, (waits, firsts)), max(waits)))
    return Figures(*hours, 100 * idle / (sum(job.run * job.gpus for job in jobs) or 1))
