"""A backup and a restore of the longest history, beside a report that reads the same entries."""

import os
import subprocess
import time

from bench import host_with_redis
from support.history import lease_entry
from support.host import ADMIT

ENTRIES = 500_000


def fill(redis):
    begins = time.time() - 60 * ENTRIES
    for first in range(0, ENTRIES, 1000):
        with redis.client.pipeline(transaction=False) as page:
            for start in (begins + 60 * number for number in range(first, first + 1000)):
                entry = lease_entry(start, start + 30, name=f"job {start}")
                page.xadd(redis.keys.history, entry, id=f"{round(start + 30)}000-0")
            page.execute()


def run(host, redis, *arguments):
    """Its seconds, its peak memory in MiB, and its longest command in Redis in ms."""
    redis.client.slowlog_reset()
    began = time.perf_counter()
    options = {"cwd": host.folder, "env": host.env, "stdout": subprocess.DEVNULL}
    process = subprocess.Popen([ADMIT, *arguments], **options)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    longest = max((entry["duration"] for entry in redis.client.slowlog_get(-1)), default=0)
    return time.perf_counter() - began, usage.ru_maxrss / 1024, longest / 1000


def measure():
    with host_with_redis(1) as (host, redis):
        fill(redis)
        redis.client.config_set("slowlog-log-slower-than", 500)
        redis.client.config_set("slowlog-max-len", 10_000)
        report, _, _ = run(host, redis, "report", "--since", "400d")
        found = {"backup": run(host, redis, "backup", "-q", "file")}
        found["restore onto the same data"] = run(host, redis, "restore", "-q", "file")
        redis.client.flushall()
        found["restore into an empty Redis"] = run(host, redis, "restore", "-q", "file")
        size = (host.folder / "file").stat().st_size / 2**20
    return [
        (
            f"{what}, of {ENTRIES:,} entries in {size:.0f} MiB",
            f"{seconds:.0f} s, {seconds / report:.1f} times a report's; {memory:.0f} MiB; "
            f"Redis held for {longest:.0f} ms at most",
            "3 times",
            seconds <= 3 * report,
        )
        for what, (seconds, memory, longest) in found.items()
    ]
