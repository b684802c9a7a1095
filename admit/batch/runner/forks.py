"""Forking supervisors from the runner, and giving each its job.

A fork is many times quicker than starting Python, but still doubles the gap between two jobs. That
matters only between short ones, so for a few seconds after each start a spare one stands ready.
"""

import contextlib
import gc
import os
import select
import socket
import time
import traceback
from dataclasses import replace
from typing import NamedTuple, NoReturn

from admit import release
from admit.admission.holder import Holder
from admit.batch.records.folder import JobFolder
from admit.batch.records.life import Life
from admit.batch.records.spool import Spool
from admit.batch.runner.supervisor import PROCESS_NAME, Supervision
from admit.claims.attribution import pid_namespace
from admit.errors import Shortage, StateAway
from admit.job.signals import Interrupts
from admit.machine.machine import Machine
from admit.model.job import Attempt, JobRecord
from admit.util import pickles, processes

SPARE_NAME = "admit-spare"
_SPARE_SECONDS = 5.0
_SETTLE_SECONDS = 0.05
"""A spare rests this long before it warms up, to leave the CPU to the job that is starting."""
_SLOW_START_SECONDS = 2.0


class _Fork(NamedTuple):
    channel: socket.socket
    identity: str | None


class Forks:
    """The runner's side of its supervisors."""

    def __init__(self, machine: Machine, folder: JobFolder, spool: Spool) -> None:
        self._machine, self._folder, self._spool = machine, folder, spool
        self._children: set[int] = set()
        self._spare: _Fork | None = None
        self._spare_until = 0.0

    def start(self, job: JobRecord, attempt: Attempt, holder: Holder | None) -> None:
        """Give a supervisor the job, create the attempt's file, and wait for the job to start.

        It raises AdmitError if it could not create that file. Either way the holder is no longer
        the caller's.
        """
        channel, attempt = self._hand_over(job, attempt, holder)
        with channel, contextlib.ExitStack() as on_failure:
            on_failure.callback(self._delete_life_if_unused, job, attempt)
            if self._folder.begin_attempt(job.id, attempt):
                on_failure.pop_all()
                with contextlib.suppress(OSError):  # it has been killed: a false start
                    channel.send(b"!")
                # A job's own folder may hang, and that must not hold up the other jobs for long.
                _can_read(channel, _SLOW_START_SECONDS)
        self._spare_until = time.monotonic() + _SPARE_SECONDS

    def tend_spare(self, jobs_wait: bool) -> None:
        """Fork a spare if one may soon be needed, and else dismiss any."""
        if not jobs_wait or time.monotonic() > self._spare_until:
            if spare := self._take_spare():
                spare.channel.close()
        elif not self._spare:
            with contextlib.suppress(OSError):
                self._spare = self._fork()

    def reap(self) -> None:
        self._children = {pid for pid in self._children if not os.waitpid(pid, os.WNOHANG)[0]}

    def _hand_over(
        self, job: JobRecord, attempt: Attempt, holder: Holder | None
    ) -> tuple[socket.socket, Attempt]:
        """Send a fork its descriptors, the job, and the attempt that is yet to be made."""
        claim = holder.claim.id if holder else None
        _ = self._folder.may_be_shared  # so that no fork has to find that out
        with contextlib.ExitStack() as on_failure:
            if holder:
                on_failure.callback(holder.release, "released")
            try:
                channel, identity = self._take_spare() or self._fork()
                on_failure.enter_context(channel)
                attempt = replace(attempt, claim=claim, supervisor=identity, started_at=time.time())
                attempt = replace(attempt, pid_namespace=pid_namespace())
                life = self._folder.new_life(job.id, attempt).descriptor
                on_failure.callback(self._folder.delete_life, job.id, attempt)
                try:
                    socket.send_fds(
                        channel, [b"!"], [life, *(holder.descriptors if holder else ())]
                    )
                finally:
                    os.close(life)
                pickles.send(channel, (job, attempt, holder.parcel if holder else None))
            except OSError as error:
                cause = f"can't start a job: {error.strerror}"
                raise Shortage(cause, "check `ulimit -a`") from None
            on_failure.pop_all()
        return channel, attempt

    def _delete_life_if_unused(self, job: JobRecord, attempt: Attempt) -> None:
        with contextlib.suppress(StateAway):
            latest = self._folder.latest_attempt(job.id)
            if not latest or latest.supervisor != attempt.supervisor:
                self._folder.delete_life(job.id, attempt)

    def _take_spare(self) -> _Fork | None:
        spare, self._spare = self._spare, None
        if spare and _can_read(spare.channel, 0):  # it has been killed
            spare.channel.close()
            return None
        return spare

    def _fork(self) -> _Fork:
        ours, theirs = socket.socketpair()
        with theirs, contextlib.ExitStack() as on_failure:
            on_failure.enter_context(ours)
            if not (pid := os.fork()):
                self._be_the_fork(theirs)
            self._children.add(pid)
            fork = _Fork(ours, processes.identity(pid))
            on_failure.pop_all()
        return fork

    def _be_the_fork(self, channel: socket.socket) -> NoReturn:
        """The whole life of the forked process. If the runner sends no job, it just exits."""
        try:
            gc.disable()
            interrupts = Interrupts()
            interrupts.deferring = True  # a job may be on its way, and must then be given back
            os.setsid()
            processes.rename_this_process(SPARE_NAME)
            _close_all_but(channel.fileno(), *release.lock_descriptors())
            self._machine.folder.open()  # its descriptor was the runner's
            if not _can_read(channel, _SETTLE_SECONDS):
                # Touch each object, so that its page is copied now and not while a card is idle.
                gc.get_referents(*gc.get_objects())
            gc.freeze()  # nothing of the runner's is ever finalised here
            gc.enable()
            if supervision := self._receive(channel, interrupts):
                processes.rename_this_process(PROCESS_NAME)
                supervision.carry_out(channel)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(0)

    def _receive(self, channel: socket.socket, interrupts: Interrupts) -> Supervision | None:
        """In the fork: wait for a job, and adopt its claim. None if the runner sends none."""
        _, descriptors, _, _ = socket.recv_fds(channel, 1, 3)
        for descriptor in descriptors:
            os.set_inheritable(descriptor, False)
        try:
            job, attempt, parcel = pickles.receive(channel)
        except EOFError:
            return None
        life, *of_claim = descriptors
        holder = parcel and Holder.adopt(self._machine, parcel, of_claim, job.id, job.name)
        place = self._machine, self._folder, self._spool
        return Supervision(*place, job, attempt, holder, Life(life), interrupts)


def _can_read(channel: socket.socket, within_seconds: float) -> bool:
    return bool(select.select([channel], [], [], within_seconds)[0])


def _close_all_but(*kept: int) -> None:
    """Let go of the runner's files, whose locks must end with it.

    Their numbers stay taken, by /dev/null, since the runner's objects may yet close them.
    """
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        if descriptor > 2 and descriptor not in kept:
            os.dup2(0, descriptor, inheritable=False)
