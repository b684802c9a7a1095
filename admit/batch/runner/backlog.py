"""Where each of a runner's open jobs stands, and what must happen to it next.

`review` works that out from the disk and from what Redis last said, never from an earlier review.
So a runner that starts after a kill or a reboot needs no steps of its own: it reviews every job.
"""

import heapq
import os
import time
from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple

from admit.batch.folder import JobFolder
from admit.batch.runner.board import Board, is_contested
from admit.batch.runner.hook_queue import HookQueue
from admit.batch.runner.lines import Lines
from admit.batch.spool import OPEN, Spool
from admit.batch.tracker import Tracker
from admit.errors import AdmitError, Unavailable
from admit.machine.machine import Machine
from admit.model.job import (
    CANCELLED,
    DONE,
    FAILED,
    KEEP_RECORD_SECONDS,
    LOST,
    QUEUED,
    RUNNING,
    SKIPPED,
    Attempt,
    JobRecord,
)
from admit.model.timings import GRACE_SECONDS
from admit.util import processes
from admit.util.units import format_duration

_RETRY_SECONDS = 1.0
_MOST_WITHOUT_GPU = max(os.cpu_count() or 0, 16)


class Verdict(NamedTuple):
    """How a job ends without starting."""

    state: str
    reason: str | None = None
    exit_status: int | None = None


