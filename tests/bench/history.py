"""What a long history and a long queue cost the commands that people wait for."""

import contextlib
import functools
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from bench import in_turns, remark, row
from support import until
from support.host import ADMIT, Host
from support.past_jobs import Copier
from support.project import Project
from support.redis_server import RedisServer
from support.submitting import runners

SIZES, QUEUED, ROUNDS = (10_000, 100_000), 1000, 7
TRAIN = sys.executable, "train.py"


class User:
    """Someone with a host, a project, and one finished job of each name that is looked up."""

    def __init__(self, host, redis):
        self.host = host
        self.project = Project(host.folder / "project", {"train.py": "x = 1\n"})
        self.copier = Copier(host, redis, *TRAIN, cwd=self.project.folder)
        self.id, _ = self.copier.copy(["first", "train"], ago=6 * 86400)

    def add_history(self, count):
        """Half have one name and half a name each. All ended this week, so `jobs` covers them."""
        names = [f"seed{os.urandom(4).hex()}" if n % 2 else "train" for n in range(count)]
        self.copier.copy(names, over=5 * 86400)
        os.sync()
        time.sleep(2)  # until then, a folder that an unknown writer has changed is listed each time

    def times(self, *words):
        words = [word.format(id=self.id, prefix=self.id[:9]) for word in words]
        options = {"cwd": self.project.folder, "env": self.host.env, "capture_output": True}
        began = time.perf_counter()
        subprocess.run([ADMIT, *words], check=True, **options)
        seconds = time.perf_counter() - began
        if words[0] == "submit":  # its runner would take the processor from the other side
            until(lambda: not any(self.copier.closed.with_name("open").iterdir()))
            until(lambda: not runners(self.host))
        return seconds


COMMANDS = {
    "jobs": ["jobs"],
    "jobs ID": ["jobs", "{id}"],
    "jobs with the beginning of an id": ["jobs", "{prefix}"],
    "wait NAME, of one job": ["wait", "first"],
    "wait NAME, of half the jobs": ["wait", "train"],
    "wait --mine": ["wait", "--mine"],
    "submit --after NAME": ["submit", "-n0", "--after", "train", "--", *TRAIN],
}


@contextlib.contextmanager
def a_user(with_redis):
    with tempfile.TemporaryDirectory(prefix="admit-bench-") as folder:
        redis = RedisServer(Path(folder, "redis")) if with_redis else None
        host = Host(Path(folder, "node"), 1, redis)
        try:
            yield User(host, redis)
        finally:
            host.stop()
            if redis:
                redis.kill()


def side_by_side(users, words):
    return in_turns(*(functools.partial(user.times, *words) for user in users), rounds=ROUNDS)


def history(with_redis, where):
    with a_user(with_redis) as veteran, a_user(with_redis) as newcomer:
        for before, size in zip((0, *SIZES), SIZES, strict=False):
            veteran.add_history(size - before)
            figure = f"{veteran.times('jobs'):.1f} s"
            yield remark(f"the first jobs after {size - before:,} more, {where}", figure)
            for name, words in COMMANDS.items():
                times = side_by_side([veteran, newcomer], words)
                yield row(f"{name}, {size:,} finished, {where}", *times, "with none", 1.5)


def queue(with_redis, where):
    with a_user(with_redis) as busy, a_user(with_redis) as idle:
        for user, count in (busy, QUEUED), (idle, 1):
            user.host.hold("holder")
            lines = user.host.folder / "lines"
            lines.write_text("".join(f"{' '.join(TRAIN)} --seed {n}\n" for n in range(count)))
            user.host.admit("submit", "--file", lines, cwd=user.project.folder)
            user.times("jobs")
        times = side_by_side([busy, idle], ["jobs"])
        yield row(f"jobs, {QUEUED:,} queued, {where}", *times, "with one", 2)


def measure():
    for with_redis, where in (False, "no Redis"), (True, "with Redis"):
        yield from queue(with_redis, where)
        yield from history(with_redis, where)
