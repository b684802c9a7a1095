"""A host's side of a submission: checking that the job could run here, and queueing it."""

import contextlib
import os
import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from admit.admission import eligibility
from admit.admission.environment import project_variable
from admit.admission.nesting import find_place
from admit.admission.request_context import RequestContext, new_claim
from admit.batch.hosts import launch
from admit.batch.records.conditions import present_conditions
from admit.batch.records.folder import OFFERED, JobFolder
from admit.batch.records.log_names import expanded, makes_its_folder, symbols_of
from admit.batch.records.spool import OPEN
from admit.errors import AdmitError, CommandError, ConfigError, Impossible
from admit.gpu.inventory import InventoryFile
from admit.job.command import Command, require_programs
from admit.job.environment import PLACEMENT, Environment, packed, unpacked
from admit.job.escapes import check_command
from admit.machine.machine import Machine
from admit.machine.rules import read_policy
from admit.model.job import MAX_QUEUED, Conditions, JobInput, JobRecord, Offer
from admit.settings import Settings
from admit.util import clock
from admit.util.files import os_error_as
from admit.util.mounts import folder_mark
from admit.util.portable_text import native, portable
from admit.util.text import quoted

Announce = Callable[[Sequence[JobRecord]], None]
"""Tells the user of the jobs that now stand."""
_FLAGS_WIN = "flags such as -n, --model and --min-mem win over #SBATCH lines"


class Intake:
    """A job on its way into this host's spool. Making it checks the job, and queues nothing.

    The check stands for `count` jobs that ask for the same, such as the elements of an array.
    """

    def __init__(
        self,
        machine: Machine,
        job: JobRecord,
        environment: Environment,
        stdin: str | None,
        conditions: Conditions | None = None,
        count: int = 1,
    ) -> None:
        self._machine, self._job = machine, job
        self._environment, self._stdin = environment, stdin
        self._conditions = conditions or present_conditions()
        _check_files(machine.settings, job, environment)
        self._folder = JobFolder(machine.settings)
        self._spool = self._folder.own_spool()
        if (queued := self._spool.count_open()) + count > MAX_QUEUED:
            raise AdmitError(
                f"you have {queued:,} jobs queued on {machine.settings.host}, "
                f"and {MAX_QUEUED:,} are the most allowed",
                "wait for some, or use `admit sweep`",
            )
        scan = machine.folder.scan()
        eligibility.warn_of_missed_pool(machine, scan.held + scan.waiters)
        asking = replace(job, request=job.sweep.request, needs_gpu=True) if job.sweep else job
        if asking.needs_gpu and not asking.request.fallback:
            try:
                _check_request(machine, asking, RequestContext(environment))
            except Impossible as no:
                if job.sbatch and job.sbatch.directives:
                    raise Impossible(no.cause, f"{no.fix} ({_FLAGS_WIN})") from None
                raise
        self.offer = self.offer_of(job)

    def offer_of(self, job: JobRecord) -> Offer:
        """This host's, for any of the jobs that the check stands for."""
        host = self._machine.settings.host
        symbols = symbols_of(job, host)
        log = expanded(job.log, symbols) if job.log else portable(self._folder.default_log(job.id))
        return Offer(host, host, log, error_log=job.error_log and expanded(job.error_log, symbols))

    def join_others(self) -> None:
        """For a job that other hosts may get too: tell its folder from theirs, and note the offer.

        By that note this host can always say that it has not run the job, even if it never gets it.
        """
        self._folder.mark(self._job.id, OFFERED, durably=True)
        with os_error_as(ConfigError, f"can't read {self._job.folder}"):
            self.offer = replace(self.offer, folder=folder_mark(native(self._job.folder)))

    def fit_folder(self) -> None:
        """For a job from another host: fill its folder if that is empty, and say what holds it."""
        job, folder = self._job, native(self._job.folder)
        if not job.snapshot:
            return
        from admit.batch.hosts.filling import fill
        from admit.snapshot.obstacles import why_it_waits
        from admit.snapshot.running import FromSnapshot

        source = FromSnapshot(self._machine.settings, job.snapshot, folder)
        words = list(map(native, job.sweep.first_trial if job.sweep else job.command))
        stdin = None if job.sweep or self._stdin is None else native(self._stdin)
        reach = source.reach(words, self._environment, stdin)
        fill(source.version, source.obstacles(reach))
        if names := source.obstacles(reach):
            self._machine.say(f"it can't start here yet, since {why_it_waits(names)}")

    def queue(self, offers: tuple[Offer, ...], announce: Callable[[], None] = lambda: None) -> None:
        self.queue_all([replace(self._job, offers=offers)], announce)

    def queue_all(self, jobs: Sequence[JobRecord], announce: Callable[[], None]) -> None:
        """Put jobs on disk with their offers, `announce` them, and see that they have a runner.

        If it raises before they are announced, it leaves none.
        """
        environment = self._environment | project_variable(self._job.project, self._environment)
        job_input = JobInput(packed(environment), self._stdin, self._conditions)
        try:
            for job in jobs:
                self._spool.write(OPEN, self._as_it_arrives(job), job_input)
            announce()
        except BaseException:
            with contextlib.suppress(AdmitError, OSError):
                self._take_back([job for job in jobs if self._spool.is_open(job.id)])
            raise
        for job in jobs:
            self._spool.poke(job.id)
        launch.wake(self._spool, self._machine.say)
        launch.revive(self._folder, self._machine.say, besides=self._spool)

    def _as_it_arrives(self, job: JobRecord) -> JobRecord:
        settings, environment, now = self._machine.settings, self._environment, time.time()
        return replace(
            job,
            queued_at=now,
            clock=clock.setting(),
            turn=self._spool.next_turn(now),
            begin_at=job.begin_at if job.begin_delay is None else now + job.begin_delay,
            request=replace(job.request, max_used=job.request.max_used or settings.max_used),
            placement=packed({k: environment[k] for k in PLACEMENT if k in environment}),
            on_start=job.on_start or (settings.on_start and portable(settings.on_start)),
            on_end=job.on_end or (settings.on_end and portable(settings.on_end)),
        )

    def _take_back(self, jobs: Sequence[JobRecord]) -> None:
        self._folder.ask_to_cancel([job.id for job in jobs])  # a runner may have come across them
        for job in jobs:
            if len(job.offers) == 1 and not self._folder.latest_attempt(job.id):
                self._spool.delete(OPEN, job.id)
            self._spool.poke(job.id)


