"""Turning a command and its options into a job, and queueing that here or on other hosts."""

import os
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, BinaryIO

from admit.admission.nesting import in_contradicts_no_nest, nesting_note
from admit.admission.request_context import RequestContext
from admit.batch.commands.dependencies import dependencies
from admit.batch.commands.pinning import pinned, script_on_input
from admit.batch.hosts.intake import Announce, Intake, check_folder
from admit.batch.records.folder import JobFolder
from admit.batch.records.log_names import as_pattern
from admit.batch.slurm.script import script_of
from admit.errors import AdmitError, BadRequest, ConfigError
from admit.job.command import original_environment
from admit.job.environment import Environment, afresh
from admit.machine.machine import Machine
from admit.model.claim import LEASE, Claim
from admit.model.job import JobRecord
from admit.model.request import Request
from admit.settings import Settings, parse_hosts
from admit.snapshot.variables import without_snapshot
from admit.util.data import Frozen
from admit.util.files import current_folder, present_umask
from admit.util.host_names import is_host
from admit.util.ids import new_id
from admit.util.moments import Begin
from admit.util.parsing import named
from admit.util.portable_text import native, portable
from admit.util.users import current_user

if TYPE_CHECKING:
    from admit.batch.slurm.directed import Directed

HERE, ANY = "here", "any"
MAX_RETRIES = 1000


class SubmitOptions(Frozen):
    """What a submission has beside its request, as typed. Each list may have commas too."""

    needs_gpu: bool = True
    on: Sequence[str] = ()
    after: Sequence[str] = ()
    after_any: Sequence[str] = ()
    begin: Begin | None = None
    retries: int = 0
    log: str | None = None
    reservation: str | None = None
    live: bool = False
    input: BinaryIO | None = None
    """Where a shell or an interpreter that is given no script gets that from."""
    array: str | None = None
    dependency: str | None = None
    """These two are in sbatch's forms."""
    given: Collection[str] = ()
    """The request options that the user has set, which win over a script's `#SBATCH` lines."""


class Submission(Frozen):
    """Jobs that ask for the same, and are queued together: one job, an array, or a file's."""

    jobs: Sequence[JobRecord]
    environment: Environment
    stdin: str | None
    addresses: Sequence[str]
    remark: str | None = None
    """To be said once they are queued."""


def prepare(
    machine: Machine, command: Sequence[str], request: Request, options: SubmitOptions
) -> Submission:
    """Make a command's job or array, with this process's folder, code, environment and umask."""
    JobFolder(machine.settings).require_present()  # before the snapshot makes `state_dir` anew
    job = new_job(machine, command, request, options)
    stdin = script_on_input(job, options.input)
    script, found = script_of(command, stdin and native(stdin)), None
    if script.may_be_for_slurm or options.array is not None:
        from admit.batch.slurm.directed import directed, with_exports

        given = {*options.given, *(key for key in ("on", "begin") if getattr(options, key))}
        given.update(["on"] * (options.reservation is not None))
        found = directed(machine.settings, job, script, given, options.array is not None)
    if found:
        job, stdin, options = found.job, found.stdin, _with_directives(options, found)
    environment, addresses = destination(machine, options, request.no_nest)
    if found:
        environment = with_exports(environment, found.directives)
        check_folder(job)
    (job,) = jobs = pinned(machine.settings, [job], environment, stdin)
    note_nesting(machine, job, environment, options)
    if found or options.dependency is not None:
        from admit.batch.commands.sbatch_jobs import as_slurm_would

        jobs = as_slurm_would(machine, job, options.array, options.dependency)
    return Submission(jobs, environment, stdin, addresses, found.remark if found else None)


def note_nesting(
    machine: Machine, job: JobRecord, environment: Environment, options: SubmitOptions
) -> None:
    """Say so if the job will run in a reservation that was not named."""
    if LEASE in environment and job.needs_gpu and options.reservation is None:
        around = machine.folder.scan().find(environment[LEASE])
        if note := nesting_note(around, RequestContext(environment)):
            machine.say(note)


def _with_directives(options: SubmitOptions, found: "Directed") -> SubmitOptions:
    """The options, with those that only the script has given."""
    own = found.directives
    is_told_to_wait = options.after or options.after_any or options.dependency is not None
    return replace(
        options,
        on=options.on or found.on,
        array=own.get("array") if options.array is None else options.array,
        dependency=options.dependency if is_told_to_wait else own.get("dependency"),
    )


def destination(
    machine: Machine, options: SubmitOptions, no_nest: bool = False
) -> tuple[Environment, tuple[str, ...]]:
    """A job's environment, and its hosts as `send` takes them."""
    if no_nest and options.reservation is not None:
        raise in_contradicts_no_nest()
    environment = without_snapshot(original_environment())
    if options.reservation is not None:
        from admit.manage.reservations import own_reservation

        reservation: Claim | None = own_reservation(machine, options.reservation)
        environment = afresh(environment | {LEASE: ""})
    else:
        named = None if no_nest else environment.get(LEASE)
        reservation = machine.folder.scan().find(named.strip()) if named else None
    if reservation and reservation.is_reservation:
        environment = environment | {LEASE: reservation.id}
        addresses = host_of_reservation(machine, reservation, options.on)
    else:
        environment, addresses = afresh(environment), hosts_meant(machine.settings, options.on)
    if addresses:
        require_redis(machine)
    return environment, addresses


