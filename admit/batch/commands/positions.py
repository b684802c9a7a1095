"""A submitted job's place in the queue."""

import contextlib
import functools
import time
from collections.abc import Sequence
from dataclasses import replace

from admit.batch.commands.reasons import Reasons
from admit.batch.records.lookup import FoundJob, JobLookup
from admit.errors import StoreDown
from admit.machine.fair_share import with_standings
from admit.model.claim import Claim
from admit.model.job import QUEUED
from admit.model.policy import Policy
from admit.planner import queue
from admit.util.users import current_user
from admit.views.recent_use import pool_policy


class Positions:
    def __init__(self, lookup: JobLookup, reasons: Reasons) -> None:
        self._lookup, self._machine, self._reasons = lookup, lookup.machine, reasons
        self._queues: dict[str, HostQueue] = {}

    def of(self, job: FoundJob) -> int | None:
        """One more than the requests that are ahead of it now, on the host that has the fewest."""
        if job.state != QUEUED or job.is_starting or self._reasons.held_by(job):
            return None
        return 1 + min(self._queue_of(host).count_ahead(job) for host in job.hosts)

    def _queue_of(self, host: str) -> "HostQueue":
        if host not in self._queues:
            policy, folder = self._pool_policy, self._machine.folder
            if host == self._lookup.host:
                policy = with_standings(folder, folder.scan(), policy)
            waiters = [claim for claim in self._reasons.waiters if claim.host == host]
            jobs = [job for job in self._queued if host in job.hosts]
            self._queues[host] = HostQueue(waiters, jobs, policy)
        return self._queues[host]

    @functools.cached_property
    def _pool_policy(self) -> Policy:
        if self._machine.has_redis:
            with contextlib.suppress(StoreDown):
                return pool_policy(self._machine)
        return Policy()

    @functools.cached_property
    def _queued(self) -> list[FoundJob]:
        known = self._reasons.known
        known |= {job.id: job for job in self._lookup.past.unfinished()}
        return [
            j for j in list(known.values()) if j.state == QUEUED and not self._reasons.held_by(j)
        ]


class HostQueue:
    """One host's waiters and this user's ready jobs there, most of which have no waiter yet."""

    def __init__(self, waiters: Sequence[Claim], jobs: Sequence[FoundJob], policy: Policy) -> None:
        self._rank = functools.partial(queue.rank, policy=policy, now=time.time())
        self._own_waiters = {c.job: c for c in waiters if c.job and c.user == current_user()}
        self._own = [self._rank_among_own(job) for job in jobs]
        self._others: list[tuple[queue.Rank, int]] = []
        """Each rank, and how many requests have it."""
        for claim in waiters:
            if not (claim.job and claim.user == current_user()):
                # Of the jobs that one waiter stands for, only the first is promoted.
                behind = self._rank(claim.changed(oldest_at=None)), claim.wait.count - 1
                self._others += (self._rank(claim), 1), behind

    def count_ahead(self, job: FoundJob) -> int:
        rank, among_own = self._rank(self._waiter_for(job)), self._rank_among_own(job)
        others = sum(count for other, count in self._others if other < rank)
        return others + sum(own < among_own for own in self._own)

    def _rank_among_own(self, job: FoundJob) -> queue.Rank:
        """A user's like jobs start in the order of submission, whenever each became ready."""
        rank = self._rank(self._waiter_for(job))
        since = job.record.place if job.record else job.summary.submitted_at
        return rank._replace(since=since, id=job.id)

    def _waiter_for(self, job: FoundJob) -> Claim:
        """The job's waiter, or one like that which it will have."""
        if job.id in self._own_waiters:
            return self._own_waiters[job.id]
        claim = Claim(job.id, user=job.summary.user, since=job.summary.submitted_at)
        if record := job.record:
            return replace(claim, request=record.request, since=record.arrived_at)
        return claim