def check_change(machine: Machine, job: JobRecord, job_input: JobInput | None) -> None:
    """Raise if this host would refuse a queued job as `admit update` is about to leave it."""
    environment = unpacked(job_input.variables) if job_input else {}
    if job.live:
        _check_files(machine.settings, job, environment)
    if job.needs_gpu and not job.request.fallback:
        _check_request(machine, job, RequestContext(environment))


def check_folder(job: JobRecord) -> None:
    folder = native(job.folder)
    if not os.path.isdir(folder) or not os.access(folder, os.X_OK):
        raise ConfigError(
            f"there is no folder {quoted(folder)}", "make it, or submit from one that is there"
        )


def _check_files(settings: Settings, job: JobRecord, environment: Environment) -> None:
    check_folder(job)
    folder = native(job.folder)
    words = list(map(native, [job.sweep.program] if job.sweep else job.command))
    require_programs(map(native, job.programs))
    try:
        Command(words, environment, folder)
    except CommandError:
        if not _runs_from_its_snapshot(settings, job, words[0]):
            raise
    if job.origin == settings.host or not job.snapshot:  # else its scripts may not be these
        check_command(words, folder, needs_gpu=job.needs_gpu)
    for pattern in filter(None, (job.log, job.error_log)):
        _check_log(job, pattern, settings.host)


def _check_log(job: JobRecord, pattern: str, host: str) -> None:
    log = native(expanded(pattern, symbols_of(job, host)))
    folder = os.path.dirname(log)
    while not os.path.lexists(folder) and makes_its_folder(job, pattern):
        folder = os.path.dirname(folder)
    writable = log if os.path.exists(log) else os.path.join(folder, ".")
    if os.path.isdir(log) or not os.access(writable, os.W_OK):
        option = "--log" if pattern == job.log else "#SBATCH --error"
        raise ConfigError(
            f"can't write {quoted(log)}", f"give {option} a file in a folder of yours"
        )


def _runs_from_its_snapshot(settings: Settings, job: JobRecord, program: str) -> bool:
    """Whether a program that can't be run as it is here is a script that the snapshot has."""
    if not job.snapshot or "/" not in program:
        return False
    from admit.snapshot.store import CodeStore
    from admit.snapshot.version import Version

    return Version(CodeStore(settings), job.snapshot, native(job.folder)).can_run(program)


def _check_request(machine: Machine, job: JobRecord, context: RequestContext) -> None:
    """Raise Impossible if no wait could meet the request.

    The driver and Redis are slow to load, so they are asked only where they might refuse it.
    """
    request, host = job.request, machine.settings.host
    parent, context = find_place(machine, request, context)
    found = None
    with contextlib.suppress(Impossible):
        if cached := InventoryFile(machine.settings).load().devices:
            found = eligibility.candidates(request, context, parent, cached, host)
    found = found or eligibility.candidates(request, context, parent, machine.probe.read(), host)
    is_unusual = request.priority == "high" or request.fewest != 1 or request.time_limit
    if is_unusual or job.origin != host or machine.rules.latest().policy.hosts:
        claim = new_claim(machine, request, context, parent, job.submitted_at)
        eligibility.check_policy(claim, found, read_policy(machine), context)
