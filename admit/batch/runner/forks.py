"""Making supervisors, and giving each its job.

They are forks of a forker (see `util/forking.py`), which is itself a fork of the runner, and is
there for as long as jobs run. A fork is many times quicker than starting Python, but still adds to
the gap between two jobs. That matters only between short ones, so for a few seconds after each
start a spare one stands ready.
"""

import contextlib
import errno
import gc
import os
import select
import socket
import time
import traceback
from dataclasses import replace
from typing import NoReturn

from admit import release
from admit.admission.holder import Holder
from admit.batch.records.folder import JobFolder
from admit.batch.records.life import Life
from admit.batch.records.spool import Spool
from admit.batch.runner.supervisor import PROCESS_NAME, Supervision
from admit.claims.attribution import pid_namespace
from admit.errors import Shortage, StateAway
from admit.gpu.helper_forker import HelperForker
from admit.job.signals import Interrupts
from admit.machine.machine import Machine
from admit.model.job import Attempt, JobRecord
from admit.util import forking, pickles, processes
from admit.util.text import say_nothing

FORKER_NAME, SPARE_NAME = "admit-forker", "admit-spare"
_SPARE_SECONDS = 5.0
_SLOW_START_SECONDS = 2.0
_STUCK_FORKER_SECONDS = 10.0


class Forks:
    """The runner's side of its supervisors."""

    def __init__(self, machine: Machine, folder: JobFolder, spool: Spool) -> None:
        self._machine, self._folder, self._spool = machine, folder, spool
        self._children: set[int] = set()
        self._forker: socket.socket | None = None
        self._known_to_forker: object = None
        """What the runner had found out about its host, when it started the forker."""
        self._spare: socket.socket | None = None
        self._helper_forker: HelperForker | None = None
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
            self._dismiss_spare()
        elif self._forker and not self._spare:
            with contextlib.suppress(OSError):
                self._spare = forking.ask_for_fork(self._forker)

    def tidy(self, jobs_run: bool) -> None:
        """Dismiss both forkers if no job needs them, and collect any that has ended."""
        if not jobs_run and time.monotonic() > self._spare_until:
            self._dismiss_forker()
            self._dismiss_helper_forker()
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
                channel, identity = self._take_fork()
                on_failure.enter_context(channel)
                attempt = replace(attempt, claim=claim, supervisor=identity, started_at=time.time())
                attempt = replace(attempt, pid_namespace=pid_namespace())
                helpers = self._live_helper_forker() if holder else None
                life = self._folder.new_life(job.id, attempt).descriptor
                on_failure.callback(self._folder.delete_life, job.id, attempt)
                descriptors = [life, *(holder.descriptors if holder else ())]
                descriptors += [helpers.requests.fileno()] if helpers else []
                try:
                    socket.send_fds(channel, [b"!"], descriptors)
                finally:
                    os.close(life)
                parcel = holder.parcel if holder else None
                pickles.send(channel, (job, attempt, parcel, helpers and helpers.pid))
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

    def _live_helper_forker(self) -> HelperForker | None:
        """The one that all the jobs get their NVML helpers from. They can do without."""
        if self._helper_forker and self._helper_forker.has_ended:
            self._dismiss_helper_forker()
        with contextlib.suppress(OSError):
            self._helper_forker = self._helper_forker or HelperForker.start(self._machine.settings)
        return self._helper_forker

    def _take_fork(self) -> tuple[socket.socket, str]:
        """The channel and the identity of the spare, or else of a new fork."""
        if (known := (self._machine.gpus(), self._machine.is_guest)) != self._known_to_forker:
            self._dismiss_spare()
            self._dismiss_forker()
            self._known_to_forker = known
        spare, self._spare = self._spare, None
        with contextlib.suppress(OSError):  # it has been killed
            if spare:
                return _once_forked(spare)
        with contextlib.suppress(OSError):  # likewise
            if self._forker:
                return _once_forked(forking.ask_for_fork(self._forker))
        self._dismiss_forker()
        self._forker = self._start_forker()
        return _once_forked(forking.ask_for_fork(self._forker))

    def _dismiss_spare(self) -> None:
        if self._spare:
            self._spare.close()
        self._spare = None

    def _dismiss_forker(self) -> None:
        if self._forker:
            self._forker.close()
        self._forker = None

    def _dismiss_helper_forker(self) -> None:
        if self._helper_forker:
            self._helper_forker.end()
        self._helper_forker = None

    def _start_forker(self) -> socket.socket:
        ours, theirs = forking.new_sockets()
        with theirs, contextlib.ExitStack() as on_failure:
            on_failure.enter_context(ours)
            if not (pid := os.fork()):
                self._be_the_forker(theirs)
            self._children.add(pid)
            on_failure.pop_all()
        return ours

    def _be_the_forker(self, requests: socket.socket) -> NoReturn:
        """The whole life of the forker, and of each of its forks."""
        try:
            gc.freeze()  # nothing of the runner's is ever finalised here
            processes.rename_this_process(FORKER_NAME)
            _close_all_but(requests.fileno(), *release.lock_descriptors())
            self._machine.say = say_nothing
            self._machine.note_outage(None)  # or each later job would be told that Redis is back
            self._be_a_supervisor(forking.serve_forks(requests))
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(0)

    def _be_a_supervisor(self, channel: socket.socket) -> None:
        """If the runner sends no job, it just returns."""
        interrupts = Interrupts()
        interrupts.deferring = True  # a job may be on its way, and must then be given back
        processes.rename_this_process(SPARE_NAME)
        self._machine.folder.open()  # its descriptor was the runner's
        if supervision := self._receive(channel, interrupts):
            processes.rename_this_process(PROCESS_NAME)
            supervision.carry_out(channel)

    def _receive(self, channel: socket.socket, interrupts: Interrupts) -> Supervision | None:
        """In the fork: wait for a job, and adopt its claim. None if the runner sends none."""
        try:
            _, descriptors, _, _ = socket.recv_fds(channel, 1, 4)
            job, attempt, parcel, helper_forker = pickles.receive(channel)
        except (EOFError, ConnectionResetError):  # the latter if its pid was never read
            return None
        for descriptor in descriptors:
            os.set_inheritable(descriptor, False)
        if helper_forker:
            requests = socket.socket(fileno=descriptors.pop())
            HelperForker.shared = HelperForker(requests, helper_forker)
        life, *of_claim = descriptors
        holder = parcel and Holder.adopt(self._machine, parcel, of_claim, job.id, job.name)
        place = self._machine, self._folder, self._spool
        return Supervision(*place, job, attempt, holder, Life(life), interrupts)


def _once_forked(channel: socket.socket) -> tuple[socket.socket, str]:
    """The channel, and its fork's identity. If there is no fork, it closes it and raises."""
    with contextlib.ExitStack() as on_failure, contextlib.suppress(EOFError):
        on_failure.enter_context(channel)
        if _can_read(channel, _STUCK_FORKER_SECONDS):
            identity = processes.identity(forking.pid_of_fork(channel))
            if identity and not _can_read(channel, 0):
                on_failure.pop_all()
                return channel, identity
    raise OSError(errno.ESRCH, "its supervisor has been killed")


def _can_read(channel: socket.socket, within_seconds: float) -> bool:
    return bool(select.select([channel], [], [], within_seconds)[0])


def _close_all_but(*kept: int) -> None:
    """Let go of the runner's files, whose locks must end with it.

    Their numbers stay taken, by /dev/null, since the runner's objects may yet close them.
    """
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        if descriptor > 2 and descriptor not in kept:
            os.dup2(0, descriptor, inheritable=False)
