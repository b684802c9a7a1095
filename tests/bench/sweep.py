"""How much time and memory a sweep adds to its trials. Times include starting `admit`."""

import contextlib
import functools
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
from bench import in_turns, row
from support import until
from support.host import Host
from support.redis_server import RedisServer

LONG, SAMPLE = 100_000, 1000
IDEAL_SECONDS = 128 // 8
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


def packing_by_parallel():
    with fresh_host(with_redis=False) as host:
        began = time.monotonic()
        words = "parallel", "-j", 8, "sleep", ":::", *[1] * 128
        peer = host.spawn(*words, env={"HOME": host.folder})
        assert peer.wait() == 0, peer.err
        return time.monotonic() - began


def start_up(from_file, trials):
    with fresh_host(with_redis=True) as host:
        if from_file:
            lines = (f"printf . >> marks # --config run{number}.yaml\n" for number in range(trials))
            (host.folder / "commands").write_text("".join(lines))
            start(host, "--file", "commands")
        else:
            grid = "--grid", "a=1..100", "--grid", f"b=1..{trials // 100}"
            start(host, *grid, "--", *MARK, "{a}", "{b}")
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
    peer = packing_by_parallel() - IDEAL_SECONDS
    for with_redis, how in ((True, "with Redis"), (False, "without Redis")):
        what = f"128 one-second trials on 8 GPUs, beyond {IDEAL_SECONDS} s, {how}"
        yield row(what, packing(with_redis) - IDEAL_SECONDS, peer, "with GNU parallel", 3)
        early = cost(with_redis, 2 * SAMPLE, 0)
        late = cost(with_redis, LONG, LONG - 2 * SAMPLE)
        where, beside = f"late in 100,000 trials, {how}", "early in 2,000"
        yield row(f"CPU for a trial, {where}", late[0], early[0], beside, 1.25)
        yield row(f"peak memory, {where}", late[1], early[1], beside, 1.1, "{:.1f} MiB".format)
    # A grid is never written out. A file is read and checked to its end.
    for from_file, source, most in ((False, "a grid", 1.5), (True, "a file", 5)):
        both = (functools.partial(start_up, from_file, trials) for trials in (LONG, 100))
        what = f"to the first of 100,000 trials from {source}"
        yield row(what, *in_turns(*both, rounds=5), "for the first of 100", most)