def host_of_reservation(machine: Machine, reservation: Claim, on: Sequence[str]) -> tuple[str, ...]:
    """Where a job in a reservation goes, whatever the setting `on` says. Empty for this host."""
    from admit.batch.records.lookup import JobLookup
    from admit.manage.reservations import is_here

    typed = hosts_meant(machine.settings, on) if on else ()
    if is_here(machine, reservation):
        if typed:
            raise BadRequest("a job in a reservation can't go to another host", "leave out --on")
        return ()
    host = reservation.host
    if len(typed) == 1:  # it may be an alias, and a host refuses a reservation that it lacks
        return typed
    found = (address for address in typed if is_host(address.rpartition("@")[2], host))
    if not (address := next(found, None) or JobLookup(machine).address_of(host, None)):
        cause = f"{reservation.id} is on {host}, which is not among your hosts"
        raise AdmitError(cause, "name that host with --on")
    return (address,)


def require_command(words: Sequence[str]) -> None:
    if not words or any("\0" in word for word in words):
        raise BadRequest("that is no command", "give a program and its arguments, with no null")


def new_job(
    machine: Machine, command: Sequence[str], request: Request, options: SubmitOptions
) -> JobRecord:
    require_command(command)
    if not 0 <= options.retries <= MAX_RETRIES:
        raise BadRequest(f"{options.retries} retries won't do", f"give 0 to {MAX_RETRIES:,}")
    folder, settings, log = current_folder(), machine.settings, options.log
    here = as_pattern(folder)
    after, was_after = dependencies(machine, options.after, options.after_any)
    return JobRecord(
        new_id(),
        current_user(),
        time.time(),
        tuple(map(portable, command)),
        portable(folder),
        present_umask(),
        request,
        settings.host,
        options.needs_gpu,
        after=after,
        was_after=was_after,
        live=options.live,
        begin_at=options.begin.at if options.begin else None,
        begin_delay=options.begin.delay if options.begin else None,
        retries=options.retries,
        log=None if log is None else portable(os.path.join(here, os.path.expanduser(log))),
        on_start=settings.on_start and portable(settings.on_start),
        on_end=settings.on_end and portable(settings.on_end),
    )


def send(
    machine: Machine,
    job: JobRecord,
    environment: Environment,
    stdin: str | None,
    addresses: Sequence[str],
    announce: Callable[[], None] | None = None,
) -> JobRecord:
    """Queue a job on these hosts or, with none, here. Returns it with its offers.

    `announce` is called as soon as the job is queued. If this raises before then, there is no job.
    """
    queue = sender(machine, Submission([job], environment, stdin, addresses))
    return queue(announce and (lambda _: announce()))[0]


def sender(
    machine: Machine, submission: Submission
) -> Callable[[Announce | None], list[JobRecord]]:
    """`send` in two steps. This one does what leaves no job behind, however it is ended.

    The second queues all the jobs before it announces any, or else queues none.
    """
    jobs, environment, stdin = submission.jobs, submission.environment, submission.stdin
    addresses, remark = submission.addresses, submission.remark
    if addresses:
        require_redis(machine)
        from admit.batch.hosts.offers import offer
    else:
        intake = Intake(machine, jobs, environment, stdin)
    machine.end_helper()  # the second step may be taken in a fork

    def queue(announce: Announce | None) -> list[JobRecord]:
        if addresses:
            queued = offer(machine, jobs, environment, stdin, addresses, announce)
        else:
            queued = intake.queue([intake.offer], announce)
        if remark:
            machine.say(remark)
        return queued

    return queue


def hosts_meant(settings: Settings, typed: Sequence[str]) -> tuple[str, ...]:
    """The hosts that `--on` means, or with none typed the setting `on`. Empty for only this one."""
    names = named("--on", parse_hosts, ",".join(typed)) if typed else settings.on
    if typed and not names:
        raise BadRequest("--on: the list is empty", "write node1,node2, any or here")
    if ANY in map(str.lower, names) and not settings.hosts:
        raise ConfigError(
            "--on any: no hosts are set", 'put hosts = "node1,node2" in your config file'
        )
    words = {ANY: settings.hosts, HERE: (settings.host,)}
    hosts = tuple(dict.fromkeys(host for name in names for host in words.get(name.lower(), [name])))
    return () if [host.casefold() for host in hosts] == [settings.host.casefold()] else hosts


def require_redis(machine: Machine) -> None:
    if not machine.has_redis:
        fix = machine.way_to_join() or "run `admit server`, and give each host its redis_url"
        raise ConfigError("--on needs Redis", fix)
