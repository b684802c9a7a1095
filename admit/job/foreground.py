"""Running one job in the foreground, so that nothing but stderr shows that admit is there.

The job shares this process's group, as it would if typed alone: the terminal's Ctrl-C and Ctrl-Z
reach it directly. Signals are taken in one loop, where their sender can be seen.
"""

import contextlib
import ctypes
import functools
import math
import os
import signal
import threading
import time
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from admit.admission.holder import Holder
from admit.admission.meter import Meter
from admit.claims.attribution import pids_under
from admit.job import preload
from admit.job.command import Command
from admit.job.signals import SI_KERNEL, Interrupts
from admit.machine.machine import Machine
from admit.model.outcome import Outcome
from admit.model.timings import LINGER_SECONDS
from admit.util.files import present_umask
from admit.util.reaping import Spent, spent_of
from admit.util.text import Say
from admit.util.units import format_duration

if TYPE_CHECKING:
    import psutil

    from admit.job.ending import Ending
    from admit.job.members import Members

LIMIT_STATUS = 124
_PR_SET_CHILD_SUBREAPER = 36
# Linux's __WNOTHREAD: wait only for this thread's children, and for orphans. What other threads
# started is admit's own.
_THIS_THREADS_CHILDREN = 0x20000000


class Supervisor:
    """Starts the command of `admit run`, passes signals on to it, and waits for its end.

    It belongs to the main thread, which `wait` keeps in one signal loop. Only `end` may be called
    from another.
    """

    def __init__(
        self, interrupts: Interrupts, kill_after: float, machine: Machine, say: Say | None = None
    ) -> None:
        self._interrupts, self._say = interrupts, say or machine.say
        self._settings = machine.settings
        self._holder: Holder | None = None
        self._kill_after = kill_after
        self._status: int | None = None
        self._spent = Spent()
        self._asked_to_end: tuple[str, str] | None = None
        self._ending: Ending | None = None
        self._watched = {*interrupts.caught, signal.SIGCHLD, signal.SIGWINCH}
        self._thread = threading.get_ident()
        self._is_terminated = False
        self.may_have_been_cut_short = False
        """Whether a SIGTERM from outside found the job running, and ready to handle it."""
        self.left_running = False
        """Whether it stopped waiting for processes that the claim must still last for."""
        self.daemons = ""
        """The names of the processes that detached themselves, and outlive the lease."""
        # With SIGCHLD ignored there would be no status to collect.
        self._ignores_children = signal.signal(signal.SIGCHLD, signal.SIG_DFL) == signal.SIG_IGN
        self._adopts_orphans = not ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        """Whether the job's orphans become this process's children. Older gVisor can't do that."""
        self._umask = present_umask()

    def start(
        self,
        command: Command,
        environment: Mapping[str, str],
        holder: Holder | None,
        prepare: Callable[[], None] | None = None,
    ) -> int:
        """Returns the job's pid. `prepare` is called in that process, before its program starts."""
        # Passing the unchanged umask keeps Popen off posix_spawn, where glibc would leave two
        # signals ignored in the job.
        options: dict[str, Any] = {"close_fds": False, "umask": self._umask}
        if prepare:
            options["preexec_fn"] = prepare
        elif self._ignores_children:  # only `admit run` can have inherited that
            options["preexec_fn"] = lambda: signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        if holder:
            os.set_inheritable(holder.descriptor, True)
        self._interrupts.deferring = True
        self._job = command.start(environment, **options)
        signal.pthread_sigmask(signal.SIG_BLOCK, self._watched)  # only now: a job inherits the mask
        for number in self._interrupts.deferred:
            os.kill(self._job.pid, number)
        if holder:
            self._holder, self._kill_after = holder, holder.claim.request.kill_after
            self._meter = holder.begin(self._job.pid)
        else:
            self._meter = Meter(self._settings, self._job.pid)
        return self._job.pid

    def has_been_terminated(self, within: float = 0.0) -> bool:
        """Whether this process has had SIGTERM from outside its job, or gets it so soon.

        Before the job has started, any signal that would end a process counts.
        """
        may_be_pending = "_job" in vars(self) and threading.get_ident() == self._thread
        if may_be_pending and not self._is_terminated:
            received = signal.sigtimedwait([signal.SIGTERM], within)
            self._is_terminated = bool(received and self._is_from_outside(received))
        return self._is_terminated or bool(self._interrupts.deferred)

    def end(self, ending: str, why: str) -> None:
        """From any thread: send SIGTERM, and SIGKILL if that is not enough."""
        if not self._asked_to_end:
            self._asked_to_end = ending, why
            signal.pthread_kill(self._thread, signal.SIGCHLD)

    def wait(self, may_leave: bool = False) -> Outcome:
        """Wait for the job to end.

        With `may_leave`, a job that has succeeded is not waited for while it is only detached
        processes that may be loading. See `left_running`.
        """
        load_at = time.monotonic() + preload.AFTER_SECONDS
        while self._reap() and self._status is None:
            if time.monotonic() >= load_at:
                load_at = math.inf
                preload.load_all()
            self._take_signal(load_at - time.monotonic())
        assert self._status is not None
        if self._may_have_more():
            self._wait_for_background(may_leave and not self._status)
        usage = self._meter.finish(self._spent)
        if self._ending is None or not self._asked_to_end:
            return Outcome("failed" if self._status else "finished", self._status, usage=usage)
        ending, why = self._asked_to_end
        return Outcome(ending, self._status if ending == "cancelled" else LIMIT_STATUS, why, usage)

    def _reap(self) -> bool:
        """Collect whatever has ended, and say whether any child is left."""
        while True:
            try:
                pid, status, usage = os.wait4(-1, os.WNOHANG | _THIS_THREADS_CHILDREN)
            except ChildProcessError:
                return False
            if not pid:
                return True
            self._spent = self._spent.plus(spent_of(usage))
            if pid == self._job.pid:
                self._status = self._job.returncode = os.waitstatus_to_exitcode(status)

    def _may_have_more(self) -> bool:
        return self._reap() or not self._adopts_orphans

    def _wait_for_background(self, may_leave: bool) -> None:
        """Wait for the processes that the command left running, unless Ctrl-C says not to."""
        from admit.job import tree

        members, cleanly = self._members, not self._status
        members.command_ended(cleanly)
        name_at, is_named = time.monotonic() + LINGER_SECONDS, False
        while self._may_have_more() and (
            left := members.left_running(cleanly, bool(self._ending), self._holder)
        ):
            self._meter.follow(process.pid for process in left)
            has_lingered = time.monotonic() >= name_at and self._ending is None
            if has_lingered and may_leave and not members.at_work(with_loading=False):
                names = tree.names(left)
                self._say(f"{names} detached from the job, and keeps the devices while it works")
                self.left_running = True
                return
            if has_lingered and not is_named:
                is_named = True
                self._say(f"the command has ended, but left running {tree.names(left)}; waiting")
            if self._take_signal(1.0 if is_named else 0.05) == signal.SIGINT:
                self._say(f"no longer waiting; the devices stay claimed by {tree.names(left)}")
                self.left_running = True
                return
        self.daemons = tree.names(members.daemons())

    @functools.cached_property
    def _members(self) -> "Members":
        from admit.job import tree
        from admit.job.members import Members

        claim = self._holder.claim if self._holder else None

        def find() -> "list[psutil.Process]":
            orphans = pids_under(claim.id) if claim and not self._adopts_orphans else []
            return tree.descendants(os.getpid()) + tree.by_pid(orphans)

        return Members(find, os.getsid(0), self._settings, claim.devices if claim else ())

    def _take_signal(self, seconds: float) -> int | None:
        """Wait up to this long for a signal, pass it on if need be, and return its number."""
        seconds = max(min(seconds, self._carry_out_ending()), 0)
        if seconds == math.inf:
            received: signal.struct_siginfo | None = signal.sigwaitinfo(self._watched)
        else:
            received = signal.sigtimedwait(self._watched, seconds)
        if received is None or received.si_signo not in self._watched - {signal.SIGCHLD}:
            return None
        if received.si_signo == signal.SIGTERM and self._is_from_outside(received):
            self._note_termination()
        if self._status is not None:
            if received.si_code != SI_KERNEL or received.si_signo == signal.SIGHUP:
                from admit.job import tree

                tree.send(self._members.at_work(), received.si_signo)
        elif not self._job_has_it_too(received):
            with contextlib.suppress(OSError):
                os.kill(self._job.pid, received.si_signo)
        return received.si_signo

    def _is_from_outside(self, received: signal.struct_siginfo) -> bool:
        """False for a script's `kill 0`, which reaches this process too."""
        with contextlib.suppress(OSError):
            if received.si_pid and os.getsid(received.si_pid) == os.getsid(0):
                return False
        return received.si_pid != self._job.pid

    def _note_termination(self) -> None:
        from admit.job import tree

        self._is_terminated = True
        self._reap()
        job = tree.by_pid([self._job.pid]) if self._status is None else []
        self.may_have_been_cut_short |= any(map(tree.may_catch_sigterm, job))

    def _job_has_it_too(self, received: signal.struct_siginfo) -> bool:
        """Whether the job got this signal directly, as from the terminal, or sent it.

        Passed on as well, a second Ctrl-C could abort the checkpoint that the first one began.
        """
        if received.si_code != SI_KERNEL:
            return received.si_pid == self._job.pid
        if received.si_signo == signal.SIGALRM:
            return False
        if received.si_signo == signal.SIGHUP and os.getsid(0) == os.getpid():
            return False  # a hang-up goes to the session's leader alone
        return os.getpgid(self._job.pid) == os.getpgid(0)

    def _carry_out_ending(self) -> float:
        """Take the next step in ending the job, if asked to. Returns the seconds until another."""
        if not self._asked_to_end:
            return math.inf
        from admit.job.ending import STEP_SECONDS, Ending

        if self._ending is None:
            self._ending = Ending(self._members.everyone, self._kill_after)
            self._say(f"{self._asked_to_end[1]}; ending the job")
        was_killing = self._ending.killing
        self._ending.step()
        if self._ending.killing and not was_killing and self._kill_after:
            self._say(f"still running after {format_duration(self._kill_after)}; killing it")
        return STEP_SECONDS
