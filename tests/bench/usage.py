"""How near `usage` comes to what jobs did, and what measuring it costs."""

import itertools
import json
import resource
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import psutil

from admit.admission.meter import YOUNG_SECONDS, Meter
from admit.machine.machine import Machine
from admit.util.units import GIB
from bench import host_with_redis
from bench.trials import C_LOCALE, gaps
from support import free_port, until

# The arguments: the load, then seconds of work and of rest in turn. It has 8 forked workers, and
# prints how long it lived.
JOB = """
import os, sys, time
from admit.gpu.simulator.job import start_cuda, work
load, *spells = map(float, sys.argv[1:])
ballast = bytearray(256 << 20)
for _ in range(8):
    if not os.fork():
        os._exit(time.sleep(sum(spells) - 0.5) or 0)
contexts = start_cuda(6 << 30, load)
for number, seconds in enumerate(spells):
    work([] if number % 2 else contexts, seconds)
born = int(open("/proc/self/stat").read().split()[21]) / os.sysconf("SC_CLK_TCK")
print(time.clock_gettime(time.CLOCK_BOOTTIME) - born, flush=True)
os._exit(0)
"""
SHAPES = {
    "3 s, steady": (1, 0.6, [3]),
    "20 s, steady, on two cards": (2, 0.11, [20]),
    "work and then as long a rest": (1, 0.9, [15, 15]),
    "a late start": (1, 0.9, [0, 12, 18]),
    "uneven bursts": (1, 0.9, [2, 1, 1, 3, 4, 2, 0.5, 2.5] * 24),
}
AGES = 60, 180, YOUNG_SECONDS + 20, YOUNG_SECONDS + 320


def worst_errors(with_exporter):
    """Of utilisation and of GPU memory, each as a part of the true figure, with its job."""
    with host_with_redis(8) as (host, _):
        (host.folder / "job.py").write_text(JOB)
        if with_exporter:
            address = f"127.0.0.1:{free_port()}"
            exporter = host.spawn(sys.executable, "-m", "admit_exporter", "--listen", address)
        runs = {}
        for name, (cards, load, spells) in SHAPES.items():
            command = sys.executable, "job.py", load, *spells
            runs[name] = host.start("run", "--name", name, "-n", cards, *command).says("runs on")
        assert [run.ends(600) for run in runs.values()] == [0] * len(runs)
        assert not with_exporter or exporter.poll() is None, exporter.err
        errors = []
        for lease in json.loads(host.admit("report", "--leases", "--json").out)["leases"]:
            (_, load, spells), used = SHAPES[lease["name"]], lease["usage"]
            true_load = load * sum(spells[::2]) / float(runs[lease["name"]].out)
            ratios = (
                (used["gpu_utilization_ratio"] or 0) / true_load,
                (used["gpu_memory_peak_bytes"] or 0) / 6 / GIB,
            )
            errors.append([(abs(ratio - 1), lease["name"]) for ratio in ratios])
    return [max(column) for column in zip(*errors, strict=True)]


def cpu_seconds():
    """This process's, and its helpers'."""
    ended = resource.getrusage(resource.RUSAGE_CHILDREN)
    resting = (sum(p.cpu_times()[:4]) for p in psutil.Process().children() if is_helper(p))
    return time.process_time() + ended.ru_utime + ended.ru_stime + sum(resting)


def cost():
    """A meter runs in this process, which does nothing else, on the job of an `admit run`."""
    with host_with_redis(8) as (host, _):
        (host.folder / "job.py").write_text(JOB)
        host.start("run", sys.executable, "job.py", 0.9, 3600).says("runs on")
        claim = until(lambda: next((c for c in host.scan().held if c.usage), None))
        settings = host.settings(state_dir=host.folder / "state")
        with Machine(settings) as machine:
            devices = [d for d in machine.probe.identify() if claim.covers(d.uuid)]
        machine.helper.reap()
        counts = [cpu_seconds()]
        meter = Meter(settings, claim.processes.pid, claim, devices)
        for earlier, age in itertools.pairwise((0, *AGES)):
            time.sleep(age - earlier)
            counts.append(cpu_seconds())
        assert meter.finish().gpu_memory_peak_bytes == 6 * GIB
    return dict(zip(AGES, (count - counts[0] for count in counts[1:]), strict=True))


def is_helper(process):
    return "admit.gpu.helper" in " ".join(process.cmdline())


def gap_after(seconds, count):
    """The median gap between trials of this length, on one card."""
    trial = f"echo $EPOCHREALTIME >>times.0; sleep {seconds}; echo $EPOCHREALTIME >>times.0"
    with host_with_redis(1) as (host, _):
        arguments = "sweep", "-q", "--name", "bench", "--count", count, "--", "bash", "-c", trial
        assert host.start(*arguments, env=C_LOCALE).ends(600) == 0
        return statistics.median(gaps(host))


def ending_seconds(hangs):
    """The median time from a job's last moment to its lease's end, if the driver has just hung."""
    times = []
    for _ in range(5):
        with host_with_redis("[[gpu]]") as (host, _):
            wrapper = host.hold("job")
            until(lambda: (usage := host.scan().held[0].usage) and usage.gpu_memory_peak_bytes)
            time.sleep(0.25)  # between two glances, so that the ending wants one
            host.set_machine("[[gpu]]\n" + '[[fault]]\ndelay = "1h"' * hangs)
            host.finish("job")
            assert wrapper.ends() == 0
            (lease,) = json.loads(host.admit("report", "--leases", "--json").out)["leases"]
            times.append(lease["ended_at"] - host.ledger.runs()[0].end)
    return statistics.median(times)


def measure():
    rows = []
    with ThreadPoolExecutor() as pool:
        errors = list(pool.map(worst_errors, (False, True)))
    for with_exporter, ((load, shape), (memory, _)) in enumerate(errors):
        what = f"worst error, with {'an' if with_exporter else 'no'} exporter"
        figure = f"{load:.1%} in utilisation ({shape}), {memory:.1%} in GPU memory"
        rows.append((what, figure, "5%", max(load, memory) <= 0.05))
    spent, (minute, young, *older) = cost(), AGES
    rows.append(("CPU in a job's first minute", f"{spent[minute]:.2f} s", "", True))
    parts = {"its next two minutes": (spent[young] - spent[minute]) / (young - minute)}
    parts["its first 15 minutes"] = spent[older[0]] / older[0]
    parts["a long job"] = (spent[older[1]] - spent[older[0]]) / (older[1] - older[0])
    rows += [(f"CPU for {w}", f"{p:.2%} of a core", "0.2%", p < 0.002) for w, p in parts.items()]
    healthy, hung = ending_seconds(False), ending_seconds(True)
    figure = f"{hung * 1000:.0f} ms, against {healthy * 1000:.0f} ms with a healthy one"
    rows.append(("an ending as the driver hangs", figure, "10 times", hung <= 10 * healthy))
    unmeasured = gap_after(0.5, 15)
    for seconds in 3, 15:
        gap = gap_after(seconds, 6)
        figure = f"{gap * 1000:.0f} ms, against {unmeasured * 1000:.0f} ms after half a second"
        is_met = gap - unmeasured < seconds / 100
        rows.append((f"gap after a trial of {seconds} s", figure, "1% of the trial more", is_met))
    return rows
