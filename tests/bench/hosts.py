"""What a job on offer to 32 hosts costs each of them, beside one on offer to 8.

Every host is real, with an sshd and a runner. They share this machine's cores, so the figures are
Redis's work and the runners' CPU time. The submit with a hung host is the only one by the clock.
"""

import contextlib
import subprocess
import time
from typing import NamedTuple

import psutil

from admit.batch.hosts.logins import LEAST_PATIENCE_SECONDS
from admit.model.job import MAX_HOSTS
from bench import host_with_redis, in_turns
from support import until
from support.host import ADMIT, Host
from support.sshd import Network
from support.submitting import runners

FEW = 8
KINDS, LONG_QUEUE, JOBS_RUN, IDLE_SECONDS = 8, 500, 40, 15


class Work(NamedTuple):
    commands: float
    """Redis's, with those inside scripts."""
    sent: float
    """The bytes of Redis's replies."""
    redis_seconds: float
    runner_seconds: float


class BusyLab:
    """Hosts whose one card is reserved, and one more to submit from."""

    def __init__(self, count, stack):
        self.login, self.redis = stack.enter_context(host_with_redis(1))
        folders = (self.login.folder.with_name(f"other{n}") for n in range(count))
        self.hosts = [Host(folder, 1, self.redis) for folder in folders]
        for host in self.hosts:
            stack.callback(host.stop)
        self.network = Network(self.login.folder.with_name("network"), self.hosts, [self.login])
        self.reservations = [host.admit("reserve", "--for", "2h").id for host in self.hosts]

    def submit(self, *arguments, lines=("true",)):
        """Returns the seconds that it took, and the ids."""
        (self.login.folder / "lines").write_text("\n".join(lines))
        words = ADMIT, "submit", "--on", "any", "--live", *arguments, "--file", "lines"
        options = {"cwd": self.login.folder, "env": self.login.env, "capture_output": True}
        began = time.perf_counter()
        sent = subprocess.run(words, check=True, text=True, **options)
        return time.perf_counter() - began, sent.stdout.split()

    def settle(self):
        """Wait until the runners have taken in all that there is, and have heard of each other."""
        lab = self.login.folder.parent
        until(lambda: not any(lab.glob("other*/state/jobs-*/spools/*/pokes/*")), 600)
        time.sleep(5)

    def work(self, action):
        """What was done during an action, for each host."""
        theirs = [runner for host in self.hosts for runner in runners(host)]
        redis = psutil.Process(self.redis.process.pid)

        def so_far():
            stats = self.redis.client.info("stats")
            counts = stats["total_commands_processed"], stats["total_net_output_bytes"]
            return *counts, _cpu_seconds(redis), sum(map(_cpu_seconds, theirs))

        before = so_far()
        action()
        return Work(*((b - a) / len(self.hosts) for a, b in zip(before, so_far(), strict=True)))

    def memory(self):
        """The bytes of one host's runner."""
        return runners(self.hosts[1])[0].memory_info().rss

    def waiting(self):
        """For each host and second."""
        self.settle()
        return Work(*(v / IDLE_SECONDS for v in self.work(lambda: time.sleep(IDLE_SECONDS))))

    def running(self):
        """For each host and job, from the submit until all other copies have gone."""

        def run_jobs():
            lines = *["sleep 0.2"] * (JOBS_RUN - 1), "sleep 2h"  # the last keeps the lab busy
            _, ids = self.submit("--priority", "high", lines=lines)
            self.hosts[0].admit("release", self.reservations[0])
            self.login.admit("wait", ids[-2])
            self.settle()

        return Work(*(value / JOBS_RUN for value in self.work(run_jobs)))


def _cpu_seconds(process):
    with open(f"/proc/{process.pid}/schedstat") as file:
        return int(file.read().split()[0]) / 1e9


def rows(what, ours, theirs, beside, most=1.5):
    names = "Redis's commands", "its bytes sent", "its CPU", "the runner's CPU"
    forms = "{:.1f}".format, "{:,.0f}".format, *[lambda seconds: f"{seconds * 1000:.2f} ms"] * 2
    for name, form, own, other in zip(names, forms, ours, theirs, strict=True):
        figure = f"{form(own)}, {own / other:.2f} times {form(other)} {beside}"
        yield f"{what}, {name}", figure, f"{most} times", own <= most * other


def queue_kinds(lab):
    for kind in range(KINDS):
        lab.submit("--time-limit", f"{kind + 1}h", lines=["true"] * 10)


def with_a_hung_host(lab):
    """Its sshd takes the connection, and the login never answers."""
    hung = lab.hosts[-1]

    def submit(*lines):
        lab.network.stop(hung)
        lab.network.start(hung, *lines)
        return lab.submit("--begin", "1h")[0]

    ours, usual = in_turns(lambda: submit("ForceCommand cat >/dev/null"), submit, rounds=3)
    figure = f"{ours:.1f} s, {ours / usual:.2f} times {usual:.1f} s with none"
    target = f"2.5 times the greater of that and {LEAST_PATIENCE_SECONDS:.0f} s"
    met = ours <= 2.5 * max(usual, LEAST_PATIENCE_SECONDS)
    return "a submit with one host hung", figure, target, met


def measure():
    with contextlib.ExitStack() as stack:
        queue_kinds(few := BusyLab(FEW, stack))
        waiting_on_few, running_on_few = few.waiting(), few.running()
    with contextlib.ExitStack() as stack:
        queue_kinds(lab := BusyLab(MAX_HOSTS, stack))
        waiting = lab.waiting()
        yield from rows("a host's second of waiting", waiting, waiting_on_few, f"with {FEW}")
        yield from rows("a host's part in a job", lab.running(), running_on_few, f"with {FEW}", 2)
        yield with_a_hung_host(lab)
        memory = lab.memory()
        lab.submit("--time-limit", "1h", lines=["true"] * LONG_QUEUE)
        yield from rows(f"waiting, {LONG_QUEUE} more queued", lab.waiting(), waiting, "without")
        each = (lab.memory() - memory) / LONG_QUEUE / 1000
        yield "a runner's memory for each of those", f"{each:.1f} kB", "15 kB", each <= 15
