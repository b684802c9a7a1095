"""Where each of a runner's open jobs stands, and what must happen to it next.

`review` gathers facts from the disk and from what Redis last said, never from an earlier review,
and `verdicts.py` decides. So a runner that starts after a kill or a reboot only reviews every job.
"""

import heapq
import math
import os
import time
from collections import defaultdict
from dataclasses import replace

from admit.batch.records.folder import JobFolder
from admit.batch.records.holds import Holds, why_held
from admit.batch.records.lookup import JobLookup
from admit.batch.records.spool import OPEN, Spool
from admit.batch.runner import verdicts
from admit.batch.runner.groups import JobGroups
from admit.batch.runner.hook_queue import HookQueue
from admit.batch.runner.reporter import JobReporter
from admit.errors import AdmitError
from admit.machine.machine import Machine
from admit.model.job import QUEUED, RUNNING, Attempt, JobRecord
from admit.util import processes

_MOST_WITHOUT_GPU = max(os.cpu_count() or 0, 16)


class Backlog:
    """A spool's open jobs. Each is running, in `groups`, in `to_start`, in `to_close`, or held."""

    def __init__(
        self, machine: Machine, folder: JobFolder, spool: Spool, reporter: JobReporter
    ) -> None:
        self._machine, self._folder, self._spool, self._reporter = machine, folder, spool, reporter
        self._host = machine.settings.host
        self.jobs: dict[str, JobRecord] = {}
        self.attempts: dict[str, Attempt | None] = {}
        self.running: dict[str, Attempt] = {}
        self.groups = JobGroups(machine)
        self.to_start: dict[str, JobRecord] = {}
        """Ready, and in need of no GPU."""
        self.to_close: dict[str, verdicts.Close] = {}
        self.holds = Holds()
        self.hooks = HookQueue(folder, spool)
        self.to_review: set[str] = set()
        self._timers: list[tuple[float, str]] = []
        self._timer_of: dict[str, float] = {}
        self._dependents: defaultdict[str, set[str]] = defaultdict(set)
        self._ended_elsewhere: dict[str, tuple[str, float]] = {}
        """The state and the end of each dependency that ended in another spool."""
        self._passed_on: dict[str, tuple[str, ...]] = {}
        """What each of those passes on."""

    @property
    def queued(self) -> int:
        return sum(not attempt or attempt.state == QUEUED for attempt in self.attempts.values())

    @property
    def room_without_gpu(self) -> int:
        """How many more jobs may start that have no claim to bound their number."""
        jobs = (self.jobs.get(i) for i, attempt in self.running.items() if not attempt.claim)
        return max(_MOST_WITHOUT_GPU - sum(not (job and job.sweep) for job in jobs), 0)

    def next_without_gpu(self, most: int) -> list[JobRecord]:
        """The jobs of `to_start` that may start now, the earliest first.

        A sweep's part needs no room, since its trials' claims bound what it starts.
        """
        parts = [job for job in self.to_start.values() if job.sweep]
        others = (job for job in self.to_start.values() if not job.sweep)
        room = min(self.room_without_gpu, most)
        return parts + heapq.nsmallest(room, others, lambda job: job.submitted_at)

    def reload(self, job_ids: list[str]) -> None:
        """Have these jobs' records read again."""
        for job_id in job_ids:
            self.jobs.pop(job_id, None)
        self.to_review.update(job_ids)

    def review_what_is_due(self) -> None:
        while self._timers and self._timers[0][0] <= time.time():
            moment, job_id = heapq.heappop(self._timers)
            if self._timer_of.get(job_id) == moment:
                del self._timer_of[job_id]
                self.to_review.add(job_id)
        self.to_review |= self._reporter.changed
        self._reporter.changed.clear()
        while self.to_review:
            job_id = self.to_review.pop()
            try:
                self.review(job_id)
            except (AdmitError, OSError) as error:
                self._machine.say(f"job {job_id}: {error}")
                self.review_at(time.time() + verdicts.RETRY_SECONDS, job_id)

    def review_at(self, moment: float, job_id: str) -> None:
        if moment < self._timer_of.get(job_id, math.inf):
            self._timer_of[job_id] = moment
            heapq.heappush(self._timers, (moment, job_id))

    def look_around(self) -> None:
        """Find what sends no word: a supervisor's death, or the end of another spool's job."""
        running = self.running.items()
        self.to_review.update(i for i, a in running if not processes.is_alive(a.supervisor))
        elsewhere = {}
        for job_id in self._dependents.keys() - self.jobs.keys():
            waiting = (self.jobs[i] for i in self._dependents[job_id] if i in self.jobs)
            if job := next(waiting, None):
                elsewhere[job_id] = next(d.hosts for d in job.after if d.id == job_id)
            else:
                del self._dependents[job_id]
        if elsewhere:
            for found in JobLookup(self._machine).read(elsewhere, tolerate_outage=True).values():
                if found.is_over:
                    self._ended_elsewhere[found.id] = found.state, found.ended_at or time.time()
                    self._passed_on[found.id] = found.attempt.passes_on if found.attempt else ()
                    self.to_review |= self._dependents.pop(found.id)

    def review(self, job_id: str) -> None:
        """Gather a job's facts, and carry out the verdict on them."""
        self.withdraw(job_id)
        if not (job := self.jobs.get(job_id) or self._load(job_id)):
            self._forget(job_id)
            return
        verdict = verdicts.decide(facts := self._facts_of(job))
        if isinstance(verdict, verdicts.Leave):
            self._leave_to_another_host(job)
            return
        if facts.is_cancelled and not self._folder.is_cancelled(job_id):  # only Redis has it
            self._folder.ask_to_cancel([job_id])
        if isinstance(verdict, verdicts.TakeForLost):
            self._folder.end_attempt(job_id, verdict.attempt)
            self.to_review.add(job_id)
            return
        self.attempts[job_id] = attempt = facts.attempt
        self._reporter.tell(job.summary(attempt))
        if attempt:
            self.hooks.note(job, attempt)
        is_ready = isinstance(verdict, verdicts.Queue | verdicts.StartWithoutGpu)
        if self.holds.pop(job_id, None) and is_ready and self.hold_if_code_changed(job):
            return
        match verdict:
            case verdicts.Hold(awaits, moment):
                for dependency in awaits:
                    self._dependents[dependency].add(job_id)
                self.review_at(moment or math.inf, job_id)
            case verdicts.Queue(since, moment):
                self.groups.add(facts, since)
                self.review_at(moment or math.inf, job_id)
            case verdicts.StartWithoutGpu() | verdicts.Close():
                self.set_aside(job, verdict)
            case verdicts.Watch(claim_to_cancel):
                assert attempt
                self.running[job_id] = attempt
                if claim_to_cancel:
                    self._cancel_claim(claim_to_cancel)
            case verdicts.Retire():
                self.to_review |= self._dependents.pop(job_id, set())
                if self._reporter.has_reported(job_id):
                    self._spool.close(job_id)
                    self._forget(job_id)

    def written_before(self, job: JobRecord) -> tuple[str, ...]:
        """What the job's last attempt and the jobs that it waited for have passed on."""
        names = set((attempt.written or ()) if (attempt := self.attempts.get(job.id)) else ())
        for dependency in job.after:
            ended = self._folder.latest_attempt(dependency.id)
            is_here = ended and ended.is_last
            names.update(
                ended.passes_on if ended and is_here else self._passed_on.get(dependency.id, ())
            )
        return tuple(sorted(names))

    def hold_if_code_changed(self, job: JobRecord) -> bool:
        """Hold a job that is about to start, if it must wait for a file. Returns whether so."""
        if not job.may_be_held:
            return False
        terms = job, self._spool.input(job.id), self.written_before(job)
        if why := why_held(self._machine.settings, *terms):
            self.withdraw(job.id)
            self.holds[job.id] = why
            self.review_at(self.holds.look_again_at, job.id)
        return bool(why)

    def set_aside(self, job: JobRecord, verdict: verdicts.StartWithoutGpu | verdicts.Close) -> None:
        """Leave a job for the runner to start with no GPU, or to close."""
        self.withdraw(job.id)
        if isinstance(verdict, verdicts.Close):
            self.to_close[job.id] = verdict
        else:
            self.to_start[job.id] = job

    def _facts_of(self, job: JobRecord) -> verdicts.Facts:
        attempt = self._folder.latest_attempt(job.id)
        facts = self._reporter.facts_of(job, attempt)
        is_cancelled = bool(facts.listing and facts.listing.cancelled_by)
        facts = replace(facts, is_cancelled=is_cancelled or self._folder.is_cancelled(job.id))
        if not attempt or attempt.state == QUEUED:
            if facts.is_cancelled or not facts.may_take:
                return facts  # its dependencies make no difference, and there may be a thousand
            ended = {d.id: ending for d in job.after if (ending := self._ending_of(d.id))}
            is_held_up = job.request.max_wait is not None and self.groups.is_held_up(facts)
            return replace(facts, dependencies=ended, is_held_up=is_held_up)
        if attempt.state == RUNNING and self._is_supervised(attempt):
            return replace(facts, is_supervised=True)
        # Read a running attempt again, since its supervisor may only just have written the ending.
        is_outdated = attempt.state == RUNNING and self._folder.latest_attempt(job.id) != attempt
        return self._facts_of(job) if is_outdated else facts

    def _is_supervised(self, attempt: Attempt) -> bool:
        if processes.is_alive(attempt.supervisor):
            return True
        return attempt.claim in self._machine.folder.scan().holders  # its stand-in holds that

    def withdraw(self, job_id: str) -> None:
        """Hold a job until its next review."""
        self.groups.remove(job_id)
        for place in (self.running, self.to_start, self.to_close):
            place.pop(job_id, None)

    def _cancel_claim(self, claim_id: str) -> None:
        folder = self._machine.folder
        folder.cancel(claim_id)
        scan = folder.scan()
        if claim_id not in scan.holders and claim_id not in scan.dead:  # it has just been released
            folder.remove_all_of(claim_id)

    def _load(self, job_id: str) -> JobRecord | None:
        if not self._spool.is_open(job_id):
            return None
        if job := self._spool.record(job_id):
            self.jobs[job_id] = job
        else:
            self._machine.say(f"the record of {job_id} is damaged, so it can't be run")
            self._spool.close(job_id)
        return job

    def _ending_of(self, job_id: str) -> tuple[str, float] | None:
        attempt = self._folder.latest_attempt(job_id)
        if attempt and attempt.is_last:
            return attempt.state, attempt.ended_at or 0
        return self._ended_elsewhere.get(job_id)

    def _leave_to_another_host(self, job: JobRecord) -> None:
        """Drop this copy of a job that has an attempt elsewhere. Its submitter keeps the record."""
        if job.origin == self._host:
            self._spool.close(job.id)
        else:
            self._spool.delete(OPEN, job.id)
        self._forget(job.id)

    def _forget(self, job_id: str) -> None:
        self.jobs.pop(job_id, None)
        self.attempts.pop(job_id, None)
        self.holds.pop(job_id, None)
        self._reporter.forget(job_id)
