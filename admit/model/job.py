"""What is stored about a submitted job. The field names are JSON keys.

A `JobRecord` stays in its user's own files. Only a `Summary` is shared.
"""

import functools
from dataclasses import replace

from admit.model.code import ALL_CONFIG, Code, Snapshot
from admit.model.request import Request
from admit.model.usage import Usage
from admit.util.data import Frozen
from admit.util.records import observed

FORMAT = 1
STATES = "queued", "running", "done", "failed", "cancelled", "skipped", "lost"
QUEUED, RUNNING, DONE, FAILED, CANCELLED, SKIPPED, LOST = STATES
JOB_VARIABLE = "ADMIT_JOB"

MAX_QUEUED = 100_000
"""For one user on one host."""
MAX_AT_ONCE = 10_000
"""The jobs of one submission."""
MAX_HOSTS = 32
"""The most that get one job."""
MOST_HOSTS_QUOTED = 4
"""Of the hosts that say why a job waits, the user hears from only so many."""
KEEP_ENVIRONMENT_SECONDS, KEEP_RECORD_SECONDS = 7 * 86400, 90 * 86400
SWEEP_CANCELLED = 130
"""The exit status by which a sweep's part tells its supervisor that the sweep was cancelled."""


class Offer(Frozen):
    """One of the hosts that have queued a job."""

    host: str
    """Its name in the pool."""
    address: str
    """Its name for `ssh`."""
    log: str
    """Where the job's log is, if it runs there."""
    folder: str = ""
    """The job's folder there, as `mounts.folder_mark` gives it. With none, the job never moves."""
    error_log: str | None = None
    """Where its stderr is, if that is not in `log`."""


@functools.lru_cache(maxsize=1024)
def _offer_without_logs(host: str, address: str, folder: str) -> Offer:
    return Offer(host, address, "", folder)


class Dependency(Frozen):
    """A job that must end before another may begin."""

    id: str
    hosts: tuple[str, ...]
    """Whom to ask, if Redis forgets it."""
    must_succeed: bool = True


class SweepPart(Frozen):
    """What makes a job one host's part in a sweep. The trials are in its input."""

    request: Request
    """Each trial's, with the sweep's name."""
    program: str
    """The first word of the first trial."""
    first_trial: tuple[str, ...] = ()
    """Its words, by which a host tells whether a changed file would hold the sweep back."""


class Sbatch(Frozen):
    """What makes a job one that was written for Slurm."""

    submitted_in: str
    """The folder of its submitter, which `--chdir` does not change."""
    script: str | None = None
    """Its path from the job's folder. None if it was piped in, or the command names none."""
    directives: tuple[str, ...] = ()
    """Those of its `#SBATCH` lines, as `NAME=VALUE` with the long name."""


class Element(Frozen):
    """A job's place in an array."""

    array: str
    """The number that the array's elements share."""
    index: int
    count: int
    least: int
    greatest: int
    step: int = 1
    cap: int | None = None
    """The most elements that may run at once."""