class Backlog:
    """A spool's open jobs. Each is running, in `lines`, in `to_start`, in `to_close`, or held."""

    def __init__(self, machine: Machine, folder: JobFolder, spool: Spool, board: Board) -> None:
        self._machine, self._folder, self._spool, self._board = machine, folder, spool, board
        self._host = machine.settings.host
        self.jobs: dict[str, JobRecord] = {}
        self.attempts: dict[str, Attempt | None] = {}
        self.running: dict[str, Attempt] = {}
        self.lines = Lines(machine)
        self.to_start: dict[str, JobRecord] = {}
        """Ready, and in need of no GPU."""
        self.to_close: dict[str, Verdict] = {}
        self.hooks = HookQueue(folder, spool)
        self.to_review: set[str] = set()
        self._timers: list[tuple[float, str]] = []
        self._timer_of: dict[str, float] = {}
        self._dependents: defaultdict[str, set[str]] = defaultdict(set)
        self._ended_elsewhere: dict[str, tuple[str, float]] = {}
        """The state and the end of each dependency that ended in another spool."""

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
        self.to_review |= self._board.changed
        self._board.changed.clear()
        while self.to_review:
            job_id = self.to_review.pop()
            try:
                self.review(job_id)
            except (AdmitError, OSError) as error:
                self._machine.say(f"job {job_id}: {error}")
                self.review_at(time.time() + _RETRY_SECONDS, job_id)

    def review_at(self, moment: float, job_id: str) -> None:
        if moment < self._timer_of.get(job_id, float("inf")):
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
            for found in Tracker(self._machine).read(elsewhere, tolerate_outage=True).values():
                if found.is_over:
                    self._ended_elsewhere[found.id] = found.state, found.ended_at or time.time()
                    self.to_review |= self._dependents.pop(found.id)

    def review(self, job_id: str) -> None:
        self.withdraw(job_id)
        if not (job := self.jobs.get(job_id) or self._load(job_id)):
            self._forget(job_id)
            return
        listing = self._board.listings.get(job_id)
        attempt = self._folder.latest_attempt(job_id)
        if attempt.host != self._host if attempt else listing and listing.summary.attempt:
            self._leave_to_another_host(job)
            return
        if listing and listing.cancelled_by and not self._folder.is_cancelled(job_id):
            self._folder.ask_to_cancel([job_id])
        if attempt and attempt.state == RUNNING:
            attempt = self._unless_lost(job, attempt)
        self.attempts[job_id] = attempt
        self._board.tell(job.summary(attempt))
        if attempt:
            self.hooks.note(job, attempt)
        if not attempt or attempt.state == QUEUED:
            self._place(job, attempt)
        elif attempt.state == RUNNING:
            self.running[job_id] = attempt
            if attempt.claim and self._folder.is_cancelled(job_id):
                self._cancel_claim(attempt.claim)
        else:
            self.to_review |= self._dependents.pop(job_id, set())
            if self._board.has_reported(job_id):
                self._spool.close(job_id)
                self._forget(job_id)

    def withdraw(self, job_id: str) -> None:
        """Hold a job until its next review."""
        self.lines.remove(job_id)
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

    def _place(self, job: JobRecord, attempt: Attempt | None) -> None:
        """Put a queued job where it belongs."""
        if not self._board.may_take(job, attempt):
            return
        if self._folder.is_cancelled(job.id):
            self.to_close[job.id] = Verdict(CANCELLED)
        elif is_contested(job, attempt) and time.time() > job.submitted_at + KEEP_RECORD_SECONDS:
            self.to_close[job.id] = Verdict(LOST, "too old to be sure that no other host ran it")
        elif (since := self._ready_since(job, attempt)) is None:
            pass
        elif not job.needs_gpu:
            self.to_start[job.id] = job
        else:
            on_offer = self._board.is_on_offer(job, attempt)
            self.lines.add(job, since, is_contested(job, attempt), on_offer)
            if job.request.max_wait is not None:
                self._give_up_if_due(job, since, job.request.max_wait)

    def _ready_since(self, job: JobRecord, attempt: Attempt | None) -> float | None:
        """From when a job may begin. None if not yet, or never."""
        moments = [
            job.queued_at or job.submitted_at,
            attempt.ended_at if attempt else None,
            job.begin_at,
        ]
        waits = False
        for dependency in job.after:
            if not (ended := self._ending_of(dependency.id)):
                self._dependents[dependency.id].add(job.id)
                waits = True
            elif dependency.must_succeed and ended[0] != DONE:
                how = "failed" if ended[0] == FAILED else f"was {ended[0]}"
                self.to_close[job.id] = Verdict(SKIPPED, f"{dependency.id} {how}")
                return None
            else:
                moments.append(ended[1])
        if job.begin_at and job.begin_at > time.time():
            self.review_at(job.begin_at, job.id)
            return None
        return None if waits else max(filter(None, moments))

    def _ending_of(self, job_id: str) -> tuple[str, float] | None:
        attempt = self._folder.latest_attempt(job_id)
        if attempt and attempt.is_last:
            return attempt.state, attempt.ended_at or 0
        return self._ended_elsewhere.get(job_id)

    def _give_up_if_due(self, job: JobRecord, since: float, patience: float) -> None:
        """Apply `--max-wait`. Each job gets a moment for a card to clear or another host to act."""
        now, line = time.time(), self.lines.line_of(job.id)
        if now < (deadline := since + max(patience, GRACE_SECONDS)):
            self.review_at(deadline, job.id)
        elif not (line and line.is_held_up):
            self.review_at(now + _RETRY_SECONDS, job.id)
        else:
            within = f"within {format_duration(patience)}" if patience else "at once"
            self.go_without_gpu(job, Unavailable(f"can't get {job.request.wants()} {within}"))

    def go_without_gpu(self, job: JobRecord, error: AdmitError) -> None:
        """Run a job on the CPU if it allows that, and else fail it."""
        self.withdraw(job.id)
        if job.request.fallback:
            self.to_start[job.id] = job
        else:
            self.to_close[job.id] = Verdict(FAILED, error.cause, error.exit_status)

    def _unless_lost(self, job: JobRecord, attempt: Attempt) -> Attempt:
        """The attempt as it runs or, if nothing is left to write its ending, as lost."""
        if processes.is_alive(attempt.supervisor):
            return attempt
        if attempt.claim in self._machine.folder.scan().holders:
            return attempt  # its stand-in is looking after it
        if (latest := self._folder.latest_attempt(job.id)) != attempt and latest:
            return latest  # its supervisor has only just finished
        state = QUEUED if attempt.tries <= job.retries else LOST
        reason = "its host restarted or its supervisor was killed, so how it ended is not known"
        if self._folder.is_cancelled(job.id):
            state, reason = CANCELLED, ""
        attempt = replace(
            attempt, state=state, ended_at=time.time(), ending="died", reason=reason or None
        )
        self._folder.end_attempt(job.id, attempt)
        return attempt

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
        self._board.forget(job_id)
