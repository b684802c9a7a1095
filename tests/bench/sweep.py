"""How much time and memory a sweep adds to its trials. Times include starting `admit`."""

import contextlib
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import psutil

from admit.model.sweep import DONE, Identity
from admit.sweep.definition import SweepInput, define
from admit.sweep.state.base import first_attempt
from admit.sweep.state.journal import Journal
from admit.util.ids import new_id
from admit.util.users import current_user
from support import until
from support.host import Host
from support.redis_server import RedisServer

LONG, SAMPLE = 100_000, 1000
# `true`, but it leaves a mark, so that the start of each trial can be timed from outside.
MARK = "sh", "-c", "printf . >> marks"


@contextlib.contextmanager
def fresh_host(with_redis):
    with tempfile.TemporaryDirectory(prefix="admit-bench-") as folder:
        redis = RedisServer(Path(folder, "redis")) if with_redis else None
        host = Host(Path(folder, "node"), 8, redis)
        (host.folder / "marks").touch()
        try:
            yield host
        finally:
            host.stop()
            if redis:
                redis.kill()


def start(host, *arguments):
    return host.start("sweep", "-q", "--name", "bench", *arguments)


def seconds_to_mark(host, count):
    began = time.monotonic()
    while (host.folder / "marks").stat().st_size < count:
        assert time.monotonic() - began < 300
        time.sleep(0.005)
    return time.monotonic() - began


def packing(with_redis):
    with fresh_host(with_redis) as host:
        began = time.monotonic()
        runner = start(host, "--count", 128, "--", "sleep", "1")
        assert runner.wait() == 0, runner.err  # with a timeout, `wait` would poll
        return time.monotonic() - began


def start_up(from_file):
    with fresh_host(with_redis=True) as host:
        if from_file:
            lines = (f"printf . >> marks # --config run{number}.yaml\n" for number in range(LONG))
            (host.folder / "commands").write_text("".join(lines))
            start(host, "--file", "commands")
        else:
            start(host, "--grid", "a=1..100", "--grid", "b=1..1000", "--", *MARK, "{a}", "{b}")
        return seconds_to_mark(host, 1)


def pretend_done(host, total, done):
    journal = Journal(host.settings(state_dir=host.folder / "state"), "bench")
    journal.begin(
        Identity(current_user(), "bench", define(SweepInput(MARK, count=total)).digest, total, 0)
    )
    for trial in range(done):
        attempt = first_attempt(trial, new_id(), host.name, None)
        journal.append(attempt)
        journal.append(replace(attempt, state=DONE, ending="finished", exit_status=0))
    journal.close()


def cost(with_redis, total, done):
    """The runner's CPU seconds for each of 1,000 trials, and its peak memory."""
    with fresh_host(with_redis) as host:
        pretend_done(host, total, done)
        runner = psutil.Process(start(host, "--count", total, "--", *MARK).pid)
        until(lambda: (host.folder / "marks").stat().st_size, seconds=120)
        before = sum(runner.cpu_times()[:2])
        seconds_to_mark(host, SAMPLE)
        spent = sum(runner.cpu_times()[:2]) - before
        peak = Path(f"/proc/{runner.pid}/status").read_text().partition("VmHWM:")[2].split()[0]
        return spent / SAMPLE, int(peak) / 1024


def measure():
    rows = []
    for with_redis, how in ((True, "with Redis"), (False, "without Redis")):
        seconds = packing(with_redis)
        what, figure = "128 one-second trials on 8 GPUs", f"{seconds:.2f} s, {seconds / 16:.3f}x"
        rows.append((f"{what}, {how}", figure, "at most 1.05x of 16 s", seconds <= 16.8))

        short, late = cost(with_redis, 2 * SAMPLE, 0), cost(with_redis, LONG, LONG - 2 * SAMPLE)
        where = f"early in 2,000 trials and late in 100,000, {how}"
        figure = f"{short[0] * 1000:.1f} and {late[0] * 1000:.1f} ms"
        rows.append((f"CPU per trial, {where}", figure, "within 25%", late[0] <= 1.25 * short[0]))
        figure = f"{short[1]:.1f} and {late[1]:.1f} MiB"
        rows.append((f"Peak memory, {where}", figure, "within 10%", late[1] <= 1.1 * short[1]))
    for from_file, source in ((False, "a grid"), (True, "a file")):
        seconds = start_up(from_file)
        what = f"To the first of 100,000 trials from {source}"
        rows.append((what, f"{seconds:.2f} s", "under 2 s", seconds < 2))
    return rows
