"""Telling whether a running attempt is still looked after, and ending one that is not."""

import contextlib
import os
import signal
import time

from admit.batch.records.folder import JobFolder
from admit.batch.records.life import DEAD_AFTER_SECONDS
from admit.claims import notices
from admit.claims.attribution import pid_namespace
from admit.machine.machine import Machine
from admit.model.job import Attempt, EndingNotice, JobRecord
from admit.util import processes
from admit.util.users import current_user


class Liveness:
    def __init__(self, machine: Machine, folder: JobFolder) -> None:
        self._machine, self._folder = machine, folder
        self._last_beats: dict[str, tuple[str, float]] = {}
        """By a job's id, the last beat of a supervisor that is out of sight, and when it came."""
        self._kill_at: dict[str, float] = {}

    def is_supervised(self, job_id: str, attempt: Attempt) -> bool:
        """False only where its end is sure, since a second copy of the job may follow."""
        if processes.is_alive(attempt.supervisor):
            return True
        if attempt.claim in self._machine.folder.scan().holders:  # its stand-in holds that
            return True
        if not (signs := self._folder.signs_of_life(job_id, attempt)):
            return False
        is_this_boot = processes.is_of_this_boot(attempt.supervisor)
        if is_this_boot and attempt.pid_namespace == pid_namespace():
            return processes.is_alive(signs.command)
        if signs.is_locked or not self._folder.may_be_shared:
            return signs.is_locked
        if self._last_beats.get(job_id, (None,))[0] != signs.beat:
            self._last_beats[job_id] = signs.beat, time.monotonic()
        return time.monotonic() - self._last_beats[job_id][1] < DEAD_AFTER_SECONDS

    def posted_endings(self) -> dict[str, Attempt]:
        """By a job's id, the ending that its supervisor has had to leave in the claim folder."""
        found = notices.read_all(self._machine.folder, notices.ENDING, EndingNotice)
        return {notice.id: notice.attempt for notice in found if notice.user == current_user()}

    def remove_ending(self, job_id: str) -> None:
        notices.remove(self._machine.folder, notices.ENDING, job_id)

    def cancel_claim(self, claim_id: str) -> None:
        folder = self._machine.folder
        folder.cancel(claim_id)
        scan = folder.scan()
        if claim_id not in scan.holders and claim_id not in scan.dead:  # it has just been released
            folder.remove_all_of(claim_id)

    def end_orphan_if_due(self, job: JobRecord, attempt: Attempt, is_cancelled: bool) -> None:
        """Carry out a cancel or the time limit for a job with no claim, and so no stand-in."""
        limit = job.request.time_limit
        is_due = is_cancelled or (limit and time.time() > (attempt.started_at or 0) + limit)
        if attempt.claim or not is_due or processes.is_alive(attempt.supervisor):
            return
        signs = self._folder.signs_of_life(job.id, attempt)
        if not signs or not processes.is_alive(signs.command):
            return
        with contextlib.suppress(OSError):
            group = os.getpgid(processes.pid_of(signs.command))
            if job.id not in self._kill_at:
                self._kill_at[job.id] = time.monotonic() + job.request.kill_after
                os.killpg(group, signal.SIGTERM)
            elif time.monotonic() > self._kill_at[job.id]:
                os.killpg(group, signal.SIGKILL)

    def forget(self, job_id: str) -> None:
        self._last_beats.pop(job_id, None)
        self._kill_at.pop(job_id, None)
