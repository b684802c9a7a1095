"""The program that a stand-in becomes when its holder is killed or stopped, or has left.

It renews the lease, so that the job stays in its user's quota, in the report and within reach of
`admit cancel`. A stopped holder is woken when its job must end. For a killed one, this process ends
the job and the claim itself. It finds the job by what the holder told it, never by a stored pid.
`admit.admission.stand_in` starts it.
"""

import contextlib
import fcntl
import json
import os
import select
import signal
import time
from dataclasses import replace

import psutil

from admit.admission.preempted import why_preempted
from admit.admission.stand_in import DONE, RUNNING, TERMS
from admit.claims import claim_file, clock_steps
from admit.claims.attribution import pids_under
from admit.claims.bell import Bell
from admit.errors import AdmitError
from admit.job import tree
from admit.job.ending import STEP_SECONDS, Ending
from admit.job.members import Members
from admit.machine.machine import Machine
from admit.machine.permissions import Cancellations
from admit.machine.reconcile import remove_ended
from admit.model.claim import PREEMPTED
from admit.model.device import Device
from admit.settings import load_settings
from admit.util import records

_TICK_SECONDS = 0.5


class Takeover:
    """Looks after one claim in place of its holder. It has one thread."""

    def __init__(self, machine: Machine, descriptor: int, path: str, session: int) -> None:
        self._machine, self._path = machine, path
        self._descriptor: int | None = descriptor
        self._claim = claim_file.read(descriptor)
        self._holder = os.getppid()
        self._members = Members(self._find, session, machine.settings, self._claim.devices)
        self._hear(os.environ.get("STAND_IN_LAST") or RUNNING)
        self._renew_at = 0.0
        self._cancellations, self._cancelled = Cancellations(machine), False

    def run(self) -> None:
        if self._cover_for_stopped_holder():
            self._see_job_out()

    def _cover_for_stopped_holder(self) -> bool:
        """Renew the lease whenever the holder is silent, for as long as it lives.

        Returns True if it then dies, and False if it releases the claim.
        """
        ttl = self._claim.ttl
        heard_at = time.monotonic() - ttl * 2 / 3
        seconds = 0.0
        while True:
            while select.select([0], [], [], seconds)[0]:
                if not (lines := os.read(0, 1 << 16).decode().splitlines()):
                    return True
                if DONE in lines:
                    return False
                self._hear(lines[-1])
                self._mark(None)
                heard_at = time.monotonic()
            seconds = min(_TICK_SECONDS, ttl / 6)
            if (silence := time.monotonic() - heard_at) >= ttl * 2 / 3:
                self._follow_limit(may_extend=False)  # the holder's own timer would not know
                self._mark("orphaned" if silence > ttl else "silent")
                self._renew_if_due()
                if self._why_it_must_end() and os.getppid() == self._holder:
                    os.kill(self._holder, signal.SIGCONT)

    def _see_job_out(self) -> None:
        """With the holder dead, renew the lease and enforce the limits until the job has ended."""
        ending: Ending | None = None
        why: str | None = None
        bell: Bell | None = None
        begun = self._ending_begun()
        while self._is_at_work(ending is not None):
            if self._claim.usage:  # nobody measures the rest of the job
                self._claim = replace(self._claim, usage=None)
                self._amend(usage=None)
            with contextlib.suppress(AdmitError):  # `admit cancel` looks for a listener
                bell = bell or self._machine.folder.new_bell(self._claim.id)
            self._follow_limit(may_extend=not (ending or begun))
            self._mark(None if self._state == "finished" else "orphaned")
            self._renew_if_due()
            if ending:
                ending.step()
            elif why := begun or self._why_it_must_end():
                self._amend(being_ended=why)  # a trial's parent must not take its exit for success
                ending = Ending(self._members.everyone, self._claim.request.kill_after)
            time.sleep(STEP_SECONDS if ending else min(_TICK_SECONDS, self._claim.ttl / 6))
        if bell:
            bell.remove()
        self._end_claim(begun or why or (None if self._state == RUNNING else self._state))

    def _follow_limit(self, may_extend: bool) -> None:
        """Take up the time limit that the holder last agreed to, or that `admit extend` asks."""
        with contextlib.suppress(OSError, ValueError):
            if self._descriptor is not None:
                posted = claim_file.read(self._descriptor)
                request = posted.request
                if may_extend and posted.extend_to:
                    request = replace(request, time_limit=posted.extend_to)
                    self._amend(request=records.encode(request), extend_to=None)
                self._claim = replace(self._claim, request=request)

    def _ending_begun(self) -> str | None:
        """Why the holder was ending the job when it died, if it was."""
        assert self._descriptor is not None
        return claim_file.read(self._descriptor).being_ended

    def _is_at_work(self, ending: bool) -> bool:
        if self._state != RUNNING or not any(map(tree.is_running, self._named)):
            self._members.command_ended(cleanly=self._state == "finished")
        if self._members.everyone() if ending else self._members.at_work():
            return True
        if self._descriptor is not None:
            if self._state != RUNNING:  # the holder has named all that is left of the job
                fcntl.flock(self._descriptor, fcntl.LOCK_UN)
            os.close(self._descriptor)
            self._descriptor = None
        # A process that bears no sign of the job may still have the lock that it inherited.
        with contextlib.suppress(OSError, ValueError), claim_file.opened(self._path) as file:
            return claim_file.is_locked(file[0])
        return False

    def _end_claim(self, ending: str | None) -> None:
        """Record the ending, and release the devices.

        With no `ending` the command's status is lost, and it counts as `died`.
        """
        machine = self._machine
        with contextlib.suppress(AdmitError):
            if posted := machine.folder.scan().dead.get(self._claim.id):
                if posted.claim.ended_at is None:  # the holder wrote no ending
                    end = {"ended": ending or "died", "ended_at": clock_steps.now_for(self._claim)}
                    with contextlib.suppress(AdmitError):
                        machine.folder.amend(posted, **end)
                    claim = replace(posted.claim, ended=ending or "died", ended_at=time.time())
                    posted = replace(posted, claim=claim)
                machine.folder.ring_front()
                remove_ended(machine, posted)
            elif self._claim.namespace:  # someone has deleted its file
                ended_at = clock_steps.now_for(self._claim)
                claim = replace(self._claim, ended=ending or "died", ended_at=ended_at)
                machine.leases.release(claim)
        machine.folder.ring_front()

    def _hear(self, line: str) -> None:
        """Take in one of the holder's reports; see `StandIn.tell`."""
        self._state, *pids = line.split()
        self._named = tree.by_pid(map(int, pids))

    def _find(self) -> list[psutil.Process]:
        return self._named + tree.by_pid(pids_under(self._claim.id))

    def _mark(self, unattended: str | None) -> None:
        """Record in the claim why it is stale, or with None that it no longer is."""
        if unattended != self._claim.processes.unattended:
            self._claim, self._renew_at = self._claim.changed(unattended=unattended), 0
            self._amend(unattended=unattended)

    def _amend(self, **fields: object) -> None:
        with contextlib.suppress(OSError):
            if self._descriptor is not None:
                claim_file.append(self._descriptor, fields)

    def _renew_if_due(self) -> None:
        if self._claim.namespace and time.monotonic() >= self._renew_at:
            with contextlib.suppress(AdmitError):
                self._cancelled |= bool(self._machine.leases.renew(self._claim).cancelled_by)
                self._renew_at = time.monotonic() + self._claim.ttl / 3

    def _why_it_must_end(self) -> str | None:
        claim = self._claim
        with contextlib.suppress(AdmitError):
            if self._cancelled or self._cancellations.asked_by(claim.id):
                return "cancelled"
            devices = [Device(uuid, -1) for uuid in claim.devices]
            if why_preempted(claim, devices, self._machine.folder):
                return PREEMPTED
        age = clock_steps.now_for(claim) - (claim.started_at or claim.since)
        return "time_limit" if age >= (claim.request.time_limit or float("inf")) else None


def main() -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    with Machine(load_settings()) as machine:
        Takeover(machine, *json.loads(os.environ[TERMS])).run()
