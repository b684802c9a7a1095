"""Offering one job to several hosts. Each queues it, and the first to have devices takes it."""

import contextlib
import functools
import operator
import threading
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace

from admit.batch.hosts import ssh
from admit.batch.hosts.code_transfer import send_code
from admit.batch.hosts.intake import Intake
from admit.batch.hosts.pool import pool_terms
from admit.batch.records.conditions import present_conditions
from admit.batch.records.folder import JobFolder
from admit.batch.records.lookup import JobLookup
from admit.batch.records.spool import CLOSED
from admit.batch.records.tidy import tidy_if_due
from admit.errors import AdmitError, StoreDown, StoreError
from admit.job.environment import Environment, on_arrival, packed, travelling
from admit.job.escapes import check_command
from admit.machine.machine import Machine
from admit.model.job import MAX_HOSTS, JobInput, JobRecord, Offer
from admit.model.request import Request
from admit.snapshot.store import CodeStore
from admit.util import records
from admit.util.portable_text import native
from admit.util.users import current_user


class _Invitation:
    """One host's part in a submission: `check`, then `queue`, and in any case `close`."""

    def __init__(self, machine: Machine, address: str, is_alone: bool = True) -> None:
        self._machine, self.address, self._is_alone = machine, address, is_alone
        self.has_queued = False
        self._call: ssh.Call | None = None
        self.offer: Offer | None = None
        """Set once the host has said that it could run the job."""

    def check(
        self, job: JobRecord, environment: Environment, stdin: str | None, pool: records.Record
    ) -> None:
        settings = self._machine.settings
        if self.address.casefold() == settings.host.casefold():
            try:
                arrived = on_arrival(environment, environment)
                self._intake = Intake(self._machine, job, arrived, stdin)
                if not self._is_alone:
                    self._intake.join_others()
            except OSError as error:
                raise ssh.FarError(self.address, str(error), "check its state_dir") from None
            except AdmitError as no:
                raise ssh.FarError(self.address, no.cause, no.fix, no.exit_status) from None
            self.offer = self._intake.offer
            return
        self._call = ssh.Call(settings, self.address, login_seconds=ssh.OFFER_LOGIN_SECONDS)
        job_input = records.to_record(
            JobInput(packed(travelling(environment)), stdin, present_conditions())
        )
        terms = {"job": records.to_record(job), "input": job_input, "is_alone": self._is_alone}
        while True:
            try:
                reply = self._ask("check", **terms, **pool)
                break
            except ssh.FarError:
                # A Redis that has restarted since `pool` was read looks like another one.
                asked, pool = pool, pool_terms(self._machine)
                if asked["epoch"] in (None, pool["epoch"]):
                    raise
        if job.snapshot and reply.get("lacks_code"):
            send_code(self._ask, CodeStore(settings), job.snapshot.code.id)
            reply = self._ask("check", **terms, **pool)
        self.offer = replace(records.from_record(Offer, reply), address=self.address)

    def queue(self, offers: tuple[Offer, ...], announce: Callable[[], None]) -> None:
        if self._call:
            self._ask("queue", offers=list(map(records.to_record, offers)))
            announce()
        else:
            self._intake.queue(offers, announce)
        self.has_queued = True

    def keep_only(self, job: JobRecord) -> None:
        """Tell the host, if it is another, that only these hosts have queued the job."""
        if self._call:
            self._ask("keep_only", job=job.id, hosts=job.hosts)

    def hang_up(self) -> None:
        if self._call:
            self._call.hang_up()

    def close(self) -> None:
        if self._call:
            self._call.close()

    def _ask(self, operation: str, **terms: object) -> records.Record:
        assert self._call
        reply = self._call.ask(operation, **terms)
        for message in reply["said"]:
            self._machine.say(f"{self.address}: {message}")
        return reply


def offer(
    machine: Machine,
    job: JobRecord,
    environment: Environment,
    stdin: str | None,
    addresses: Sequence[str],
    announce: Callable[[], None] | None = None,
) -> JobRecord:
    """Queue a job on up to `MAX_HOSTS` of these hosts.

    `announce` is called once, from any thread, as soon as one host has it. If this raises before
    then, or with no `announce`, the job is called off.
    """
    if job.snapshot and not job.sweep:  # the other hosts may not have its scripts
        check_command(list(map(native, job.command)), native(job.folder), needs_gpu=job.needs_gpu)
    lookup, pool = JobLookup(machine), pool_terms(machine)
    spool = lookup.folder.own_spool()
    willing: dict[str, _Invitation] = {}
    refusals: list[AdmitError] = []
    with contextlib.ExitStack() as calls:
        ordered = by_prospects(machine, job.request, addresses)
        left = [_Invitation(machine, address, len(ordered) == 1) for address in ordered]
        while left and (room := MAX_HOSTS - len(willing)):
            invited, left = left[:room], left[room:]
            for invitation in invited:
                calls.callback(invitation.close)
            check = operator.methodcaller("check", job, environment, stdin, pool)
            refusals += ssh.failures(check, invited, _Invitation.hang_up)
            # Of two names for one host, or two hosts with one name, only the first gets it.
            willing = {i.offer.host: i for i in reversed(invited) if i.offer} | willing
        if not willing:
            raise all_refused(refusals)
        job = replace(job, offers=tuple(i.offer for _, i in sorted(willing.items()) if i.offer))
        own_copy = JobInput(packed(travelling(environment)), stdin)
        keep_record = functools.partial(spool.write, CLOSED, job, own_copy)
        if failures := _queue_on_each(lookup, job, willing, keep_record, announce):
            job = _strike_off_the_rest(lookup, job, [i for i in willing.values() if i.has_queued])
    for refusal in refusals + failures:
        machine.say(f"not queued on {refusal}")
    with contextlib.suppress(AdmitError, OSError):  # this host may never have a runner to do it
        tidy_if_due(machine)
    return job


