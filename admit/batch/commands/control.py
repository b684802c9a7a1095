"""`admit update`: changing a queued job, on each host that has it.

Every host is asked first. Those that could not run the changed job are struck off in Redis, after
which they can't take it, and only then do the others change their records.
"""

import contextlib
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from admit.admission.environment import project_variable
from admit.batch.commands.changes import (
    Changes,
    asks_for_more,
    changed,
    in_words,
    note_what_it_keeps,
)
from admit.batch.hosts import launch, ssh
from admit.batch.hosts.intake import check_change, check_commands
from admit.batch.hosts.offers import all_refused
from admit.batch.records.lookup import FoundJob, JobLookup
from admit.batch.records.renaming import adopt_renamed, spools_made_here
from admit.batch.records.spool import CLOSED, OPEN, Spool
from admit.errors import AdmitError, BadRequest, StoreDown
from admit.job.environment import packed, unpacked
from admit.machine.rules import read_policy
from admit.model.claim import LEASE
from admit.model.job import QUEUED, JobRecord, progress_of
from admit.util import clock, records
from admit.util.moments import Begin, format_in_full
from admit.util.units import format_duration
from admit.util.users import current_user


@dataclass(frozen=True)
class Update:
    """What is to change. Other hosts get this, so its fields are JSON keys."""

    changes: Changes = field(default_factory=Changes)
    live: bool = False
    begin_at: float | None = None
    begin_delay: float | None = None

    @staticmethod
    def of(changes: Changes, live: bool, begin: Begin | None) -> "Update":
        if not (changes.options or live or begin):
            raise BadRequest("there is nothing to change", "give a request option, or --begin")
        return Update(changes, live, *begin or ())


def updated(job: JobRecord, update: Update, now: float) -> tuple[JobRecord, bool]:
    """The job after an update, and whether it goes to the back of the queue.

    A job's place counts from its `begin_at`, so that is never moved into the past.
    """
    if job.sweep and update.changes.options:
        raise BadRequest(
            f"{job.id} is a host's part in a sweep",
            "repeat the `admit sweep` command with the new options",
        )
    new = changed(job, update.changes)
    if update.live:
        new = replace(new, snapshot=None, live=True, may_be_held=False)
    if update.begin_at is not None:
        delay = update.begin_delay
        begin_at = max(now, update.begin_at if delay is None else now + delay)
        if max(begin_at, job.begin_at or 0) > now:  # else it is ready already, and keeps its place
            new = replace(new, begin_at=begin_at, begin_delay=delay)
    goes_back = asks_for_more(job, new)
    if goes_back and (new.begin_at or 0) < now:
        new = replace(new, begin_at=now, begin_delay=0.0)
    return new, goes_back


def update(lookup: JobLookup, job: FoundJob, wanted: Update) -> str:
    """Change a queued job. Returns a sentence that says how it now stands."""
    _require_queued(job)
    _check_priority(lookup, wanted.changes)
    adopt_renamed(lookup.folder)
    here = Copies(lookup, job, wanted)
    far = _FarCopies(lookup, job, wanted, besides=here.hosts)
    before = job.record or far.record()
    after, goes_back = updated(before, wanted, time.time())
    _check_sense(before, after, wanted.changes)

    refusals = far.check()
    try:
        here.check()
    except AdmitError as no:
        is_alone = len(job.summary.keepers) == 1
        named = no if is_alone else ssh.FarError(lookup.host, no.cause, no.fix, no.exit_status)
        refusals |= dict.fromkeys(here.hosts.intersection(job.summary.keepers), named)
    hosts = [host for host in job.summary.keepers if host not in refusals]
    _require_queued(job := lookup.read([job.id])[job.id])
    if refusals and not (hosts and _relist(lookup, job, after, hosts)):
        raise _unchanged(job, refusals, hosts, after, wanted.changes)
    if not refusals and after.name != before.name:
        _relist(lookup, job, after, hosts)
    for refusal in refusals.values():
        lookup.machine.say(f"no longer queued on {refusal}")

    only_on = hosts if refusals else None
    here.change(only_on)
    if failures := far.change(only_on, before.origin):
        now = lookup.read([job.id], tolerate_outage=True).get(job.id, job)
        if missed := [failures[host] for host in now.hosts if host in failures and host in hosts]:
            raise AdmitError(f"{job.id} is unchanged on {missed[0].cause}", missed[0].fix)
    return _how_it_stands(after, goes_back)


class _FarCopies:
    """The `Copies` on other hosts. Each step returns, by host, why any has not done it."""

    def __init__(
        self, lookup: JobLookup, job: FoundJob, update: Update, besides: Collection[str]
    ) -> None:
        self._lookup, self._job, self._update, self._besides = lookup, job, update, besides
        self._addresses = {
            host: lookup.require_address(host, job, f"update {job.id} ...")
            for host in job.summary.keepers
            if host not in besides
        }

    def record(self) -> JobRecord:
        """From the first host that answers."""
        failures = []
        for address in self._addresses.values():
            try:
                reply = ssh.ask(self._lookup.machine.settings, address, "record", job=self._job.id)
                return records.from_record(JobRecord, reply["job"])
            except AdmitError as error:
                failures.append(error)
        raise failures[0] if failures else AdmitError(f"there is no record of {self._job.id} here")

    def check(self) -> dict[str, AdmitError]:
        failures = self._ask("check_update")
        for host, error in failures.items():
            if not isinstance(error, ssh.Refusal):  # it would only keep the next step waiting too
                del self._addresses[host]
        return failures

    def change(self, only_on: Sequence[str] | None, origin: str) -> dict[str, AdmitError]:
        """The host that submitted the job is told too, since `admit retry` goes by its record."""
        if origin not in (*self._besides, *self._job.summary.keepers) and (
            address := self._lookup.address_of(origin, self._job)
        ):
            self._addresses[origin] = address
        return self._ask("make_update", hosts=only_on)

    def _ask(self, operation: str, **more: object) -> dict[str, AdmitError]:
        settings, hosts = self._lookup.machine.settings, self._addresses
        terms = {"job": self._job.id, "update": records.to_record(self._update), **more}
        replies = ssh.on_each(lambda to: ssh.ask(settings, to, operation, **terms), hosts.values())
        return {h: no for h, no in zip(hosts, replies, strict=True) if isinstance(no, AdmitError)}