class JobRecord(Frozen):
    """What was submitted, but for the environment. See `util.portable_text` for text."""

    id: str
    user: str
    submitted_at: float
    command: tuple[str, ...]
    folder: str
    umask: int
    request: Request
    origin: str
    """The host on which it was submitted."""
    needs_gpu: bool = True
    offers: tuple[Offer, ...] = ()
    after: tuple[Dependency, ...] = ()
    begin_at: float | None = None
    retries: int = 0
    log: str | None = None
    """The pattern given by `--log`: see `records.log_names`. Each offer has the file itself."""
    placement: tuple[str, ...] = ()
    """As `NAME=VALUE`, the variables that limit its devices: see `job.environment`."""
    on_start: str | None = None
    on_end: str | None = None
    sweep: SweepPart | None = None
    """With this, the host's own admit runs the sweep, and `command` is only for show."""
    queued_at: float | None = None
    """When this host got it. Its clock may differ from the submitter's."""
    clock: str | None = None
    """The `clock.setting` of `queued_at`, and of a `begin_at` that follows from a delay."""
    begin_delay: float | None = None
    turn: float | None = None
    """Orders a spool's jobs. It is `queued_at`, unless the clock has been set back."""
    snapshot: Snapshot | None = None
    live: bool = False
    """Whether it was asked to have no snapshot. A job from before snapshots has neither."""
    may_be_held: bool = False
    """Whether a change to some file would keep it from starting: see `snapshot.obstacles`."""
    programs: tuple[str, ...] = ()
    """Where its submitter's shell found its program, and each Python that its scripts run."""
    was_after: tuple[str, ...] = ()
    """The jobs named by `--after` that had succeeded already. A retry keeps their order too."""
    retry_of: str | None = None
    error_log: str | None = None
    """A pattern like `log`, for a job whose stderr goes apart."""
    sbatch: Sbatch | None = None
    element: Element | None = None
    is_line: bool = False
    """Whether its last word is a line of `--file`, whose `{gpu}` and `{port}` are to be filled."""

    @property
    def name(self) -> str:
        return self.request.name

    @property
    def project(self) -> str:
        return (self.sweep or self).request.project

    @property
    def hosts(self) -> tuple[str, ...]:
        return tuple(offer.host for offer in self.offers)

    @property
    def arrived_at(self) -> float:
        return self.queued_at or self.submitted_at

    @property
    def place(self) -> float:
        """Of two like jobs, the one with the lesser starts first."""
        return self.turn or self.submitted_at

    def offer_to(self, host: str | None) -> Offer | None:
        return next((offer for offer in self.offers if offer.host == host), None)

    def logs_on(self, host: str | None) -> tuple[str | None, str | None]:
        """The files that were named for its output and for its stderr, if it runs on this host.

        None stands for the default log, and for a stderr that goes with the output.
        """
        offer = self.offer_to(host)
        return (self.log and offer.log, offer.error_log) if offer else (self.log, self.error_log)

    def without_others_logs(self, host: str) -> "JobRecord":
        """For this host's runner to keep in memory, and never to store.

        With many hosts, their offers are most of a record. With no logs, all jobs can share them.
        """
        if len(self.offers) < 2:
            return self
        offers = (
            offer
            if offer.host == host
            else _offer_without_logs(offer.host, offer.address, offer.folder)
            for offer in self.offers
        )
        return replace(self, offers=tuple(offers))

    def summary(self, attempt: "Attempt | None") -> "Summary":
        about = self.id, self.user, self.name, self.submitted_at, self.hosts
        return Summary(
            *about, attempt, self.snapshot.code if self.snapshot else None, self.retry_of
        )


class Limit(Frozen):
    """A resource limit. None is unlimited."""

    name: str
    soft: int | None = None
    hard: int | None = None


class Conditions(Frozen):
    """What a process hands down to its children, beside its environment."""

    limits: tuple[Limit, ...]
    niceness_plus_20: int
    groups: tuple[int, ...]
    """The first is the one that owns new files."""


class JobInput(Frozen):
    """The part of a submission that is deleted first, since it is the likeliest to be secret."""

    variables: tuple[str, ...]
    """As `NAME=VALUE`."""
    stdin: str | None = None
    """The script of a shell or an interpreter that was given none, or a sweep's `SweepSpec`."""
    conditions: Conditions | None = None


class Failure(Frozen):
    """Where one of a job's attempts has failed."""

    host: str
    devices: tuple[str, ...] = ()
    at_once: bool = False


