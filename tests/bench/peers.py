"""admit beside Slurm and task-spooler, each given the same work through its own commands."""

import contextlib
import functools
import shlex
import time

import psutil

from bench import host_with_redis, in_turns, milliseconds, remark, row
from bench.handover import C_LOCALE, GAPS, GATE, JOB, median_in
from bench.slurm import Slurm, Unavailable
from support import until
from support.host import ADMIT
from support.project import Project

JOBS, RUNNING = 1000, 8
SETTLED_SECONDS = 8
"""By this age of a job, admit has begun to measure it, and its spare supervisor has gone."""
LINE = "python train.py --seed {0} --out runs/seed{0}"
# A shell takes the time, so that entering Slurm's namespace is not counted.
TIMED = "set -e; began=$EPOCHREALTIME\n{{\n{}\n}} >/dev/null\necho $began $EPOCHREALTIME"


class Queue:
    """One program's queue for so many GPUs, with a small project to submit from."""

    listing = None
    room = JOBS

    def __init__(self, host, spawn):
        self.host, self._spawn = host, spawn
        files = {"train.py": "print('trained')", ".gitignore": "lines\n*.out\n"}
        self.folder = Project(host.folder / "project", files).folder

    def submitting(self, line):
        """The shell's command that queues this line."""
        raise NotImplementedError

    def submitting_all(self, lines):
        return "\n".join(map(self.submitting, lines))

    def processes(self):
        return self.host.processes()

    def seconds(self, commands):
        (script := self.host.folder / "timed.sh").write_text(TIMED.format(commands))
        shell = self._spawn("bash", script, cwd=self.folder, env=C_LOCALE)
        assert shell.ends(600) == 0, shell.err
        began, ended = map(float, shell.out.split())
        return ended - began

    def hold(self):
        """Queue a job that runs until there is a file `open`, and wait until it does run."""
        self.seconds(self.submitting(shlex.join(GATE)))
        until(lambda: names_of(self.processes()).count("sleep"))


class Admit(Queue):
    listing = f"{ADMIT} jobs"

    def submitting(self, line):
        return f"{ADMIT} submit -- {line}"

    def submitting_all(self, lines):
        (self.folder / "lines").write_text("\n".join(lines))
        return f"{ADMIT} submit --file lines"


class Sbatch(Queue):
    listing = "squeue"

    def __init__(self, host, slurm):
        super().__init__(host, slurm.spawn)
        self.processes = slurm.processes

    def submitting(self, line):
        return f"sbatch --gres=gpu:1 --wrap {shlex.quote(f'exec {line}')}"


class Tsp(Queue):
    listing = "tsp -l"
    room = 990  # a few jobs more, and `tsp` blocks until one has ended

    def submitting(self, line):
        return f"tsp {line}"


@contextlib.contextmanager
def admit(gpus):
    with host_with_redis(gpus) as (host, _):
        yield Admit(host, host.spawn)


@contextlib.contextmanager
def slurm(gpus):
    with host_with_redis(gpus) as (host, _), Slurm(host, gpus) as cluster:
        yield Sbatch(host, cluster)


@contextlib.contextmanager
def task_spooler(gpus):
    with host_with_redis(gpus) as (host, _):
        own = {"TS_SOCKET": host.folder / "socket", "TMPDIR": host.folder, "TS_SLOTS": gpus}
        host.env |= {name: str(value) for name, value in own.items()}
        yield Tsp(host, host.spawn)


@contextlib.contextmanager
def side_by_side(programs):
    """Each program's queue for one GPU, which a job holds."""
    with contextlib.ExitStack() as stack:
        queues = [stack.enter_context(program(1)) for program in programs]
        for queue in queues:
            queue.hold()
        yield queues


def names_of(processes):
    names = []
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            names.append(process.name())
    return names


def settle():
    """Let a queue finish taking jobs in, so that its work slows no other."""
    with contextlib.suppress(AssertionError):  # a busy machine never comes to rest
        until(lambda: psutil.cpu_percent(0.3) < 25, 10)


def each_in_turn(queues, commands, rounds):
    timings = (functools.partial(queue.seconds, commands(queue)) for queue in queues)
    return in_turns(*timings, rounds=rounds)


def one_submit(programs):
    with side_by_side(programs) as queues:
        return each_in_turn(queues, lambda queue: queue.submitting(LINE.format(0)), 30)


def many_and_their_list(programs):
    """The seconds to queue 1,000 jobs, and then to list them."""
    with side_by_side(programs) as queues:
        submits = []
        for queue in queues:
            settle()
            submits.append(queue.seconds(queue.submitting_all(map(LINE.format, range(queue.room)))))
        settle()
        return submits, each_in_turn(queues, lambda queue: queue.listing, 15)


def gap(program):
    with side_by_side([program]) as (queue,):
        queue.seconds(queue.submitting_all([shlex.join(JOB)] * (GAPS + 1)))
        settle()
        (queue.folder / "times").touch()
        (queue.folder / "open").touch()
        return median_in(queue.folder / "times")


def bytes_for_a_job(program):
    """What each further running job adds to the PSS of the program's own processes."""
    with program(RUNNING + 1) as queue:
        totals = []
        for more, running in (1, 1), (RUNNING, RUNNING + 1):
            queue.seconds(queue.submitting_all(["sleep 600"] * more))
            until(lambda n=running: names_of(queue.processes()).count("sleep") == n)
            time.sleep(SETTLED_SECONDS)
            totals.append(own_bytes(queue))
    return (totals[1] - totals[0]) / RUNNING


def own_bytes(queue):
    total = 0
    for process in queue.processes():
        with contextlib.suppress(psutil.NoSuchProcess):
            total += process.memory_full_info().pss * (process.name() != "sleep")
    return total


def megabytes(count):
    return f"{count / 1e6:.2f} MB"


def measure():
    peers = {"Slurm": slurm, "task-spooler": task_spooler}
    try:
        with slurm(1):
            pass
    except Unavailable as why:
        del peers["Slurm"]
        yield remark("Slurm was left out, and its two targets with it", why)
    programs = [admit, *peers.values()]

    def rows(what, figures, most_beside_slurm=None, shown=milliseconds):
        ours, *others = figures
        for peer, theirs in zip(peers, others, strict=True):
            most = most_beside_slurm if peer == "Slurm" else None
            yield row(what, ours, theirs, f"with {peer}", most, shown)

    yield from rows("one submit", one_submit(programs))
    submits, lists = many_and_their_list(programs)
    yield from rows(f"1,000 jobs (task-spooler has room for {Tsp.room})", submits, 1)
    yield from rows("listing them", lists)
    yield from rows("median gap", map(gap, programs), 1)
    yield from rows("PSS for each running job", map(bytes_for_a_job, programs), shown=megabytes)
