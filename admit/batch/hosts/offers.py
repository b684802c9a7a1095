"""Offering jobs to several hosts. Each queues them, and the first to have devices takes a job."""

import contextlib
import functools
import operator
import threading
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from admit.batch.hosts import ssh
from admit.batch.hosts.code_transfer import send_code
from admit.batch.hosts.intake import Announce, Intake, check_commands
from admit.batch.hosts.logins import RollCall
from admit.batch.hosts.pool import offer_terms
from admit.batch.records.conditions import present_conditions
from admit.batch.records.folder import JobFolder
from admit.batch.records.log_names import offers_for
from admit.batch.records.lookup import JobLookup
from admit.batch.records.spool import CLOSED, Spool
from admit.batch.records.tidy import tidy_if_due
from admit.errors import AdmitError, StoreDown, StoreError
from admit.job.environment import Environment, on_arrival, packed, travelling
from admit.machine.machine import Machine
from admit.model.claim import LEASE
from admit.model.job import MAX_HOSTS, JobInput, JobRecord, Offer
from admit.model.request import Request
from admit.snapshot.store import CodeStore
from admit.util import records
from admit.util.users import current_user

_SECONDS_PER_JOB = 0.01
"""A host has so much longer to answer, since it writes files for each, perhaps over NFS."""
_MOST_REFUSALS_SHOWN = 8


class _Parcel(NamedTuple):
    """A submission's jobs, and what each host is told of them."""

    jobs: Sequence[JobRecord]
    environment: Environment
    stdin: str | None
    terms: records.Record
    pool: records.Record

    @staticmethod
    def of(
        machine: Machine, jobs: Sequence[JobRecord], environment: Environment, stdin: str | None
    ) -> "_Parcel":
        given = JobInput(packed(travelling(environment)), stdin, present_conditions())
        terms = {"jobs": list(map(records.to_record, jobs)), "input": records.to_record(given)}
        reservation = {"reservation": environment.get(LEASE)}
        return _Parcel(jobs, environment, stdin, terms | reservation, offer_terms(machine))


class _Invitation:
    """One host's part in a submission: `check`, then `queue`, and in any case `close`."""

    def __init__(self, machine: Machine, address: str, is_alone: bool = True) -> None:
        self._machine, self.address, self._is_alone = machine, address, is_alone
        self._is_here = address.casefold() == machine.settings.host.casefold()
        self.has_queued = False
        self._call: ssh.Call | None = None
        self.offer: Offer | None = None
        """Set once the host has said that it could run the jobs."""

    def begin_login(self) -> None:
        """Start ssh ahead of `check`, which says what is wrong if it can't be started."""
        if not self._is_here:
            with contextlib.suppress(AdmitError):
                self._call = self._new_call()

    def check(self, parcel: _Parcel, roll_call: RollCall | None = None) -> None:
        jobs, environment, stdin, terms, pool = parcel
        settings = self._machine.settings
        if self._is_here:
            try:
                arrived = on_arrival(environment, environment)
                self._intake = Intake(self._machine, jobs, arrived, stdin)
                if not self._is_alone:
                    self._intake.join_others()
            except OSError as error:
                raise ssh.FarError(self.address, str(error), "check its state_dir") from None
            except AdmitError as no:
                raise ssh.FarError(self.address, no.cause, no.fix, no.exit_status) from None
            self.offer = self._intake.offer
            return
        self._call = self._call or self._new_call()
        self._call.more_seconds = len(jobs) * _SECONDS_PER_JOB
        self._call.roll_call = roll_call
        terms = terms | {"is_alone": self._is_alone}
        while True:
            try:
                reply = self._ask("check", **terms, **pool)
                break
            except ssh.FarError:
                # A Redis that has restarted since `pool` was read looks like another one.
                asked, pool = pool, offer_terms(self._machine)
                if asked["epoch"] in (None, pool["epoch"]):
                    raise
        if (snapshot := jobs[0].snapshot) and reply.get("lacks_code"):
            send_code(self._ask, CodeStore(settings), snapshot.code.id)
            reply = self._ask("check", **terms, **pool)
        self.offer = replace(records.from_record(Offer, reply), address=self.address)
        if roll_call:
            roll_call.note_agreement()

    def queue(self, offers: Sequence[Offer], announce: Callable[[], None]) -> None:
        if self._call:
            self._ask("queue", offers=list(map(records.to_record, offers)))
            announce()
        else:
            self._intake.queue(offers, lambda _: announce())
        self.has_queued = True

    def keep_only(self, job_ids: Sequence[str], hosts: Sequence[str]) -> None:
        """Tell the host, if it is another, that only these hosts have queued these jobs."""
        if self._call:
            self._ask("keep_only", jobs=job_ids, hosts=hosts)

    def hang_up(self) -> None:
        if self._call:
            self._call.hang_up()

    def close(self) -> None:
        if self._call:
            self._call.close()

    def _new_call(self) -> ssh.Call:
        return ssh.Call(self._machine.settings, self.address, login_seconds=ssh.OFFER_LOGIN_SECONDS)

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
    """Queue a submission's jobs on up to `MAX_HOSTS` of these hosts, with one login on each.

    A host queues all of them or none. `announce` is called once, from any thread, as soon as one
    host has them. If this raises before then, or with no `announce`, all are called off.
    """
    if (first := jobs[0]).snapshot and not first.sweep:  # the other hosts may not have its scripts
        check_commands(jobs)
    lookup = JobLookup(machine)
    spool = lookup.folder.own_spool()
    reserved = {k: v for k, v in environment.items() if k == LEASE}
    own_copy = JobInput(packed(travelling(environment) | reserved), stdin)
    refusals: list[AdmitError] = []
    with contextlib.ExitStack() as calls:
        ordered = by_prospects(machine, first.request, addresses)
        invitations = [_Invitation(machine, address, len(ordered) == 1) for address in ordered]
        for invitation in invitations:
            calls.callback(invitation.close)
        for invitation in invitations[:MAX_HOSTS]:
            invitation.begin_login()  # which goes on while the parcel loads redis-py
        parcel = _Parcel.of(machine, jobs, environment, stdin)
        willing = _willing_among(invitations, parcel, refusals)
        offers = [i.offer for _, i in sorted(willing.items()) if i.offer]
        sent = _Sent([replace(job, offers=offers_for(job, offers)) for job in jobs], announce)
        keep_records = functools.partial(_keep_records, spool, sent.jobs, own_copy)
        if lookup.host not in willing:  # so that this host never forgets the ids
            keep_records()
        try:
            if failures := _queue_on_each(lookup, sent, offers, willing, keep_records):
                queued = {host: i for host, i in willing.items() if i.has_queued}
                sent.jobs = _strike_off_the_rest(lookup, sent.jobs, queued)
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

    def __init__(self, jobs: list[JobRecord], announce: Announce | None) -> None:
        self.jobs, self._announce, self._lock = jobs, announce, threading.Lock()
        self.is_announced = False

    def announce(self) -> None:
        with self._lock:
            if self._announce and not self.is_announced:
                self._announce(self.jobs)
                self.is_announced = True


