"""What submitting costs, what a long queue costs, and the gap between submitted jobs."""

import shlex
import sys

import psutil

from bench import host_with_redis
from bench.handover import C_LOCALE, GAPS, GATE, JOB, median_gap, task_spooler
from bench.startup import medians
from support import until
from support.host import ADMIT, Host
from support.sshd import Network
from support.submitting import runners


def submit_true(*options):
    return [ADMIT, "submit", *options, "--", "true"]


def line_up(host, count, **options):
    """Hold the card, and queue this many jobs behind it. Returns the holder."""
    holder = host.start("run", *GATE).says("ready")
    code = f"import admit\nfor _ in range({count}): admit.submit({JOB}, **{options})"
    sender = host.start_python(code, env=C_LOCALE)
    assert sender.ends(1200) == 0, sender.err
    until(lambda: {waiter["count"] for waiter in host.status("--all")["queue"]} == {count})
    return holder


def cost_of_a_submit():
    """With a runner at work, in a folder with one script. `snapshots.py` has a large project."""
    with host_with_redis(1) as (host, _):
        line_up(host, 1)
        commands = [sys.executable, "-c", "import click"], submit_true("--live"), submit_true()
        imports, live, with_snapshot = medians(commands, host.env, host.folder)
    for what, taken, most in (
        ("admit submit --live", live, 1.8),
        ("admit submit", with_snapshot, 2.5),
    ):
        figure = f"{taken * 1000:.0f} ms, {taken / imports:.2f} times {imports * 1000:.0f} ms"
        yield what, figure, f"{most} times", taken <= most * imports


def cost_of_an_offer():
    """To one other host, through a real sshd. Both hosts have a runner at work."""
    with host_with_redis(1) as (host, redis):
        other = Host(host.folder.with_name("other"), 1, redis)
        try:
            Network(host.folder.with_name("network"), [other], [host])
            line_up(host, 1)
            line_up(other, 1)
            commands = (
                [*shlex.split(host.env["ADMIT_SSH"]), "-n", other.name, "true"],
                submit_true("--live"),
                submit_true("--live", "--on", other.name),
            )
            login, here, there = medians(commands, host.env, host.folder)
        finally:
            other.stop()
    beside = f"{(there - login) / here:.2f} submits of {here * 1000:.0f} ms"
    figure = f"{there * 1000:.0f} ms: a login of {login * 1000:.0f} ms and {beside}"
    return "admit submit --on", figure, "a login and 3 submits", there <= login + 3 * here


def cost_of_a_queue():
    """The NVML helper adds its private memory: the libraries that it shares are in the runner's."""
    with host_with_redis(1) as (host, _):
        holder = psutil.Process(line_up(host, 1000).pid)
        of_the_holder, helpers = {holder, *holder.children(recursive=True)}, host.helpers()
        others = [p for p in host.processes() if p not in of_the_holder and p.name() != "sleep"]
        own = [process for process in others if process not in helpers]
        memory = sum(process.memory_info().rss for process in own) / 1e6
        more = sum(process.memory_full_info().uss for process in helpers) / 1e6
        figure = f"{len(own)} process of {memory:.0f} MB, and {more:.0f} MB for the NVML helper"
        met = own == runners(host) and len(own) == 1 and memory + more <= 60
    return "1,000 queued", figure, "1 process, 60 MB", met


def gap_behind(count):
    with host_with_redis(1) as (host, _):
        line_up(host, count)
        return median_gap(host)


def gap_of_offered_jobs():
    """Three hosts queue each job, and the first is the one whose card comes free."""
    with host_with_redis(1) as (host, redis):
        others = [Host(host.folder.with_name(f"other{n}"), 1, redis) for n in range(2)]
        try:
            Network(host.folder.with_name("network"), [host, *others])
            for other in others:
                other.start("run", *GATE).says("ready")
            line_up(host, GAPS + 1, on="any")
            return median_gap(host)
        finally:
            for other in others:
                other.stop()


def measure():
    yield from cost_of_a_submit()
    yield cost_of_an_offer()
    yield cost_of_a_queue()
    rounds = [(task_spooler(), gap_behind(GAPS + 1)) for _ in range(3)]
    peer, short = map(min, zip(*rounds, strict=True))  # other load only ever adds time
    beside = f"{short * 1000:.1f} ms, {short / peer:.1f} times task-spooler's {peer * 1000:.1f} ms"
    yield "median gap, 30 queued", beside, "10 times", short <= 10 * peer
    for what, gap, most in (
        ("median gap, offered to three hosts", gap_of_offered_jobs(), 3),
        ("median gap, 10,000 queued", gap_behind(10_000), 1.5),
    ):
        figure = f"{gap * 1000:.1f} ms, {gap / short:.2f} times that with 30"
        yield what, figure, f"{most} times", gap <= most * short