def _queue_on_each(
    lookup: JobLookup,
    job: JobRecord,
    willing: Mapping[str, _Invitation],
    keep_record: Callable[[], None],
    announce: Callable[[], None] | None,
) -> list[AdmitError]:
    """Returns why some hosts did not queue the job. It raises if none did.

    This host has a record of the job before any other does, so that it never forgets the id.
    """
    lock, is_announced = threading.Lock(), False
    own, failures = willing.get(lookup.host), list[AdmitError]()
    if not own:
        keep_record()

    def announce_once() -> None:
        nonlocal is_announced
        with lock:
            if announce and not is_announced:
                announce()
                is_announced = True

    try:
        with contextlib.suppress(StoreDown):  # its hosts then list it, once all can
            lookup.store.offer(job.summary(None))
        queue = operator.methodcaller("queue", job.offers, announce_once)
        if own and (failures := ssh.failures(queue, [own], _Invitation.hang_up)):
            keep_record()
        others = [invitation for invitation in willing.values() if invitation is not own]
        failures += ssh.failures(queue, others, _Invitation.hang_up)
        if len(failures) == len(willing):
            raise all_refused(failures)
    except BaseException:
        if not is_announced:
            _call_off(lookup, job, announce_once)
        raise
    return failures


def _strike_off_the_rest(
    lookup: JobLookup, job: JobRecord, queued: Sequence[_Invitation]
) -> JobRecord:
    """Leave the job with only the hosts that have queued it, so that it never waits for another."""
    fewer = replace(job, offers=tuple(o for o in job.offers if any(o == i.offer for i in queued)))
    with contextlib.suppress(AdmitError):
        if lookup.store.keep_only_its_hosts(fewer.summary(None)):
            ssh.failures(lambda invitation: invitation.keep_only(fewer), queued)
            keep_only(lookup, job.id, fewer.hosts)
            return fewer
    return job


def keep_only(lookup: JobLookup, job_id: str, hosts: Collection[str]) -> None:
    """Take all but these hosts out of this host's record of a job."""
    for spool in JobFolder(lookup.machine.settings).spools_here:
        if record := spool.record(job_id):
            spool.change(replace(record, offers=tuple(o for o in record.offers if o.host in hosts)))
            if spool.is_open(job_id):
                spool.poke(job_id)


def sound_out(
    machine: Machine, job: JobRecord, environment: Environment, addresses: Sequence[str]
) -> list[Offer | AdmitError]:
    """Ask each host whether it could run a job, and queue it on none."""
    pool = pool_terms(machine)

    def ask(address: str) -> Offer:
        with contextlib.closing(_Invitation(machine, address)) as invitation:
            invitation.check(job, environment, None, pool)
        assert invitation.offer
        return invitation.offer

    return ssh.on_each(ask, addresses)


def _call_off(lookup: JobLookup, job: JobRecord, announce: Callable[[], None]) -> None:
    """Cancel a job whose submission failed midway. A host whose reply was lost may have it.

    Unless it is sure that no host has started the job or will, its user must know its id.
    """
    with contextlib.suppress(AdmitError):
        if JobFolder(lookup.machine.settings).record(job.id):
            lookup.folder.ask_to_cancel([job.id])
    with contextlib.suppress(StoreError):
        if lookup.store.cancel(job.summary(None), current_user(), forced=False):
            listing = lookup.store.read([job.id]).get(job.id)
            if listing and listing.is_sure:
                return
    with contextlib.suppress(OSError):
        announce()
    lookup.machine.say(f"a host may have started it even so; see `admit jobs {job.id}`")


def by_prospects(machine: Machine, request: Request, addresses: Sequence[str]) -> list[str]:
    """The hosts where the job may start soonest first, if not all can have it."""
    if len(addresses) <= MAX_HOSTS or not machine.has_redis:
        return list(addresses)
    from admit.views import prospects
    from admit.views.fleet import fleet_status

    with contextlib.suppress(StoreDown):
        return prospects.by_prospects(addresses, request, fleet_status(machine), time.time())
    return list(addresses)


def all_refused(refusals: list[AdmitError], what: str = "job") -> AdmitError:
    if len(refusals) == 1:
        return refusals[0]
    causes = " | ".join(dict.fromkeys(map(str, refusals[:MAX_HOSTS])))
    status, *others = {refusal.exit_status for refusal in refusals}
    return AdmitError(f"no host took the {what}: {causes}", exit_status=None if others else status)