class Copies:
    """This host's records of a job that is being updated."""

    def __init__(self, lookup: JobLookup, job: FoundJob, update: Update) -> None:
        self._lookup, self._job, self._update = lookup, job, update
        self._spools = spools_made_here(lookup.folder, job.summary.keepers)
        self.hosts = {lookup.host, *(spool.host for spool in self._spools)}
        """The names by which the job may know this host."""

    def check(self) -> None:
        """Raise if this host has the job, and would refuse it once changed."""
        for spool, before in self._records():
            if spool.is_open(before.id):
                job, _ = updated(before, self._update, time.time())
                if job.needs_gpu and not before.needs_gpu:
                    check_commands([job])
                check_change(self._lookup.machine, job, spool.input(job.id))

    def change(self, only_on: Collection[str] | None) -> None:
        """`only_on` has the hosts that keep the job, if any has been struck off."""
        for spool, before in self._records():
            job, goes_back = updated(before, self._update, now := time.time())
            job, given = replace(job, clock=clock.setting()), spool.input(job.id)
            if goes_back:
                job = replace(job, turn=spool.next_turns(now)[0])
            # A host that is struck off must go on asking Redis, as for any job that others have.
            if only_on and (spool.host in only_on or not spool.is_open(job.id)):
                job = replace(job, offers=tuple(o for o in job.offers if o.host in only_on))
            new_input = given
            if given and job.project != before.project:
                variables = unpacked(given.variables)
                variables |= project_variable(job.project, variables)
                new_input = replace(given, variables=packed(variables))
            spool.write(OPEN if spool.is_open(job.id) else CLOSED, [job], new_input)
            if self._has_begun_in(spool):
                spool.write(OPEN if spool.is_open(job.id) else CLOSED, [before], given)
                raise AdmitError(f"{job.id} has started as it was", "cancel it, and retry it")
            if spool.is_open(job.id):
                spool.poke(job.id)
                launch.wake(spool, self._lookup.machine.say)

    def _records(self) -> Iterator[tuple[Spool, JobRecord]]:
        found = ((spool, spool.record(self._job.id)) for spool in self._spools)
        return ((spool, record) for spool, record in found if record)

    def _has_begun_in(self, spool: Spool) -> bool:
        attempt = self._lookup.folder.latest_attempt(self._job.id)
        return bool(attempt and attempt.host == spool.host and attempt.state != QUEUED)


def _require_queued(job: FoundJob) -> None:
    if (state := "starting" if job.is_starting else job.state) != QUEUED:
        fix = "`admit retry` submits it again" if job.is_over else "cancel it, and retry it"
        raise AdmitError(f"{job.id} is {state}", f"only a queued job can be changed; {fix}")


def _check_priority(lookup: JobLookup, changes: Changes) -> None:
    if changes.values.priority == "high":
        policy = read_policy(lookup.machine)
        if not policy.trusts(current_user()):
            raise AdmitError(f"only {', '.join(policy.admins)} may use --priority high", "ask one")


def _check_sense(before: JobRecord, after: JobRecord, changes: Changes) -> None:
    """Refuse a change that would not do what it seems to."""
    if after.request.no_nest and not before.request.no_nest and LEASE in unpacked(after.placement):
        raise BadRequest(
            f"{after.id} is in a reservation", "cancel it, and retry it with --no-nest"
        )
    waited, limit = (
        time.time() - max(after.arrived_at, after.begin_at or 0),
        changes.values.max_wait,
    )
    if limit and limit < waited and not after.after:
        raise BadRequest(
            f"{after.id} has waited for {format_duration(waited)}, so it would give up at once",
            "give a longer --max-wait, or --no-wait",
        )


def _relist(lookup: JobLookup, job: FoundJob, record: JobRecord, hosts: Collection[str]) -> bool:
    """List a job in Redis under its new name, on only these hosts. False if that is too late."""
    if lookup.machine.has_redis and not progress_of(job.attempt):
        with contextlib.suppress(StoreDown):
            summary = replace(record.summary(None), hosts=tuple(hosts))
            return lookup.store.keep_only_its_hosts(summary)
    return False


def _unchanged(
    job: FoundJob,
    refusals: Mapping[str, AdmitError],
    willing: Collection[str],
    record: JobRecord,
    changes: Changes,
) -> AdmitError:
    first = all_refused(list(refusals.values()), "change")
    fix = "cancel it, and retry it with the change" if willing else first.fix
    error = AdmitError(f"{job.id} is unchanged: {first.cause}", fix, first.exit_status)
    note_what_it_keeps(error, record, changes)
    return error


def _how_it_stands(job: JobRecord, goes_back: bool) -> str:
    notes = [f"it asks for {in_words(job.request, job.needs_gpu)}"] * (not job.sweep)
    if job.begin_at and job.begin_at > time.time():
        notes.append(f"it begins at {format_in_full(job.begin_at)}")
    elif goes_back:
        notes.append("as a larger or another request, it waits from now")
    return "; ".join([f"changed {job.id}", *notes])
