"""Finding a user's submitted jobs, and how each stands, from this host's disk and from Redis."""

import functools
import re
import shlex
import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from admit.batch.records import sweep_standing
from admit.batch.records.folder import WRITTEN_OFF, JobFolder
from admit.batch.records.found_job import FoundJob as FoundJob
from admit.errors import AdmitError, BadRequest, StoreDown
from admit.machine.machine import Machine
from admit.manage.cancel import claims_beginning, is_id_beginning, my_claims, only_one
from admit.model import job as model
from admit.model.claim import ID_PATTERN
from admit.model.job import Attempt, JobRecord, Listing, Summary
from admit.util.portable_text import portable
from admit.util.text import quoted
from admit.util.users import current_user

if TYPE_CHECKING:
    from admit.batch.records.past_jobs import PastJobs
    from admit.store.jobs import JobStore
    from admit.sweep.status import SweepStatus

_MOST_IDS_NAMED = 5


class NoSuchJob(AdmitError):
    """No job has this id or name."""


class JobLookup:
    """Reads the current user's jobs. It loads redis-py only for a job that needs it."""

    def __init__(self, machine: Machine) -> None:
        self.machine, self.host = machine, machine.settings.host
        self.folder = JobFolder(machine.settings)
        self._past: PastJobs | None = None
        self._outages = 0

    @functools.cached_property
    def store(self) -> "JobStore":
        from admit.store.jobs import JobStore

        return JobStore(self.machine.connection, current_user())

    def is_here(self, host: str) -> bool:
        """Whether a job's host is this one, by its present name or an earlier one."""
        return host == self.host or any(spool.host == host for spool in self.folder.spools_here)

    def is_only_here(self, job: FoundJob) -> bool:
        return all(map(self.is_here, job.hosts))

    def read(
        self, wanted: Mapping[str, Sequence[str]] | Iterable[str], tolerate_outage: bool = False
    ) -> dict[str, FoundJob]:
        """The jobs with these ids that can be found. A mapping gives the hosts that have each.

        It asks the hosts of any job that Redis has lost, or is unsure of, to report on it. It also
        repeats a cancel that this disk has and Redis has lost. An id may be that of a wait for a
        sweep: see `sweep_standing.py`.
        """
        hosts = wanted if isinstance(wanted, Mapping) else dict.fromkeys(wanted, ())
        sweeps = {i: name for i in hosts if (name := sweep_standing.sweep_in(i))}
        found = self._read_jobs({i: hosts[i] for i in hosts if i not in sweeps}, tolerate_outage)
        try:
            by_name = {name: self._read_sweep(name) for name in set(sweeps.values())}
        except StoreDown as outage:
            for name in sweeps.values():
                _sighting(name).forget_silence()
            if not tolerate_outage:
                raise
            self.machine.note_outage(outage, "how sweeps stand is not known meanwhile")
            return found
        for wait_id, name in sweeps.items():
            sweep = by_name[name]
            found[wait_id] = replace(sweep, summary=replace(sweep.summary, id=wait_id))
        return found

    def sweep(self, name: str) -> FoundJob:
        """A whole sweep of the user's, as if it were one job. In an outage it counts as running."""
        found = self.read([model.part_name(name)], tolerate_outage=True)
        return next(iter(found.values()), None) or self._as_job(name, None, may_go_on=True)

    def unfinished_parts(self, name: str) -> list[FoundJob]:
        return [job for job in self.unfinished() if job.part_in == name]

    def _read_sweep(self, name: str) -> FoundJob:
        from admit.sweep.state.notice import notice_of
        from admit.sweep.status import read_sweep

        if (notice := notice_of(self.machine.folder, current_user(), name)) and notice.alive:
            return self._as_job(name, None, may_go_on=True)  # its journal may be slow to read
        seen, parts, may_go_on = _sighting(name), [], True
        if sweep_standing.is_at_rest(sweep := read_sweep(self.machine, current_user(), name)):
            parts = [job for job in self.read(seen.parts).values() if not job.is_over]
            parts = parts or self.unfinished_parts(name)
            seen.parts = {part.id: part.hosts for part in parts}
            if not parts:  # the last of them may have finished the sweep since it was read
                sweep = read_sweep(self.machine, current_user(), name)
                may_go_on = sweep_standing.is_silent(sweep)
        if parts or not (may_go_on and sweep_standing.is_at_rest(sweep)):
            seen.forget_silence()
        elif seen.note_silence(time.monotonic()):  # a killed sweep's trials may still be going
            may_go_on = any(claim.sweep == name for claim in my_claims(self.machine))
        return replace(self._as_job(name, sweep, may_go_on), parts=tuple(parts))

    def _as_job(self, name: str, sweep: "SweepStatus | None", may_go_on: bool) -> FoundJob:
        from admit.sweep.wording import tally

        attempt = sweep_standing.as_attempt(sweep, may_go_on, self.host, now := time.time())
        about = model.part_name(name), current_user(), tally(sweep.counts) if sweep else "a sweep"
        return FoundJob(Summary(*about, now, (self.host,), attempt), None, None, False, False, ())

    def _read_jobs(
        self, hosts: Mapping[str, Sequence[str]], tolerate_outage: bool
    ) -> dict[str, FoundJob]:
        found = self._from_disk(hosts)
        on_disk = {job_id: found.get(job_id) for job_id in hosts}
        elsewhere = [i for i, job in on_disk.items() if not job or not self._is_told_by_disk(job)]
        if not elsewhere or not self.machine.has_redis:
            return found
        try:
            listings = self.store.read(elsewhere)
            for job_id in elsewhere:
                job = _joined(on_disk[job_id], listings.get(job_id))
                if job and job.has_unlisted_cancel:
                    self.store.cancel(job.summary, current_user(), forced=False)
                    job = _joined(on_disk[job_id], self.store.read([job_id]).get(job_id))
                if job:
                    found[job_id] = job
            self.store.ask({i: found[i].unheard if i in found else hosts[i] for i in elsewhere})
        except StoreDown as outage:
            if not tolerate_outage:
                raise
            self._note_outage(outage)
        return found

    @property
    def past(self) -> "PastJobs":
        """The user's jobs, as of the last `look_again` or else of this property's first use."""
        return self._past or self.look_again()

    def look_again(self, at_every_record: bool = False) -> "PastJobs":
        """The user's jobs as they are now. In an outage, it warns and gives those on this disk.

        With `at_every_record` it lists this disk's folders in full, and asks Redis for no news.
        """
        from admit.batch.records.past_jobs import PastJobs
        from admit.batch.records.sources import Sources

        def read(job_ids: Collection[str]) -> tuple[dict[str, FoundJob], bool]:
            outages = self._outages
            return self.read(job_ids, tolerate_outage=True), self._outages > outages

        store = self.store if self.machine.has_redis and not at_every_record else None
        sources = Sources(self.folder, store, is_thorough=at_every_record)
        if sources.outage:
            self._note_outage(sources.outage)
        self._past = PastJobs(sources, read, self.machine.say)
        return self._past

    def unfinished(self) -> list[FoundJob]:
        """The user's jobs that are not over now, oldest first."""
        return self.look_again().unfinished()

    def find(self, typed: str) -> FoundJob:
        """The job with this id, beginning of an id, id of a claim, or name."""
        if job := self.find_by_id(typed) or self.find_by_name(typed):
            return job
        if self.machine.has_redis:
            self.store.epoch()  # in an outage, that is the cause
        raise NoSuchJob(f"you have no job {quoted(typed)}", "see `admit jobs`")

    def newest(self) -> FoundJob:
        """The job that the user submitted last."""
        if not (job := self.past.newest()):
            raise NoSuchJob("you have no job", "`admit submit -- COMMAND` queues one")
        return job

    def find_own(self, typed: str) -> FoundJob:
        return own(self.find(typed))

    def latest_try(self, job: FoundJob) -> FoundJob:
        """A job that has not succeeded is followed to its last retry. Any other is itself."""
        while job.is_over and job.state != model.DONE and (retries := self.retries_of([job])):
            job = retries[job.id]
        return job

    def retries_of(self, jobs: Iterable[FoundJob]) -> dict[str, FoundJob]:
        """By the id of each of these jobs that has one, the retry that has taken its place."""
        ids = {job.id for job in jobs}
        return retries_among(self.past.retries_of(ids)) if ids else {}

    def address_of(self, host: str, job: FoundJob | None) -> str | None:
        """How to reach a job's host, if the user has named it. A name from Redis won't do."""
        if job and job.record and (offer := job.record.offer_to(host)):
            return offer.address
        settings = self.machine.settings
        named = (*settings.hosts, *settings.on)
        return next((a for a in named if host in _names_in(a)), None)

    def require_address(self, host: str, job: FoundJob, arguments: str) -> str:
        """Like `address_of`, but raise with the command that would do the same by hand."""
        if address := self.address_of(host, job):
            return address
        command = f"ssh -- {shlex.quote(host)} admit {arguments}"
        raise AdmitError(
            f"{job.id} is on {host}, which is not among your hosts", f"run `{command}`"
        )

    def find_by_id(self, typed: str) -> FoundJob | None:
        beginning = typed.strip().lower()
        if not is_id_beginning(beginning):
            return None
        if re.fullmatch(ID_PATTERN, beginning) and (found := self.read([beginning], True)):
            return found[beginning]
        ids = set(self.past.ids_beginning(beginning, _MOST_IDS_NAMED))
        ids = ids or {claim.job for claim in claims_beginning(self.machine, beginning) if claim.job}
        if ids:
            return next(iter(self.read([only_one(beginning, sorted(ids))]).values()), None)
        return self.past.with_claim(beginning) if re.fullmatch(ID_PATTERN, beginning) else None

    def find_by_name(self, typed: str) -> FoundJob | None:
        """The one unfinished job so named, or with none the newest."""
        named = self.past.named(typed.strip())
        if len(unfinished := [job for job in named if not job.is_over]) > 1:
            some = ", ".join(job.id for job in unfinished[:3])
            raise BadRequest(
                f"{len(unfinished):,} of your unfinished jobs are named {quoted(typed)}",
                f"give an id, such as {some}",
            )
        return (unfinished or named)[-1] if named else None

    def _note_outage(self, outage: StoreDown) -> None:
        self._outages += 1
        self.machine.note_outage(outage, "only this host's jobs are known meanwhile")

    def _from_disk(self, job_ids: Collection[str]) -> dict[str, FoundJob]:
        stored = self.folder.records_of(job_ids)
        attempts = self.folder.latest_attempts(stored) if stored else {}
        return {i: self._as_found(stored[i], attempts[i]) for i in job_ids if i in stored}

    def _as_found(self, record: JobRecord, attempt: Attempt | None) -> FoundJob:
        log = None if record.log else portable(self.folder.default_log(record.id))
        if log and any(o.log != log and self.is_here(o.host) for o in record.offers):
            offers = (replace(o, log=log) if self.is_here(o.host) else o for o in record.offers)
            record = replace(record, offers=tuple(offers))  # `state_dir` has been moved
        cancelled = self.folder.is_cancelled(record.id)
        forced = cancelled and self.folder.has_mark(record.id, WRITTEN_OFF)
        return FoundJob(record.summary(attempt), record, None, bool(attempt), cancelled, (), forced)

    def _is_told_by_disk(self, job: FoundJob) -> bool:
        return self.is_only_here(job) or bool(job.attempt and job.attempt.is_last)


