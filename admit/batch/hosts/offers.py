"""Offering one job to several hosts. Each queues it, and the first to have devices takes it."""

import contextlib
import time
from collections.abc import Sequence
from dataclasses import replace

from admit.batch.hosts import ssh
from admit.batch.hosts.code_transfer import send_code
from admit.batch.hosts.intake import Intake
from admit.batch.records.conditions import present_conditions
from admit.batch.records.lookup import JobLookup
from admit.batch.records.spool import CLOSED
from admit.batch.records.tidy import tidy_if_due
from admit.errors import AdmitError, StoreDown, StoreError
from admit.job.environment import Environment, on_arrival, packed, travelling
from admit.job.escapes import check_command
from admit.machine.machine import Machine
from admit.model.job import MAX_HOSTS, JobInput, JobRecord, Offer
from admit.snapshot.store import CodeStore
from admit.util import records
from admit.util.portable_text import native
from admit.util.users import current_user


class _Invitation:
    """One host's part in a submission: `check`, then `queue`, and in any case `close`."""

    def __init__(self, machine: Machine, address: str) -> None:
        self._machine, self.address = machine, address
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
            except AdmitError as no:
                raise ssh.FarError(self.address, no.cause, no.fix, no.exit_status) from None
            self.offer = self._intake.offer
            return
        self._call = ssh.Call(settings, self.address)
        job_input = records.to_record(
            JobInput(packed(travelling(environment)), stdin, present_conditions())
        )
        terms = {"job": records.to_record(job), "input": job_input}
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

    def queue(self, offers: tuple[Offer, ...]) -> None:
        if self._call:
            self._ask("queue", offers=list(map(records.to_record, offers)))
        else:
            self._intake.queue(offers)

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
) -> JobRecord:
    """Queue a job on up to `MAX_HOSTS` of these hosts. If it raises, the job runs on none."""
    if job.snapshot and not job.sweep:  # the other hosts may not have its scripts
        check_command(list(map(native, job.command)), native(job.folder), needs_gpu=job.needs_gpu)
    lookup, pool = JobLookup(machine), pool_terms(machine)
    spool = lookup.folder.own_spool()
    willing: dict[str, _Invitation] = {}
    refusals: list[AdmitError] = []
    with contextlib.ExitStack() as calls:
        left = [_Invitation(machine, address) for address in _by_prospects(machine, job, addresses)]
        while left and (room := MAX_HOSTS - len(willing)):
            invited, left = left[:room], left[room:]
            for invitation in invited:
                calls.callback(invitation.close)
            refusals += ssh.failures(lambda i: i.check(job, environment, stdin, pool), invited)
            # Of two names for one host, or two hosts with one name, only the first gets it.
            willing = {i.offer.host: i for i in reversed(invited) if i.offer} | willing
        if not willing:
            raise all_refused(refusals)
        job = replace(job, offers=tuple(i.offer for _, i in sorted(willing.items()) if i.offer))
        if lookup.host not in willing:
            spool.write(CLOSED, job, JobInput(packed(travelling(environment)), stdin))
        try:
            with contextlib.suppress(StoreDown):  # its hosts then list it, once all can
                lookup.store.offer(job.summary(None))
            failures = ssh.failures(lambda i: i.queue(job.offers), willing.values())
            if len(failures) == len(willing):
                raise all_refused(failures)
        except BaseException:
            _call_off(lookup, job)
            raise
    for refusal in refusals + failures:
        machine.say(f"not queued on {refusal}")
    with contextlib.suppress(AdmitError, OSError):  # this host may never have a runner to do it
        tidy_if_due(machine)
    return job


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


def pool_terms(machine: Machine) -> records.Record:
    """What another host needs to tell whether it is in this one's pool."""
    epoch = None
    if machine.has_redis:
        try:
            epoch = JobLookup(machine).store.epoch()
        except StoreDown as outage:
            machine.note_outage(outage, "a job for several hosts can't start until it is back")
    return {"user": current_user(), "namespace": machine.settings.namespace, "epoch": epoch}


def _call_off(lookup: JobLookup, job: JobRecord) -> None:
    """Cancel a job whose submission failed midway. A host whose reply was lost may have it."""
    with contextlib.suppress(AdmitError):
        lookup.folder.ask_to_cancel([job.id])
    try:
        lookup.store.cancel(job.summary(None), current_user(), forced=True)
    except StoreError:
        lookup.machine.say(f"a host may have it even so; run `admit cancel {job.id}` later")


def _by_prospects(machine: Machine, job: JobRecord, addresses: Sequence[str]) -> list[str]:
    """The hosts where the job may start soonest first, if not all can have it."""
    if len(addresses) <= MAX_HOSTS:
        return list(addresses)
    from admit.views.fleet import fleet_status
    from admit.views.prospects import by_prospects

    with contextlib.suppress(StoreDown):
        return by_prospects(addresses, job.request, fleet_status(machine), time.time())
    return list(addresses)


def all_refused(refusals: list[AdmitError], what: str = "job") -> AdmitError:
    if len(refusals) == 1:
        return refusals[0]
    causes = " | ".join(dict.fromkeys(map(str, refusals[:MAX_HOSTS])))
    status, *others = {refusal.exit_status for refusal in refusals}
    return AdmitError(f"no host took the {what}: {causes}", exit_status=None if others else status)
