"""Submitting a sweep: finding the hosts that could run it, settling it, and queueing their parts.

The hosts are asked first, so that `--restart` forgets nothing if all of them decline.
"""

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from admit.batch.commands import submission
from admit.batch.hosts import offers, ssh
from admit.batch.hosts.intake import Intake
from admit.batch.records.lookup import FoundJob, JobLookup
from admit.batch.sweeps.held import Precondition, cancel_held_parts, cancel_whole_sweep, passed_on
from admit.batch.sweeps.spec import SweepSpec
from admit.errors import AdmitError
from admit.job.environment import Environment
from admit.job.signals import Interrupted, Interrupts
from admit.machine.machine import Machine
from admit.model.job import JobRecord, Offer, SweepPart, part_name
from admit.model.request import Request
from admit.model.sweep import PENDING, RUNNING, Counts
from admit.sweep.continuity import Continuity
from admit.sweep.definition import Definition
from admit.sweep.joining import settle
from admit.sweep.options import SweepOptions
from admit.sweep.saved import Run
from admit.sweep.status import SweepStatus, read_sweep
from admit.util import records
from admit.util.ids import new_id
from admit.util.portable_text import portable
from admit.util.text import quoted
from admit.util.users import current_user

_MOST_RESUMPTIONS = 100
"""So that a part which is killed whenever it starts does not start for ever."""
_JUST_HEARD_SECONDS = 2.5
_LAST_REPORT_SECONDS = 15.0


class Sent(NamedTuple):
    counts: Counts
    parts: list[JobRecord]
    """One for each host that did not run the sweep already. None if no trial is left."""
    hosts: dict[str, str]
    """By name in the pool, the address of each host that runs it."""
    when: str = ""
    """What its parts wait for, if anything."""

    @property
    def where(self) -> str:
        return f"it runs on {', '.join(self.hosts)}" + f", {self.when}" * bool(self.when)


def send_sweep(
    machine: Machine,
    request: Request,
    spec: SweepSpec,
    definition: Definition,
    options: SweepOptions,
    on: Sequence[str],
    run: Run,
    continuity: Continuity,
    precondition: Precondition,
) -> Sent:
    """Have these hosts run a sweep. It raises only if none will.

    Their new parts take the place of any that are still held.
    """
    lookup, name = JobLookup(machine), request.name
    if precondition.holds and (options.extend or options.retry_failed):
        _require_at_rest(lookup, name)
    environment, addresses = submission.destination(
        machine, submission.SubmitOptions(on=on), request.no_nest
    )
    if machine.has_redis:
        machine.connection.now()  # nothing can be settled in an outage, so no host is asked
    continuity.terms(definition)  # the hosts are sent the code as they are asked
    job = precondition.on(_part(machine, request, spec, definition))
    job = replace(job, snapshot=continuity.snapshot, programs=continuity.programs)
    willing, refusals = _sound_out(machine, job, environment, addresses)
    was_known = read_sweep(machine, current_user(), name)
    at_work = _hosts_at_work(was_known, definition)
    definition, ticket, counts = settle(machine, request.name, definition, options, run, continuity)
    job = replace(job, snapshot=continuity.snapshot)
    if job.snapshot and continuity.has_older_code:  # from before that work, perhaps
        names = {*job.snapshot.passed_on, *(passed_on(lookup, job.was_after) or ())}
        job = replace(job, snapshot=replace(job.snapshot, passed_on=tuple(sorted(names))))
    if not counts[PENDING] and not counts[RUNNING]:
        return Sent(counts, [], willing)
    spec = replace(spec, order=tuple(definition.order), earlier=definition.earlier)
    stdin = records.to_text(replace(spec, ticket=ticket, flags=run.flags))

    def send(host: str) -> JobRecord:
        to = [willing[host]] if addresses else []
        return submission.send(machine, replace(job, id=new_id()), environment, stdin, to)

    idle = [host for host in willing if host not in at_work]
    interrupts = Interrupts()
    try:
        sent = dict(zip(idle, ssh.on_each(send, idle), strict=True))
    except Interrupted:
        with contextlib.suppress(AdmitError):
            machine.say(cancel_whole_sweep(lookup, name, force=False))
        raise
    interrupts.restore()
    failures = {host: error for host, error in sent.items() if isinstance(error, AdmitError)}
    refusals += failures.values()
    if len(failures) == len(willing):
        raise offers.all_refused(refusals, "sweep")
    for refusal in refusals:
        machine.say(f"not started on {refusal}")
    if already := sorted(at_work & willing.keys()):
        machine.say(f"it runs on {', '.join(already)} already, with the options that it has there")
    parts = [part for part in sent.values() if isinstance(part, JobRecord)]
    hosts = {host: address for host, address in willing.items() if host not in failures}
    new = {part.id for part in parts}

    def is_replaced(part: FoundJob) -> bool:
        is_held = not part.record or part.record.after or part.record.begin_at
        return bool(is_held) and part.id not in new and hosts.keys() >= set(part.hosts)

    if was_known and cancel_held_parts(lookup, name, is_replaced):
        machine.say("this takes the place of its submission that was still waiting")
    return Sent(counts, parts, hosts, str(precondition))


def _require_at_rest(lookup: JobLookup, name: str) -> None:
    sweep = read_sweep(lookup.machine, current_user(), name)
    if sweep and any(host.active for host in sweep.hosts):
        raise AdmitError(
            f"sweep {quoted(name)} is running, and would start the added trials at once",
            "let it finish, or stop it with `admit cancel --sweep`",
        )


def _part(machine: Machine, request: Request, spec: SweepSpec, definition: Definition) -> JobRecord:
    """The job that each host gets, each under an id of its own."""
    # When it is ended, it must have time to end its trials first and to report on them.
    kill_after = request.kill_after * 1.5 + _LAST_REPORT_SECONDS
    own = Request(name=part_name(request.name), kill_after=kill_after)
    options = submission.SubmitOptions(needs_gpu=False, retries=_MOST_RESUMPTIONS)
    job = submission.new_job(machine, spec.as_typed(request.name), own, options)
    program = definition.words(0)[0] if spec.file is None else "/bin/sh"  # bash may be elsewhere
    return replace(
        job, sweep=SweepPart(request, portable(program), tuple(map(portable, definition.words(0))))
    )


def _sound_out(
    machine: Machine, job: JobRecord, environment: Environment, addresses: Sequence[str]
) -> tuple[dict[str, str], list[AdmitError]]:
    """By name, the address of each host that could run it; and why the others could not."""
    if not addresses:
        here = Intake(machine, [job], environment, None).offer
        return {here.host: here.address}, []
    replies = offers.sound_out(machine, job, environment, addresses)
    refusals = [reply for reply in replies if isinstance(reply, AdmitError)]
    if len(refusals) == len(replies):
        raise offers.all_refused(refusals, "sweep")
    return {reply.host: reply.address for reply in replies if isinstance(reply, Offer)}, refusals


def _hosts_at_work(sweep: SweepStatus | None, definition: Definition) -> set[str]:
    """Those that need no part. One that is missed gets a part that waits behind its present one.

    An extension goes to all, since such a part first passes the new trials on.
    """
    if not sweep or sweep.state != "running" or sweep.digest != definition.digest:
        return set()
    silences = ((host.host, host.silent_seconds) for host in sweep.hosts)
    return {h for h, silence in silences if silence is not None and silence < _JUST_HEARD_SECONDS}