class Attempt(Frozen):
    """One try at a job. A job's state is that of its latest attempt, or `queued` with none.

    A job that ends in the queue gets a last attempt that never started. One that has ended in the
    state `queued` is to be followed by another. So is a **false start**, which was ended or given
    up before its command began.
    """

    number: int
    """From 1."""
    state: str
    host: str
    claim: str | None = None
    """The id of its lease."""
    supervisor: str | None = None
    """The process that will write its ending, as `processes.identity` gives it."""
    started_at: float | None = None
    ended_at: float | None = None
    ending: str | None = None
    exit_status: int | None = None
    signal: int | None = None
    reason: str | None = None
    preemptions: int = 0
    """How many of the attempts before it were preempted. Those use up no retries."""
    changed: tuple[str, ...] = ()
    """As in `Code`, for this attempt and those before it."""
    written: tuple[str, ...] | None = None
    """The code that it, or work before it, may have written. None if nobody has watched."""
    is_starting: bool = False
    """Whether it is `running`, and its supervisor has yet to start the command; see `life.py`."""
    false_starts: int = 0
    """How many of the attempts before it were false starts."""
    hosts: tuple[str, ...] = ()
    """Those that keep the job, so that any may make its next attempt. Empty if only `host` may."""
    declined_by: tuple[str, ...] = ()
    """Those of `hosts` that could not start it."""
    failures: tuple[Failure, ...] = ()
    """The last few, up to and with this attempt."""
    pid_namespace: int | None = None
    """Its supervisor's."""
    clock: str | None = None
    """The `clock.setting` of `ended_at`."""
    usage: Usage | None = None

    @property
    def has_started(self) -> bool:
        return self.started_at is not None and not self.is_starting

    @property
    def starts(self) -> int:
        """How many times the job has started."""
        return self.number - self.false_starts - (not self.has_started)

    @property
    def is_open(self) -> bool:
        """Whether it has ended, and the next attempt is for whichever host takes the job."""
        return self.state == QUEUED and len(self.hosts) > 1

    @property
    def passes_on(self) -> tuple[str, ...]:
        """The files that the work which follows it is to read as they are."""
        is_unwatched = self.started_at and (self.written is None or self.ending == "died")
        return (*(self.written or ()), *[ALL_CONFIG] * bool(is_unwatched))

    @property
    def tries(self) -> int:
        """Its number among the attempts that count against `--retries`."""
        return self.number - self.false_starts - self.preemptions

    @property
    def is_last(self) -> bool:
        """Whether the job is over."""
        return self.state not in (QUEUED, RUNNING)

    @property
    def shell_status(self) -> int | None:
        """The exit status as a shell gives it, with 128 added to a signal's number."""
        return 128 + self.signal if self.signal else self.exit_status


def progress_of(attempt: Attempt | None) -> int:
    """A number that grows as a job goes on, so that of two reports the later can be told."""
    if attempt is None:
        return 0
    if attempt.state == RUNNING:
        return 3 * attempt.number - 2 + attempt.has_started
    was_closed_in_the_queue = not attempt.started_at and not attempt.ending
    return 3 * attempt.number - 2 * was_closed_in_the_queue


class Summary(Frozen):
    """What a job's hosts tell the pool. It has no command, folder or environment."""

    id: str
    user: str
    name: str
    submitted_at: float
    hosts: tuple[str, ...]
    attempt: Attempt | None = None
    code: Code | None = None
    retry_of: str | None = None

    @property
    def keepers(self) -> tuple[str, ...]:
        """The hosts that have the job, or may get it."""
        return (self.attempt.hosts or (self.attempt.host,)) if self.attempt else self.hosts


class Listing(Frozen):
    """A job as Redis has it."""

    summary: Summary
    is_sure: bool
    """False if Redis may have lost the news that it started, until its hosts have answered."""
    unheard: tuple[str, ...] = ()
    """The hosts that must still report before `is_sure` becomes true."""
    taken_by: str | None = None
    cancelled_by: str | None = None
    is_written_off: bool = False
    """Whether it counts as cancelled already: no host had taken it, or the cancel was forced."""
    take: str = ""
    """Tells the latest take from any other, so that only it can be given back."""


class Bid(Frozen):
    """A host's offer to keep devices for one kind of job; see `planner.hosts`."""

    kind: str
    """A digest of the request."""
    obstacles: int


class Bids(Frozen):
    """One runner's. It makes none for a job that a drain, a fault or outside use holds back."""

    host: str
    bids: tuple[Bid, ...] = ()


class EndingNotice(Frozen):
    """An attempt's ending, which its supervisor can't write in `state_dir`. `id` is the job's."""

    id: str
    attempt: Attempt
    user: str = ""
    silent_seconds: float = observed(0.0)


def part_name(sweep: str) -> str:
    """The name of each job that is a part in this sweep."""
    return f"sweep/{sweep}"
