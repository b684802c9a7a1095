"""How near `usage` comes to what jobs did, and what measuring it costs."""

import json
import resource
import statistics
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from unittest import mock

import psutil

from admit.admission.meter import Meter
from admit.machine.machine import Machine
from admit.util.units import GIB
from bench import host_with_redis, of_a_core, remark, row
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
    "uneven bursts": (1, 0.9, [2, 1, 1, 3, 4, 2, 0.5, 2.5] * 11),
}
MINUTE, WATCHED, DAY = 60, 180, 24 * 3600
# The plain way to measure with no lasting hold on the driver: a new process for each reading.
PLAIN_READING = """
import os, pynvml
from admit.gpu.simulator.library import SimulatedLibrary
pynvml.nvmlLib = SimulatedLibrary(os.environ["TEST_MACHINE"])
pynvml.nvmlInit()
card = pynvml.nvmlDeviceGetHandleByIndex(0)
pynvml.nvmlDeviceGetUtilizationRates(card)
pynvml.nvmlDeviceGetComputeRunningProcesses(card)
"""
PLAIN_PAUSE = 15
"""The driver's samples reach back so many seconds, so rarer readings would miss some."""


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


def cost(age):
    """The CPU seconds of a meter's first minute, and its share of a core over the next two.

    It runs in this process, which does nothing else, on a job that it takes to be of this age.
    """
    with host_with_redis(8) as (host, _):
        (host.folder / "job.py").write_text(JOB)
        host.start("run", sys.executable, "job.py", 0.9, 3600).says("runs on")
        claim = until(lambda: next((c for c in host.scan().held if c.usage), None))
        settings = host.settings(state_dir=host.folder / "state")
        with Machine(settings) as machine:
            devices = [d for d in machine.probe.identify() if claim.covers(d.uuid)]
        machine.helper.reap()
        before = cpu_seconds()
        with mock.patch("time.monotonic", lambda now=time.monotonic: now() - age):
            meter = Meter(settings, claim.processes.pid, claim, devices)
        time.sleep(MINUTE)
        minute = cpu_seconds() - before
        time.sleep(WATCHED - MINUTE)
        later = cpu_seconds() - before - minute
        assert meter.finish().gpu_memory_peak_bytes == 6 * GIB
    return minute, later / (WATCHED - MINUTE)


def plain_cost():
    """The share of a core that plain readings take."""
    with host_with_redis(8) as (host, _):
        costs = []
        for _ in range(WATCHED // PLAIN_PAUSE):
            before = cpu_seconds()
            subprocess.run([sys.executable, "-c", PLAIN_READING], env=host.env, check=True)
            costs.append(cpu_seconds() - before)
            time.sleep(PLAIN_PAUSE)
    return statistics.median(costs) / PLAIN_PAUSE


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


def endings_and_gaps():
    healthy, hung = ending_seconds(False), ending_seconds(True)
    yield row("an ending as the driver hangs", hung, healthy, "with a healthy one", 10)
    unmeasured = gap_after(0.5, 15)
    for seconds in 3, 15:
        what = f"gap after a trial of {seconds} s"
        yield row(what, gap_after(seconds, 6), unmeasured, "after half a second", 3)


def measure():
    """The long measures are mostly asleep once their jobs have started, so all run at once."""
    with ProcessPoolExecutor(5) as pool:
        errors = pool.map(worst_errors, (False, True))
        costs, plain = pool.map(cost, (0, DAY)), pool.submit(plain_cost)
        time.sleep(35)  # until the short jobs have ended
        yield from endings_and_gaps()
    for with_exporter, ((load, shape), (memory, _)) in enumerate(errors):
        what = f"worst error, with {'an' if with_exporter else 'no'} exporter"
        figure = f"{load:.1%} in utilisation ({shape}), {memory:.1%} in GPU memory"
        yield what, figure, "5%", max(load, memory) <= 0.05
    (minute, young), (_, old) = costs
    yield remark("CPU in a job's first minute", f"{minute:.2f} s")
    beside = plain.result(), f"for a new process every {PLAIN_PAUSE} s"
    yield row("CPU in its next two minutes", young, *beside, 0.5, of_a_core)
    # An old job's meter starts a process for each reading too, as often as a fixed share pays for.
    yield row("CPU for a job that is a day old", old, *beside, 1, of_a_core)
