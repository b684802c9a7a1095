"""A host's side of a submission: checking that the job could run here, and queueing it."""

import contextlib
import os
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from admit.admission import eligibility
from admit.admission.environment import project_variable
from admit.admission.nesting import find_place
from admit.admission.request_context import RequestContext
from admit.batch.hosts import launch
from admit.batch.records.conditions import present_conditions
from admit.batch.records.folder import OFFERED, JobFolder
from admit.batch.records.log_names import expanded, makes_its_folder, offers_for, symbols_of
from admit.batch.records.spool import OPEN
from admit.errors import AdmitError, CommandError, ConfigError, Impossible
from admit.gpu.inventory import InventoryFile
from admit.job.command import Command, require_programs
from admit.job.environment import PLACEMENT, Environment, packed, unpacked
from admit.job.escapes import check_command
from admit.machine.machine import Machine
from admit.model.job import MAX_QUEUED, Conditions, JobInput, JobRecord, Offer
from admit.model.policy import Policy
from admit.settings import Settings
from admit.util import clock
from admit.util.files import os_error_as
from admit.util.mounts import folder_mark
from admit.util.portable_text import native, portable
from admit.util.shell import shell_knows
from admit.util.text import quoted

Announce = Callable[[Sequence[JobRecord]], None]
"""Tells the user of the jobs that now stand."""
_FLAGS_WIN = "flags such as -n, --model and --min-mem win over #SBATCH lines"


class Intake:
    """Jobs on their way into this host's spool. Making it checks them, and queues nothing.

    They differ only in their commands, names and dependencies, so one check of the request serves.
    """

    def __init__(
        self,
        machine: Machine,
        jobs: Sequence[JobRecord],
        environment: Environment,
        stdin: str | None,
        conditions: Conditions | None = None,
        policy: Policy | None = None,
    ) -> None:
        """`conditions` and `policy` are for jobs from another host, which has read the policy."""
        self._machine, self._jobs, job = machine, jobs, jobs[0]
        self._environment, self._stdin = environment, stdin
        variables = packed(environment | project_variable(job.project, environment))
        self._input = JobInput(variables, stdin, conditions or present_conditions())
        _check_files(machine.settings, jobs, environment)
        self._folder = JobFolder(machine.settings)
        self._spool = self._folder.own_spool()
        if (queued := self._spool.count_open()) + len(jobs) > MAX_QUEUED:
            raise AdmitError(
                f"you have {queued:,} jobs queued on {machine.settings.host}, "
                f"and {MAX_QUEUED:,} are the most allowed",
                "wait for some, or use `admit sweep`",
            )
        claims = machine.folder  # it raises if that can't be used
        if not machine.has_redis:
            scan = claims.scan()
            eligibility.warn_of_missed_pool(machine, scan.held + scan.waiters)
        asking = replace(job, request=job.sweep.request, needs_gpu=True) if job.sweep else job
        if asking.needs_gpu and not asking.request.fallback:
            try:
                _check_request(machine, asking, RequestContext(environment), policy)
            except Impossible as no:
                if job.sbatch and job.sbatch.directives:
                    raise Impossible(no.cause, f"{no.fix} ({_FLAGS_WIN})") from None
                raise
        host = machine.settings.host
        self.offer = Offer(host, host, portable(self._folder.default_log(job.id)))
        """This host's, which `offers_for` fits to each job."""

    def join_others(self) -> None:
        """For jobs that other hosts may get too: tell their folder from others, and note the offer.

        By that note this host can always say that it has not run a job, even if it never gets it.
        """
        for job in self._jobs:
            self._folder.mark(job.id, OFFERED, durably=job is self._jobs[-1])
        with os_error_as(ConfigError, f"can't read {(folder := self._jobs[0].folder)}"):
            self.offer = replace(self.offer, folder=folder_mark(native(folder)))

    def fit_folder(self) -> None:
        """For jobs from another host: fill their folder if it is empty, and say what holds them."""
        if not (first := self._jobs[0]).snapshot:
            return
        from admit.batch.hosts.filling import fill
        from admit.snapshot.obstacles import why_it_waits
        from admit.snapshot.running import FromSnapshot

        source = FromSnapshot(self._machine.settings, first.snapshot, native(first.folder))
        stdin = None if first.sweep or self._stdin is None else native(self._stdin)
        commands = {first.sweep.first_trial} if first.sweep else _that_may_be_held(self._jobs)
        reaches = [source.reach(list(map(native, c)), self._environment, stdin) for c in commands]

        def obstacles() -> list[str]:
            return sorted({name for reach in reaches for name in source.obstacles(reach)})

        fill(source.version, obstacles())
        if names := obstacles():
            self._machine.say(f"it can't start here yet, since {why_it_waits(names)}")

    def queue(self, offers: Sequence[Offer], announce: Announce | None = None) -> list[JobRecord]:
        """Put the jobs on disk with these offers, `announce` them, and see that they have a runner.

        If it raises before they are announced, it leaves none.
        """
        jobs = self._as_they_arrive(offers)
        try:
            self._spool.write(OPEN, jobs, self._input)
            if announce:
                announce(jobs)
        except BaseException:
            with contextlib.suppress(AdmitError, OSError):
                self._take_back([job for job in jobs if self._spool.is_open(job.id)])
            raise
        for job in jobs:
            self._spool.poke(job.id)
        launch.wake(self._spool, self._machine.say)
        launch.revive(self._folder, self._machine.say, besides=self._spool)
        return jobs

    def _as_they_arrive(self, offers: Sequence[Offer]) -> list[JobRecord]:
        settings, environment, now = self._machine.settings, self._environment, time.time()
        first = self._jobs[0]
        of_all: dict[str, Any] = {
            "queued_at": now,
            "clock": clock.setting(),
            "begin_at": first.begin_at if first.begin_delay is None else now + first.begin_delay,
            "placement": packed({k: environment[k] for k in PLACEMENT if k in environment}),
            "on_start": first.on_start or (settings.on_start and portable(settings.on_start)),
            "on_end": first.on_end or (settings.on_end and portable(settings.on_end)),
        }
        max_used = first.request.max_used or settings.max_used
        turns = self._spool.next_turns(now, len(self._jobs))
        return [
            replace(
                job,
                offers=offers_for(job, offers),
                turn=turn,
                request=replace(job.request, max_used=max_used),
                **of_all,
            )
            for job, turn in zip(self._jobs, turns, strict=True)
        ]

    def _take_back(self, jobs: Sequence[JobRecord]) -> None:
        self._folder.ask_to_cancel([job.id for job in jobs])  # a runner may have come across them
        for job in jobs:
            if len(job.offers) == 1 and not self._folder.latest_attempt(job.id):
                self._spool.delete(OPEN, job.id)
            self._spool.poke(job.id)