def _keep_records(spool: Spool, jobs: Sequence[JobRecord], job_input: JobInput) -> None:
    """Record jobs that only other hosts are to queue: all of them, or if it raises none."""
    try:
        spool.write(CLOSED, jobs, job_input)
    except BaseException:
        with contextlib.suppress(OSError):
            for job in jobs:
                spool.delete(CLOSED, job.id)
        raise


def _willing_among(
    left: Sequence[_Invitation], parcel: _Parcel, refusals: list[AdmitError]
) -> dict[str, _Invitation]:
    """By name, the first `MAX_HOSTS` that could run the jobs. It adds to `refusals`, or raises."""
    willing: dict[str, _Invitation] = {}
    check = operator.methodcaller("check", parcel, RollCall())
    while left and (room := MAX_HOSTS - len(willing)):
        invited, left = left[:room], left[room:]
        refusals += ssh.failures(check, invited, _Invitation.hang_up)
        # Of two names for one host, or two hosts with one name, only the first gets them.
        willing = {i.offer.host: i for i in reversed(invited) if i.offer} | willing
    if not willing:
        raise all_refused(refusals)
    return willing


def _queue_on_each(
    lookup: JobLookup,
    sent: _Sent,
    offers: Sequence[Offer],
    willing: Mapping[str, _Invitation],
    keep_records: Callable[[], None],
) -> list[AdmitError]:
    """Returns why some hosts did not queue the jobs. It raises if none did.

    If this host is to queue them and can't, it keeps their records before any other host has them.
    """
    own, failures = willing.get(lookup.host), list[AdmitError]()
    with contextlib.suppress(StoreDown):  # their hosts then list them, once all can
        lookup.store.offer([job.summary(None) for job in sent.jobs])
    queue = operator.methodcaller("queue", offers, sent.announce)
    if own and (failures := ssh.failures(queue, [own], _Invitation.hang_up)):
        keep_records()
    others = [invitation for invitation in willing.values() if invitation is not own]
    failures += ssh.failures(queue, others, _Invitation.hang_up)
    if len(failures) == len(willing):
        raise all_refused(failures)
    return failures


def _strike_off_the_rest(
    lookup: JobLookup, jobs: Sequence[JobRecord], queued: Mapping[str, _Invitation]
) -> list[JobRecord]:
    """Leave the jobs with only the hosts that have queued them, so that none waits for another."""
    struck, hosts = dict[str, JobRecord](), sorted(queued)
    with contextlib.suppress(AdmitError):
        for job in jobs:
            if lookup.store.keep_only_its_hosts((fewer := _only_on(job, hosts)).summary(None)):
                struck[job.id] = fewer
    if ids := list(struck):
        ssh.failures(lambda invitation: invitation.keep_only(ids, hosts), queued.values())
        with contextlib.suppress(AdmitError):
            keep_only(lookup, ids, hosts)
    return [struck.get(job.id, job) for job in jobs]


def keep_only(lookup: JobLookup, job_ids: Sequence[str], hosts: Collection[str]) -> None:
    """Take all but these hosts out of this host's records of some jobs."""
    for spool in JobFolder(lookup.machine.settings).spools_here:
        for record in filter(None, map(spool.record, job_ids)):
            spool.change(_only_on(record, hosts))
            if spool.is_open(record.id):
                spool.poke(record.id)


def _only_on(job: JobRecord, hosts: Collection[str]) -> JobRecord:
    return replace(job, offers=tuple(offer for offer in job.offers if offer.host in hosts))


def sound_out(
    machine: Machine, job: JobRecord, environment: Environment, addresses: Sequence[str]
) -> list[Offer | AdmitError]:
    """Ask each host whether it could run a job, and queue it on none."""
    parcel = _Parcel.of(machine, [job], environment, None)

    def ask(address: str) -> Offer:
        with contextlib.closing(_Invitation(machine, address)) as invitation:
            invitation.check(parcel)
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
    causes = " | ".join(dict.fromkeys(map(str, refusals[:_MOST_REFUSALS_SHOWN])))
    if (more := len(refusals) - _MOST_REFUSALS_SHOWN) > 0:
        causes += f" | and {more} more"
    status, *others = {refusal.exit_status for refusal in refusals}
    return AdmitError(f"no host took the {what}: {causes}", exit_status=None if others else status)
