"""The gap between one job and the next, beside task-spooler, and the cost of a long queue."""

import os
import signal
import statistics
import sys
import time

import psutil

from admit.claims import bell
from admit.model.timings import FAR_BACK, HEARTBEAT_SECONDS
from admit.util.text import counted
from bench import host_with_redis, milliseconds, of_a_core, remark, row
from support import until
from support.host import playing

GAPS = 30
JOB = ["bash", "-c", "echo $EPOCHREALTIME >>times; sleep 0.5; echo $EPOCHREALTIME >>times"]
GATE = ["sh", "-c", "echo ready >&2; until [ -e open ]; do sleep 0.5; done"]
C_LOCALE = {"LC_ALL": "C"}
IDLE_SECONDS = 15
# The least that a waiter could do: sleep for the seconds given, and touch a file.
SLEEPER = """
import os, select, sys
poller, pause = select.poll(), float(sys.argv[1]) * 1000
print("asleep", file=sys.stderr)
while True:
    poller.poll(pause)
    os.utime(1)
"""


def median_gap(host):
    times = host.folder / "times"
    times.write_text("")
    (host.folder / "open").touch()
    time.sleep(GAPS * 0.5)
    return median_in(times)


def median_in(times):
    until(lambda: len(times.read_text().split()) > 2 * GAPS, 120)
    moments = list(map(float, times.read_text().split()))[: 2 * GAPS + 1]
    return statistics.median(b - a for a, b in zip(moments[1::2], moments[2::2], strict=True))


def task_spooler():
    with host_with_redis(1) as (host, _):
        own = {"TS_SOCKET": host.folder / "socket", "TMPDIR": host.folder} | C_LOCALE
        for command in [GATE] + [JOB] * (GAPS + 1):
            host.spawn("tsp", *command, env=own).ends()
        return median_gap(host)


def line_up(host, count, users):
    for number in range(users):  # each has some use, so that the order changes as they run
        host.admit("run", "sleep", "0.1", env=playing(f"user{number}"))
    host.start("run", *GATE).says("ready")
    waiters = []
    for number in range(count):
        waiters.append(host.start("run", *JOB, env=C_LOCALE | playing(f"user{number % users}")))
        waiters[max(len(waiters) - 2, 0)].says("is waiting")
    return [psutil.Process(waiter.says("is waiting").pid) for waiter in waiters]


def cpu_seconds(processes):
    """From the scheduler's own count: the usual figures are too coarse for sleepers."""
    total = 0
    for process in processes:
        for thread in os.listdir(f"/proc/{process.pid}/task"):
            with open(f"/proc/{process.pid}/task/{thread}/schedstat") as file:
                total += int(file.read().split()[0]) / 1e9
    return total


def catch_up(host, waiters):
    """Have each waiter read the files of those who came after it. Returns the CPU seconds.

    Left alone they spread that over minutes, and an arbitrary part of it would count as idling.
    """
    before = cpu_seconds(waiters)
    for path in host.lock_dir.glob("*.bell"):
        bell.ring(str(path))
        time.sleep(0.1)  # all at once, they would miss their heartbeats
    return cpu_seconds(waiters) - before


def start_sleepers(host, count):
    """Processes that wake as often as so many waiters do, and do nothing else."""
    sleepers = []
    for place in range(count):
        pause = HEARTBEAT_SECONDS * (2 if place > FAR_BACK else 1)
        sleepers.append(host.spawn(sys.executable, "-S", "-c", SLEEPER, pause).says("asleep"))
    return [psutil.Process(sleeper.pid) for sleeper in sleepers]


def idling(host, waiters, *beside):
    """The share of a core that the waiters take with their helpers, and each group beside them."""
    time.sleep(5)
    groups = waiters + host.helpers(), *beside
    before = list(map(cpu_seconds, groups))
    time.sleep(IDLE_SECONDS)
    return [(cpu_seconds(g) - b) / IDLE_SECONDS for g, b in zip(groups, before, strict=True)]


def measure():
    peer = task_spooler()
    return [
        (f"{counted(users, 'user')}: {what}", *rest)
        for users in (1, 30)
        for what, *rest in measure_for(users, peer)
    ]


def measure_for(users, peer):
    with host_with_redis(1) as (host, _):
        few = line_up(host, GAPS + 1, users)
        catch_up(host, few)
        (cpu_of_few,) = idling(host, few)
        short = median_gap(host)
    with host_with_redis(1) as (host, _):
        waiters = line_up(host, 300, users)
        reading = catch_up(host, waiters) / len(waiters)
        sleepers = start_sleepers(host, len(waiters))
        cpu, bare = idling(host, waiters, sleepers)
        helpers = host.helpers()
        for sleeper in sleepers:
            sleeper.kill()
        memory = max(waiter.memory_info().rss for waiter in waiters) / 1e6
        long = median_gap(host)
        for waiter in filter(psutil.Process.is_running, waiters):
            waiter.send_signal(signal.SIGKILL)
    each = cpu / len(waiters), cpu_of_few / len(few)
    return [
        row("median gap, 30 waiting", short, peer, "with task-spooler", 10),
        row("median gap, 300 waiting", long, short, "with 30", 3),
        row("an idle waiter among 300, CPU", *each, "among 30", 1, "{:.3%} of a core".format),
        row("all 300", cpu, bare, "for processes that only wake", shown=of_a_core),
        remark("each one's reading of the new queue, before that", milliseconds(reading)),
        ("the largest waiter", f"{memory:.0f} MB", "50 MB", memory < 50),
        ("NVML helpers among them", str(len(helpers)), "1", len(helpers) <= 1),
    ]
