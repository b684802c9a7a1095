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
from admit.batch.runner.caps import Caps
from admit.batch.runner.groups import JobGroups
from admit.batch.runner.hook_queue import HookQueue
from admit.batch.runner.liveness import Liveness
from admit.batch.runner.reporter import JobReporter
from admit.errors import AdmitError, StateAway
from admit.machine.machine import Machine
from admit.model.job import DONE, QUEUED, RUNNING, Attempt, Dependency, JobRecord, progress_of
from admit.util import clock, processes

_MOST_WITHOUT_GPU = max(os.cpu_count() or 0, 16)


class Backlog:
    """A spool's open jobs. Each is running, in `groups`, in `to_start`, in `to_close`, or held."""

    def __init__(
        self, machine: Machine, folder: JobFolder, spool: Spool, reporter: JobReporter
    ) -> None:
        self._machine, self._folder, self._spool, self._reporter = machine, folder, spool, reporter
        self._host = spool.host
        self._liveness = Liveness(machine, folder)
        self.jobs: dict[str, JobRecord] = {}
        self.attempts: dict[str, Attempt | None] = {}
        """Each job's latest on this disk."""
        self.reviewed: dict[str, int] = {}
        """The progress, on any host, that each job's last verdict was for."""
        self.elsewhere: set[str] = set()
        """The jobs that another host runs, and that may come back."""
        self.running: dict[str, Attempt] = {}
        self.groups = JobGroups(machine, spool.host)
        self.to_start: dict[str, JobRecord] = {}
        """Ready, and in need of no GPU."""
        self.to_close: dict[str, verdicts.Close] = {}
        self.holds = Holds()
        self.caps = Caps()
        self.hooks = HookQueue(folder, spool)
        self.to_review: set[str] = set()
        self._timers: list[tuple[float, str]] = []
        self._timer_of: dict[str, float] = {}
        self.dependents: defaultdict[str, set[str]] = defaultdict(set)
        self._awaited: dict[str, dict[str, Dependency]] = {}
        """By a held job's id, those of its dependencies that have yet to end."""
        self._with_posted_ending: set[str] = set()
        self._heard_at: dict[object, tuple[float, str]] = {}
        """When it first heard of each ending on another host, and how the clock was set then."""
        self._ended_elsewhere: dict[str, tuple[str, Attempt | None]] = {}
        """The state and the last attempt of each dependency that ended in another spool."""
        self._read_this_round: dict[str, Attempt | None] = {}
        """Each dependency's latest attempt, which all the elements of an array would read again."""

    @property
    def queued(self) -> int:
        attempts = (found for i, found in self.attempts.items() if i not in self.elsewhere)
        return sum(not attempt or attempt.state == QUEUED for attempt in attempts)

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
        return parts + heapq.nsmallest(room, others, lambda job: job.place)

    def reload(self, job_ids: list[str]) -> None:
        """Have these jobs' records read again."""
        for job_id in job_ids:
            self.jobs.pop(job_id, None)
        self.to_review.update(job_ids)

    def review_everything(self) -> None:
        """For after a step of the clock, or a time in which the disk could not be read."""
        self._timers, self._timer_of = [], {}
        self.reload([*self.jobs, *self._spool.ids(OPEN)])

    def review_what_is_due(self) -> None:
        while self._timers and self._timers[0][0] <= time.time():
            moment, job_id = heapq.heappop(self._timers)
            if self._timer_of.get(job_id) == moment:
                del self._timer_of[job_id]
                self.to_review.add(job_id)
        self.to_review |= self._reporter.changed
        self._reporter.changed.clear()
        self._read_this_round.clear()
        while self.to_review or self._give_turns():
            job_id = self.to_review.pop()
            try:
                self.review(job_id)
            except StateAway:
                self.to_review.add(job_id)
                raise
            except (AdmitError, OSError) as error:
                self._machine.say(f"job {job_id}: {error}")
                self.review_at(time.time() + verdicts.RETRY_SECONDS, job_id)

    def _give_turns(self) -> bool:
        """Have the elements reviewed that a cap now lets start. Returns whether any job is due."""
        if self.caps.has_newcomers:  # an element ahead of those may be on the disk, and unread
            self.to_review |= set(self._spool.ids(OPEN)) - self.jobs.keys()
            self.caps.has_newcomers = False
        if not self.to_review:
            self.to_review |= self.caps.give_turns()
        return bool(self.to_review)

    def review_at(self, moment: float, job_id: str) -> None:
        if moment < self._timer_of.get(job_id, math.inf):
            self._timer_of[job_id] = moment
            heapq.heappush(self._timers, (moment, job_id))

    def look_around(self) -> None:
        """Find what sends no word: a supervisor's death, or the end of another spool's job."""
        running = self.running.items()
        unsure = (i for i, a in running if a.is_starting or not processes.is_alive(a.supervisor))
        self.to_review.update(unsure, self._folder.take_passing_cancels() & self.jobs.keys())
        self._with_posted_ending = self._liveness.posted_endings().keys() & self.running.keys()
        self.to_review |= self._with_posted_ending
        elsewhere = {}
        for job_id in self.dependents.keys() - self.jobs.keys():
            awaited = (self._awaited.get(i, {}).get(job_id) for i in self.dependents[job_id])
            if dependency := next(filter(None, awaited), None):
                elsewhere[job_id] = dependency.hosts
            else:
                del self.dependents[job_id]
        if elsewhere:
            for found in JobLookup(self._machine).read(elsewhere, tolerate_outage=True).values():
                if found.is_over:
                    self._ended_elsewhere[found.id] = found.state, found.attempt
                    self._tell_dependents(found.id, found.state)

    def _tell_dependents(self, job_id: str, state: str) -> None:
        """Review only those whose verdict this ending changes, since each reads all it awaits."""
        for dependent in self.dependents.pop(job_id, ()):
            awaited = self._awaited.get(dependent, {})
            dependency = awaited.pop(job_id, None)
            if not awaited or (dependency and dependency.must_succeed and state != DONE):
                self.to_review.add(dependent)

    def review(self, job_id: str) -> None:
        """Gather a job's facts, and carry out the verdict on them."""
        self.withdraw(job_id)
        self._read_this_round.pop(job_id, None)
        if not (job := self.jobs.get(job_id) or self._load(job_id)):
            self._forget(job_id)
            return
        verdict = verdicts.decide(facts := self._facts_of(job))
        if clock.step_since(job.clock):  # its times were read by the clock as it was set before
            self.reload([job_id])
            return
        if isinstance(verdict, verdicts.Leave):
            self._leave_to_another_host(job, facts.attempt)
            return
        if facts.is_cancelled and not self._folder.is_cancelled(job_id):  # only Redis has it
            self._folder.ask_to_cancel([job_id])
        if isinstance(verdict, verdicts.TakeForLost):
            self._folder.end_attempt(job_id, replace(verdict.attempt, clock=clock.setting()))
            self.to_review.add(job_id)
            return
        self.attempts[job_id], latest = facts.attempt, facts.latest
        self.reviewed[job_id] = progress_of(latest)
        if latest and latest.host != self._host and not latest.is_open:
            self.elsewhere.add(job_id)
        attempt = facts.attempt if facts.attempt and facts.attempt.host == self._host else None
        self._reporter.tell(job.summary(attempt))
        if attempt:
            self.hooks.note(job, attempt)
        is_ready = isinstance(verdict, verdicts.Queue | verdicts.StartWithoutGpu)
        if self.holds.pop(job_id, None) and is_ready and self.hold_if_code_changed(job):
            return
        match verdict:
            case verdicts.Hold(awaits, moment):
                self._await(job, set(awaits))
                self.review_at(moment or math.inf, job_id)
            case verdicts.Queue(since, moment, avoidance):
                self.groups.add(facts, since, avoidance)
                self.review_at(moment or math.inf, job_id)
            case verdicts.StartWithoutGpu() | verdicts.Close():
                self.set_aside(job, verdict)
            case verdicts.Watch(claim_to_cancel):
                assert attempt
                self.running[job_id] = attempt
                if claim_to_cancel:
                    self._liveness.cancel_claim(claim_to_cancel)
                self._liveness.end_orphan_if_due(job, attempt, facts.is_cancelled)
            case verdicts.Retire():
                self.caps.remove(job_id)
                assert latest
                self._tell_dependents(job_id, latest.state)
                if self._reporter.has_reported(job_id):
                    self._spool.close(job_id)
                    self._forget(job_id)

    def _await(self, job: JobRecord, job_ids: set[str]) -> None:
        strictest_last = sorted(job.after, key=lambda dependency: dependency.must_succeed)
        self._awaited[job.id] = {d.id: d for d in strictest_last if d.id in job_ids}
        for job_id in job_ids:
            self.dependents[job_id].add(job.id)

    def latest_attempt(self, job: JobRecord) -> Attempt | None:
        """On any host, as of its last review and Redis's last word."""
        return self._reporter.facts_of(job, self.attempts.get(job.id)).latest

    def written_before(self, job: JobRecord) -> tuple[str, ...]:
        """What the job's last attempt and the jobs that it waited for have passed on."""
        names = set((attempt.written or ()) if (attempt := self.latest_attempt(job)) else ())
        for dependency in job.after:
            _, ended = self._ending_of(dependency.id) or (None, None)
            names.update(ended.passes_on if ended else ())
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
        if not (latest := facts.latest) or latest.state == QUEUED:
            if facts.is_cancelled or not facts.may_take:
                return facts  # its dependencies make no difference, and there may be a thousand
            return self._with_what_it_waits_for(facts)
        if latest.state != RUNNING or latest.host != self._host:
            return facts
        if job.id not in self._with_posted_ending and self._liveness.is_supervised(job.id, latest):
            return replace(facts, is_supervised=True)
        posted = self._liveness.posted_endings().get(job.id)
        if posted and (posted.number, posted.supervisor) == (latest.number, latest.supervisor):
            self._folder.end_attempt(job.id, posted)
        if posted:
            self._liveness.remove_ending(job.id)
        # Read the attempt again, since its supervisor may only just have written the ending.
        if job.id in self._with_posted_ending or self._folder.latest_attempt(job.id) != attempt:
            self._with_posted_ending.discard(job.id)
            return self._facts_of(job)
        return replace(facts, has_rebooted=not processes.is_of_this_boot(latest.supervisor))

    def _with_what_it_waits_for(self, facts: verdicts.Facts) -> verdicts.Facts:
        job, latest = facts.job, facts.latest
        endings = ((d.id, ending) for d in job.after if (ending := self._ending_of(d.id)))
        return replace(
            facts,
            dependencies={i: (state, self._ended_at(i, last)) for i, (state, last) in endings},
            queued_again_at=self._ended_at(job.id, latest) if latest else 0.0,
            turn_at=self.caps.turn_of(job),
            is_held_up=job.request.max_wait is not None and self.groups.is_held_up(facts),
        )

    def _ended_at(self, job_id: str, attempt: Attempt | None) -> float:
        """When an attempt ended, by this host's clock as it is now set."""
        if attempt and attempt.ended_at and attempt.host == self._host:
            return attempt.ended_at + clock.step_since(attempt.clock)
        now = time.time(), clock.setting()
        heard_at, setting = self._heard_at.setdefault((job_id, attempt and attempt.number), now)
        return heard_at + clock.step_since(setting)

    def withdraw(self, job_id: str) -> None:
        """Hold a job until its next review."""
        self.groups.remove(job_id)
        self.elsewhere.discard(job_id)
        for place in (self.running, self.to_start, self.to_close, self._awaited):
            place.pop(job_id, None)

    def _load(self, job_id: str) -> JobRecord | None:
        if not self._spool.is_open(job_id):
            return None
        if job := self._spool.record(job_id):
            job = self.jobs[job_id] = job.without_others_logs(self._host)
            self.caps.add(job)
        else:
            self._machine.say(f"the record of {job_id} is damaged, so it can't be run")
            self._spool.close(job_id)
        return job

    def _ending_of(self, job_id: str) -> tuple[str, Attempt | None] | None:
        if job_id not in self._read_this_round:
            self._read_this_round[job_id] = self._folder.latest_attempt(job_id)
        if (attempt := self._read_this_round[job_id]) and attempt.is_last:
            return attempt.state, attempt
        return self._ended_elsewhere.get(job_id)

    def _leave_to_another_host(self, job: JobRecord, attempt: Attempt | None) -> None:
        """Drop this copy of a job. Its submitter keeps the record, as does any host that ran it."""
        has_run_here = attempt and (attempt.host == self._host or attempt.number > 1)
        if job.origin == self._host or has_run_here:
            self._spool.close(job.id)
        else:
            self._spool.delete(OPEN, job.id)
        self._forget(job.id)

    def _forget(self, job_id: str) -> None:
        self.jobs.pop(job_id, None)
        self.attempts.pop(job_id, None)
        self.reviewed.pop(job_id, None)
        self.holds.pop(job_id, None)
        self.caps.remove(job_id)
        self._liveness.forget(job_id)
        self._reporter.forget(job_id)
