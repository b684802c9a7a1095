"""What a running job costs in memory, as PSS: each page is divided among those that have it."""

import contextlib
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import psutil

from admit.batch.runner.supervisor import PROCESS_NAME
from admit.util.programs import STAND_IN
from bench import host_with_redis
from support import until
from support.submitting import submit

MOST_MB = 7
COUNTS = 8, 32
SETTLED, WATCHED = 3, 120
"""The jobs' ages, in seconds, at the first sample and at the last."""
SHORT, LONG = "sleep 0.3", "sleep 1000"


def megabytes(process):
    with contextlib.suppress(OSError), open(f"/proc/{process.pid}/smaps_rollup") as file:
        return sum(int(line.split()[1]) for line in file if line.startswith("Pss:")) * 1024 / 1e6
    return 0


def sample(host):
    """How many long jobs run, the MB of all admit's processes, and of the jobs' own among those."""
    running, everything, own = 0, 0, 0
    for process in host.processes():
        with contextlib.suppress(psutil.Error):
            name, words = process.name(), process.cmdline()
            running += words == LONG.split()
            size = 0 if name == "sleep" else megabytes(process)
            everything += size
            own += size * (name == PROCESS_NAME or STAND_IN in words)
    return running, everything, own


def costs(count):
    """For each second, what one job adds to a runner that has only a held job, and its own MB.

    Short jobs go first, so that spare supervisors get some of the long ones.
    """
    with host_with_redis(count) as (host, _):
        (host.folder / "train.py").write_text("print('for the snapshot')\n")
        (host.folder / "lines").write_text(f"{SHORT}\n" * count + f"{LONG}\n" * count)
        submit(host, "--begin", "1h", "--", "true")
        time.sleep(SETTLED)
        _, with_none, _ = sample(host)
        submit(host, "--file", "lines")
        until(lambda: sample(host)[0] == count)
        began, samples = time.monotonic(), []
        time.sleep(SETTLED)
        while time.monotonic() < began + WATCHED:
            running, everything, own = sample(host)
            assert running == count
            samples.append(((everything - with_none) / count, own / count))
            time.sleep(1)
    return zip(*samples, strict=True)


def idle_python():
    with host_with_redis(1) as (host, _):
        code = "import sys, time; print('ready', file=sys.stderr); time.sleep(60)"
        return megabytes(host.spawn(sys.executable, "-c", code).says("ready"))


def measure():
    with ThreadPoolExecutor() as pool:
        watching = pool.map(costs, COUNTS)
        time.sleep(WATCHED / 2)  # so that it shares Python's files as they do
        python = idle_python()
    for count, both in zip(COUNTS, watching, strict=True):
        for what, sizes in zip(("adds", "has of its own"), both, strict=True):
            usual, most = statistics.median(sizes), max(sizes)
            figure = (
                f"{usual:.1f} MB, {usual / python:.1f} times an idle Python's {python:.1f} MB; "
                f"{sizes[0]:.1f} at first, {sizes[-1]:.1f} at last, {most:.1f} at most"
            )
            yield f"one of {count} running jobs {what}", figure, f"{MOST_MB} MB", most <= MOST_MB
