"""Queueing 1,000 jobs by `--file`, beside queueing one."""

import contextlib
import subprocess
import time

import psutil

from bench import host_with_redis, in_turns, row
from bench.handover import GATE
from support import until
from support.host import ADMIT, Host
from support.project import Project
from support.sshd import Network

JOBS = 1000
LINE = "python train.py --seed {} --out runs/{}"


@contextlib.contextmanager
def busy_lab(count):
    """A host to submit from, and a project. With a `count`, so many other hosts take the jobs."""
    with host_with_redis(1) as (host, redis), contextlib.ExitStack() as stack:
        others = [Host(host.folder.with_name(f"other{n}"), 1, redis) for n in range(count)]
        for other in others:
            stack.callback(other.stop)
        if others:
            Network(host.folder.with_name("network"), others, [host])
        for one in others or [host]:
            one.start("run", *GATE).says("ready")
        lines = (LINE.format(number, f"seed{number}") for number in range(JOBS))
        files = {"train.py": "print('trained')", ".gitignore": "lines", "lines": "\n".join(lines)}
        yield host, Project(host.folder / "project", files)


def submitting(host, project, *arguments):
    """The seconds of one submit. Then it waits until the runners have taken the jobs in."""
    began = time.perf_counter()
    words = ADMIT, "submit", *arguments
    subprocess.run(words, cwd=project.folder, env=host.env, check=True, stdout=subprocess.DEVNULL)
    seconds = time.perf_counter() - began
    until(lambda: not any(host.folder.parent.glob("*/state/jobs-*/spools/*/pokes/*")))
    until(_is_quiet)
    return seconds


def _is_quiet():
    return psutil.cpu_percent(0.3) < 25


def one_and_many(count):
    """The median seconds for one job, and for all the file's."""
    on = ("--on", "any") * bool(count)
    with busy_lab(count) as lab:
        one = LINE.format(0, "seed0").split()
        submitting(*lab, *on, *one)
        return in_turns(
            lambda: submitting(*lab, *on, *one),
            lambda: submitting(*lab, *on, "--file", "lines"),
            rounds=5,
        )


def measure():
    for what, count in ("1,000 jobs by --file", 0), ("the same, on three hosts", 3):
        one, many = one_and_many(count)
        yield row(what, many, one, "for one job", 15)
