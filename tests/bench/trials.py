"""The gap between a sweep's trials, beside GNU parallel's, and how soon a sweep returns."""

import contextlib
import statistics
import time

from bench import host_with_redis, row
from support import until
from support.host import Host
from support.proxy import Proxy

GPUS, TRIALS, ROUNDS = 8, 80, 3
FAR = 0.05
C_LOCALE = {"LC_ALL": "C"}
# Each notes its start and its end, by its card. Their lengths differ, as real trials' do.
TRIAL = (
    "f=times.$CUDA_VISIBLE_DEVICES; echo $EPOCHREALTIME >>$f; "
    "sleep 0.$((RANDOM % 400 + 300)); echo $EPOCHREALTIME >>$f"
)


def gaps(host):
    found = []
    for path in host.folder.glob("times.*"):
        moments = list(map(float, path.read_text().split()))
        found += (b - a for a, b in zip(moments[1::2], moments[2::2], strict=False))
        path.unlink()
    return found


def sweep(host, count, *options):
    arguments = "--name", "bench", "--count", count, "--restart", *options
    return host.start("sweep", "-q", *arguments, "--", "bash", "-c", TRIAL, env=C_LOCALE)


def beside_parallel():
    """The two take turns, so that a change in the machine's pace falls on both."""
    ours, theirs = [], []
    with host_with_redis(GPUS) as (host, _):
        (host.folder / "lines").write_text("x\n" * TRIALS)
        line = f"CUDA_VISIBLE_DEVICES={{%}}; {TRIAL}"
        env = C_LOCALE | {"PARALLEL_SHELL": "/bin/bash", "HOME": host.folder}
        for _ in range(ROUNDS):
            peer = host.spawn("parallel", "-j", GPUS, "-a", "lines", line, env=env)
            assert peer.wait() == 0, peer.err
            theirs += gaps(host)
            assert sweep(host, TRIALS).wait() == 0
            ours += gaps(host)
    return statistics.median(ours), statistics.median(theirs)


def round_trips(*options):
    """How many times the delay to Redis is added to the median gap on one card."""
    medians = []
    with host_with_redis(1) as (host, redis), contextlib.closing(Proxy(redis)) as network:
        host.env["ADMIT_REDIS_URL"] = network.url
        for network.reply_delay in (0, FAR):
            assert sweep(host, 16, *options).wait() == 0
            medians.append(statistics.median(gaps(host)))
    return (medians[1] - medians[0]) / FAR


def last_to_return(machines):
    """From the end of the last trial to that of the last command, with a trial for each machine."""
    with host_with_redis(1) as (first, redis), contextlib.ExitStack() as stack:
        folders = (first.folder.with_name(f"other{n}") for n in range(1, machines))
        hosts = [first, *(Host(folder, 1, redis) for folder in folders)]
        for host in hosts[1:]:
            stack.callback(host.stop)
        script = f"touch up; cd {first.folder}; until [ -e go ]; do sleep 0.1; done; "
        script += "sleep {trial}.$((RANDOM % 10)); echo $EPOCHREALTIME >>ends"
        arguments = "sweep", "-q", "--name", "bench", "--count", machines, "--", "bash", "-c"
        runners = [host.start(*arguments, script, env=C_LOCALE) for host in hosts]
        until(lambda: all((host.folder / "up").exists() for host in hosts))
        (first.folder / "go").touch()
        assert [runner.wait() for runner in runners] == [0] * machines
        return time.time() - max(map(float, (first.folder / "ends").read_text().split()))


def measure():
    yield row("median gap on 8 GPUs, with Redis", *beside_parallel(), "with GNU parallel")
    for options in ((), ("--parallel", "1")):
        trips = round_trips(*options)
        what = " ".join(["round trips in a gap, with Redis 50 ms away", *options])
        yield what, f"{trips:.1f}", "2", round(trips) <= 2
    rounds = [(last_to_return(3), last_to_return(1)) for _ in range(5)]
    what = "from the last trial's end to the last of 3 machines' return, worst of 5"
    yield row(what, *map(max, zip(*rounds, strict=True)), "with one machine", 3)
