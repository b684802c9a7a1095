"""Offering a job to several hosts. Each queues it, and the first to have devices takes it."""

import contextlib
import functools
import operator
import threading
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace

from admit.batch.hosts import ssh
from admit.batch.hosts.code_transfer import send_code
from admit.batch.hosts.intake import Announce, Intake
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
from admit.model.claim import LEASE
from admit.model.job import MAX_HOSTS, JobInput, JobRecord, Offer
from admit.model.request import Request
from admit.snapshot.store import CodeStore
from admit.util import records
from admit.util.portable_text import native
from admit.util.users import current_user


class _Invitation:
    """One host's part in a submission: for each job `check`, then `queue`; in any case `close`."""

    def __init__(self, machine: Machine, address: str, is_alone: bool = True) -> None:
        self._machine, self.address, self._is_alone = machine, address, is_alone
        self.has_queued = False
        self._call: ssh.Call | None = None
        self.offer: Offer | None = None
        """Set once the host has said that it could run the job."""

    def check(
        self, job: JobRecord, environment: Environment, stdin: str | None, pool: records.Record
    ) -> None:
        settings, self.offer, self.has_queued = self._machine.settings, None, False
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
        if not self._call:
            self._call = ssh.Call(settings, self.address, login_seconds=ssh.OFFER_LOGIN_SECONDS)
        job_input = records.to_record(
            JobInput(packed(travelling(environment)), stdin, present_conditions())
        )
        terms = {"job": records.to_record(job), "input": job_input, "is_alone": self._is_alone}
        terms["reservation"] = environment.get(LEASE)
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
    jobs: Sequence[JobRecord],
    environment: Environment,
    stdin: str | None,
    addresses: Sequence[str],
    announce: Announce | None = None,
) -> list[JobRecord]:
    """Queue some like jobs on up to `MAX_HOSTS` of these hosts, with one login on each.

    `announce` is called once, from any thread, as soon as one host has the last job. If this raises
    before then, or with no `announce`, all are called off. A host that fails to queue a job gets no
    later one, since an array's cap counts on a host's having all the earlier elements.
    """
    if (first := jobs[0]).snapshot and not first.sweep:  # the other hosts may not have its scripts
        words = list(map(native, first.command))
        check_command(words, native(first.folder), needs_gpu=first.needs_gpu)
    lookup, pool = JobLookup(machine), pool_terms(machine)
    spool, reserved = (
        lookup.folder.own_spool(),
        {k: v for k, v in environment.items() if k == LEASE},
    )
    own_copy = JobInput(packed(travelling(environment) | reserved), stdin)
    sent = _Sent(announce)
    refusals: list[AdmitError] = []
    with contextlib.ExitStack() as calls:
        ordered = by_prospects(machine, first.request, addresses)
        left = [_Invitation(machine, address, len(ordered) == 1) for address in ordered]
        for invitation in left:
            calls.callback(invitation.close)
        try:
            for job in jobs:
                check = operator.methodcaller("check", job, environment, stdin, pool)
                willing = _willing_among(left, check, refusals)
                offers = tuple(i.offer for _, i in sorted(willing.items()) if i.offer)
                job = replace(job, offers=offers)
                keep = functools.partial(spool.write, CLOSED, job, own_copy)
                if lookup.host not in willing:  # so that this host never forgets the id
                    keep()
                sent.jobs.append(job)
                tell = sent.announce if len(sent.jobs) == len(jobs) else lambda: None
                failures = _queue_on_each(lookup, job, willing, keep, tell)
                left = [invitation for invitation in willing.values() if invitation.has_queued]
                if failures:
                    sent.jobs[-1] = _strike_off_the_rest(lookup, job, left)
                    refusals += failures
        except BaseException:
            if not sent.is_announced:
                _call_off(lookup, sent)
            raise
    for refusal in refusals:
        machine.say(f"not queued on {refusal}")
    with contextlib.suppress(AdmitError, OSError):  # this host may never have a runner to do it
        tidy_if_due(machine)
    return sent.jobs


class _Sent:
    """The jobs of one submission that some host may have. Any thread may `announce` them."""

    def __init__(self, announce: Announce | None) -> None:
        self._announce, self._lock = announce, threading.Lock()
        self.jobs: list[JobRecord] = []
        self.is_announced = False

    def announce(self) -> None:
        with self._lock:
            if self._announce and not self.is_announced:
                self._announce(self.jobs)
                self.is_announced = True


def _willing_among(
    left: Sequence[_Invitation], check: Callable[[_Invitation], object], refusals: list[AdmitError]
) -> dict[str, _Invitation]:
    """By name, the first `MAX_HOSTS` that could run a job. It adds to `refusals`, or raises."""
    willing: dict[str, _Invitation] = {}
    while left and (room := MAX_HOSTS - len(willing)):
        invited, left = left[:room], left[room:]
        refusals += ssh.failures(check, invited, _Invitation.hang_up)
        # Of two names for one host, or two hosts with one name, only the first gets it.
        willing = {i.offer.host: i for i in reversed(invited) if i.offer} | willing
    if not willing:
        raise all_refused(refusals)
    return willing


def _queue_on_each(
    lookup: JobLookup,
    job: JobRecord,
    willing: Mapping[str, _Invitation],
    keep_record: Callable[[], None],
    announce: Callable[[], None],
) -> list[AdmitError]:
    """Returns why some hosts did not queue the job. It raises if none did.

    If this host is to queue the job and can't, it keeps a record before any other host has one.
    """
    own, failures = willing.get(lookup.host), list[AdmitError]()
    with contextlib.suppress(StoreDown):  # its hosts then list it, once all can
        lookup.store.offer(job.summary(None))
    queue = operator.methodcaller("queue", job.offers, announce)
    if own and (failures := ssh.failures(queue, [own], _Invitation.hang_up)):
        keep_record()
    others = [invitation for invitation in willing.values() if invitation is not own]
    failures += ssh.failures(queue, others, _Invitation.hang_up)
    if len(failures) == len(willing):
        raise all_refused(failures)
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


def _call_off(lookup: JobLookup, sent: _Sent) -> None:
    """Cancel the jobs of a submission that failed midway. A host whose reply was lost may have one.

    Unless it is sure that no host has started one or will, their user must know the ids.
    """
    with contextlib.suppress(AdmitError):
        folder = JobFolder(lookup.machine.settings)
        folder.ask_to_cancel([job.id for job in sent.jobs if folder.record(job.id)])
    unsure = {job.id: None for job in sent.jobs}
    with contextlib.suppress(StoreError):
        for job in reversed(sent.jobs):  # or each cancel would let a capped element start
            if lookup.store.cancel(job.summary(None), current_user(), forced=False):
                listing = lookup.store.read([job.id]).get(job.id)
                if listing and listing.is_sure:
                    del unsure[job.id]
    if unsure:
        with contextlib.suppress(OSError):
            sent.announce()
        which = "it" if len(sent.jobs) == 1 else "some of them"
        see = f"see `admit jobs {next(iter(unsure))}`"
        lookup.machine.say(f"a host may have started {which} even so; {see}")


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
