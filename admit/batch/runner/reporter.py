"""A runner's dealings with Redis: reporting its jobs, taking them, and hearing of others' doings.

A job that several hosts have queued starts on the one that takes it. If Redis may have forgotten a
take, no host gets it until all have reported from their disks; see `lua/job_report.lua`.
"""

import contextlib
import time
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from admit.batch.records.answers import answer
from admit.batch.records.folder import JobFolder
from admit.batch.runner.verdicts import Facts
from admit.errors import ConfigError, StoreError
from admit.machine.machine import Machine
from admit.model.job import Attempt, Bid, Bids, JobRecord, Listing, Summary
from admit.model.runner_notice import RunnerNotice
from admit.util.users import current_user

if TYPE_CHECKING:
    from admit.store.bids import BidsByKind
    from admit.store.jobs import JobStore

_REPEATED_PER_BEAT = 400
"""How many reports on jobs in doubt all their hosts together repeat, however many those are."""


class JobReporter:
    """What Redis has been told of one runner's jobs, and what it has said. No method raises.

    With no Redis, every job is this host's and counts as reported.
    """

    def __init__(self, machine: Machine, host: str) -> None:
        self._machine, self._host = machine, host
        self._store: JobStore | None = None
        if machine.has_redis:
            from admit.store import bids, jobs

            self._store = jobs.JobStore(machine.connection, current_user())
            self._bids = bids.BidExchange(machine.connection, current_user())
        self._summaries: dict[str, Summary] = {}
        self._unreported: set[str] = set()
        self._in_doubt: dict[str, int] = {}
        """The jobs that wait for another host's answer, the latest heard of last, and how many
        hosts each has."""
        self._last_beat = ""
        self.listings: dict[str, Listing] = {}
        self.changed: set[str] = set()
        """The ids of the jobs that Redis has spoken of, for the runner to take out."""
        self.is_down = False

    def tell(self, summary: Summary) -> None:
        """Note how a job stands on disk, to be reported."""
        if self._store and self._summaries.get(summary.id) != summary:
            self._summaries[summary.id] = summary
            self._unreported.add(summary.id)

    def has_reported(self, job_id: str) -> bool:
        return job_id not in self._unreported

    def fall_silent_on(self, job_id: str) -> None:
        """Say no more of a job until the next `tell`."""
        self._summaries.pop(job_id, None)
        self._unreported.discard(job_id)
        self._in_doubt.pop(job_id, None)

    def forget(self, job_id: str) -> None:
        self.fall_silent_on(job_id)
        self.listings.pop(job_id, None)

    def facts_of(self, job: JobRecord, attempt: Attempt | None) -> Facts:
        """A job's facts, as far as Redis has a part in them."""
        return Facts(job, self._host, time.time(), attempt, self.listings.get(job.id), self.is_down)

    def take(self, job: JobRecord, attempt: Attempt | None, early: bool = False) -> bool:
        """Try to make the job this host's, to start, to close or, `early`, to preempt for.

        It also hears of a cancel.
        """
        if self._store and not self.is_down:
            with self._outage_noted():
                if listing := self._store.take(job.id, self._host, early):
                    self.listings[job.id] = listing
                    if not listing.is_sure:
                        self._unreported |= {job.id} & self._summaries.keys()
                    facts = self.facts_of(job, attempt)
                    return facts.may_take and not facts.is_on_offer
                self.listings.pop(job.id, None)
                self._unreported |= {job.id} & self._summaries.keys()
        return not self.facts_of(job, attempt).is_contested

    def give_back(self, job: JobRecord, attempt: Attempt | None) -> None:
        """Leave a job to its other hosts, if this one has taken it and has begun no attempt."""
        facts = self.facts_of(job, attempt)
        if self._store and facts.listing and facts.is_contested and not facts.is_on_offer:
            with self._outage_noted():
                if listing := self._store.give_back(facts.listing, self._host):
                    self._hear({job.id: listing})

    def exchange_bids(self, runner_id: str, bids: Iterable[Bid]) -> "BidsByKind":
        if self._store and not self.is_down:
            with self._outage_noted():
                return self._bids.exchange(runner_id, Bids(self._host, tuple(bids)))
        return {}

    def report(self) -> None:
        if self._store and self._unreported and not self.is_down:
            with self._outage_noted():
                summaries = {job_id: self._summaries[job_id] for job_id in self._unreported}
                self._hear(listings := self._store.report(self._host, summaries))
                self._store.ask({job_id: found.unheard for job_id, found in listings.items()})
                self._unreported.clear()

    def beat(self, notice: RunnerNotice) -> None:
        """Show that the runner is alive, hear the news, and answer questions."""
        if not self._store:
            return
        with self._outage_noted():
            news = self._store.beat(notice, self._last_beat)
            self._last_beat, self.is_down = news.time, False
            self._machine.note_outage(None)
            ours = self._summaries.keys()
            self._unreported |= ours & news.asked_about if news.unbroken else ours
            # Redis may evict a question, or the answers so far, and tell nobody.
            self._unreported.update(self._share_of_those_in_doubt())
            self._hear(self._store.read(ours & news.changed))
            if others := [job_id for job_id in news.asked_about if job_id not in ours]:
                with contextlib.suppress(ConfigError):  # it is asked again
                    answer(JobFolder(self._machine.settings), self._store, self._host, others)
        self.report()

    def leave(self, runner_id: str) -> None:
        if self._store:
            with self._outage_noted():
                self._store.leave(runner_id)
        self._last_beat = ""

    def _hear(self, listings: dict[str, Listing]) -> None:
        self.listings |= listings
        self.changed.update(listings)
        for job_id, found in listings.items():
            self._in_doubt.pop(job_id, None)
            if not found.is_sure:
                self._in_doubt[job_id] = max(len(found.summary.keepers), 2)

    def _share_of_those_in_doubt(self) -> Iterator[str]:
        """Those to report again now. While one host is down, all the others do so at every beat."""
        reports = 0
        for job_id, hosts in self._in_doubt.items():
            if (reports := reports + hosts) > _REPEATED_PER_BEAT:
                return
            yield job_id

    @contextlib.contextmanager
    def _outage_noted(self) -> Iterator[None]:
        try:
            yield
        except StoreError as outage:
            self._machine.note_outage(outage, "jobs that other hosts have too will wait")
            self.is_down, self._last_beat = True, ""  # everything is reported again afterwards