def _that_may_be_held(jobs: Sequence[JobRecord]) -> set[tuple[str, ...]]:
    return {job.command for job in jobs if job.may_be_held}


def check_change(machine: Machine, job: JobRecord, job_input: JobInput | None) -> None:
    """Raise if this host would refuse a queued job as `admit update` is about to leave it."""
    environment = unpacked(job_input.variables) if job_input else {}
    if job.live:
        _check_files(machine.settings, [job], environment)
    if job.needs_gpu and not job.request.fallback:
        _check_request(machine, job, RequestContext(environment))


def check_folder(job: JobRecord) -> None:
    folder = native(job.folder)
    if not os.path.isdir(folder) or not os.access(folder, os.X_OK):
        raise ConfigError(
            f"there is no folder {quoted(folder)}", "make it, or submit from one that is there"
        )


def _check_files(settings: Settings, jobs: Sequence[JobRecord], environment: Environment) -> None:
    check_folder(first := jobs[0])
    folder = native(first.folder)
    require_programs({native(path) for job in jobs for path in job.programs})
    programs = {native(job.sweep.program if job.sweep else job.command[0]) for job in jobs}
    for program in programs | (of_lines := _programs_of_lines(jobs)):
        try:
            Command([program], environment, folder)
        except CommandError:
            is_the_shells = program in of_lines and shell_knows(program, environment, folder)
            if not is_the_shells and not _runs_from_its_snapshot(settings, first, program):
                raise
    if first.origin == settings.host or not first.snapshot:  # else its scripts may not be these
        check_commands(jobs)
    for job in jobs:
        for pattern in filter(None, (job.log, job.error_log)):
            _check_log(job, pattern, settings.host)


def _programs_of_lines(jobs: Sequence[JobRecord]) -> set[str]:
    """Those that lines of `--file` begin with, unless a job that they wait for may make them."""
    if not (lines := [native(job.command[-1]) for job in jobs if job.is_line and not job.after]):
        return set()
    from admit.sweep.trials.line_checks import first_program_of

    return set(filter(None, map(first_program_of, lines)))


def check_commands(jobs: Sequence[JobRecord]) -> None:
    """Raise if a job's command would escape its lease, by the scripts that this host has."""
    for job in {job.command: job for job in jobs}.values():
        words = [native(job.sweep.program)] if job.sweep else list(map(native, job.command))
        if job.is_line:
            from admit.batch.records.job_words import words_of

            words = words_of(job)
        check_command(words, native(job.folder), needs_gpu=job.needs_gpu)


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


def _check_request(
    machine: Machine, job: JobRecord, context: RequestContext, heard: Policy | None = None
) -> None:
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
        from admit.admission.policy_checks import check_policy
        from admit.admission.request_claim import new_claim
        from admit.machine.rules import read_policy

        claim = new_claim(machine, request, context, parent, job.submitted_at)
        check_policy(claim, found, read_policy(machine, heard), context)