def own(job: FoundJob) -> FoundJob:
    """The job, unless it is another user's."""
    if job.summary.user != current_user():
        raise AdmitError(f"{job.id} is {job.summary.user}'s", "name a job of yours")
    return job


def retries_among(jobs: Iterable[FoundJob]) -> dict[str, FoundJob]:
    """By a job's id, the retry that has taken its place: one that succeeded, or else the newest."""
    retries = (job for job in jobs if job.summary.retry_of and job.state != model.CANCELLED)
    ordered = sorted(retries, key=lambda job: (job.state == model.DONE, job.summary.submitted_at))
    return {str(job.summary.retry_of): job for job in ordered if job.summary.retry_of != job.id}


@functools.cache
def _sighting(name: str) -> sweep_standing.Sighting:
    """It outlasts a `JobLookup`, of which a runner makes one each second."""
    return sweep_standing.Sighting()


def _names_in(address: str) -> tuple[str, str]:
    """The names that a host at `me@node1.lab` may have in the pool."""
    full = address.rpartition("@")[2]
    return full, full.partition(".")[0]


def _joined(on_disk: FoundJob | None, listing: Listing | None) -> FoundJob | None:
    if not listing:
        return on_disk and replace(on_disk, unheard=on_disk.hosts)
    if not on_disk:
        return FoundJob(listing.summary, None, listing, False, False, listing.unheard)
    job = replace(on_disk, listing=listing, unheard=listing.unheard)
    if model.progress_of(listing.summary.attempt) > model.progress_of(job.attempt):
        return replace(job, summary=listing.summary)
    if not job.attempt:  # a host that failed to queue it has been struck off
        return replace(job, summary=replace(job.summary, hosts=listing.summary.hosts))
    return job
