"""Running one trial in a session of its own, out of reach of the terminal's signals."""

import contextlib
import functools
import math
import os
import signal
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, ClassVar

from admit.admission.holder import Holder
from admit.admission.meter import Meter
from admit.claims.attribution import variable_of
from admit.dispatch.children import Child, Spawn
from admit.job.command import Command
from admit.model.claim import LEASE
from admit.model.outcome import BY_SIGTERM, INTERRUPTED, Outcome
from admit.model.timings import LINGER_SECONDS, SHUTDOWN_SKEW_SECONDS
from admit.settings import Settings
from admit.util.text import Say

if TYPE_CHECKING:
    from admit.job.ending import Ending
    from admit.job.members import Members

_LONGEST_PAUSE = 1.0


class TrialProcess:
    """Starts one trial, waits for all its processes, and ends them if asked.

    The dispatcher's `dispatch` thread calls `start`, and the trial's own thread calls `wait`. Any
    thread may call `end`, which calls `on_end`; the dispatcher's main thread then calls
    `carry_out_ending` until that returns False. `_lock` guards `_members` between those two
    threads.
    """

    _last_listed: ClassVar[frozenset[tuple[str, int]]] = frozenset()
    """The processes of the host when any trial last looked, by name and inode in /proc."""
    _unreaped: ClassVar[dict[int, Holder | None]] = {}
    """Each trial's holder, by the trial's pid."""

    def __init__(
        self,
        settings: Settings,
        holder: Holder | None,
        kill_after: float,
        on_end: Callable[[], None],
    ) -> None:
        self._settings, self._holder = settings, holder
        self._kill_after, self._on_end = kill_after, on_end
        self._lock = threading.Lock()
        self._older = self._last_listed
        self._asked_to_end: tuple[str, str] | None = None
        self._has_been_asked = threading.Event()
        self._child: Child | None = None
        self._ending: Ending | None = None
        self._hurried = self._gone = False
        self._left = ""
        """The names of the processes that outlive the command and, at last, the trial."""

    def start(self, spawn: Spawn, words: Sequence[str], environment: Mapping[str, str]) -> None:
        # With the claim's descriptor, a trial keeps its devices even if this process is killed.
        claim = self._holder.descriptor if self._holder else None
        self._child = child = spawn(Command(words), environment, claim)
        self._pid = child.pid
        self._unreaped[self._pid] = self._holder
        if self._holder:
            self._meter = self._holder.begin(self._pid, session=self._pid)
        else:
            self._meter = Meter(self._settings, self._pid)

    def wait(self, say: Say) -> Outcome:
        """Wait for the command, and for what it left running. It names those to `say`."""
        assert self._child
        status, spent = self._child.wait()
        cleanly = status == 0
        if status in BY_SIGTERM:  # at a shutdown, the sweep's own signal may be a moment behind
            self._has_been_asked.wait(SHUTDOWN_SKEW_SECONDS)
        pause, name_at = 0.01, time.monotonic() + LINGER_SECONDS
        while not self._all_have_ended(cleanly):
            if time.monotonic() >= name_at and self._left and not self._asked_to_end:
                name_at = math.inf
                say(f"the command has ended, but left running {self._left}; waiting")
            time.sleep(pause)
            pause = min(pause * 1.5, 0.05 if self._asked_to_end else _LONGEST_PAUSE)
        if self._left:
            say(f"{self._left} detached from the trial, and has no lease from now on")
        del self._unreaped[self._pid]
        usage = self._meter.finish(spent)
        lost = INTERRUPTED, "its parent process was ended, so it is not known to have finished"
        if cause := self._asked_to_end or (lost if status is None else None):
            return Outcome(cause[0], -signal.SIGKILL if status is None else status, cause[1], usage)
        return Outcome("failed" if status else "finished", status or 0, usage=usage)

    def let_go(self) -> None:
        """Call this once what `wait` returned has been recorded."""
        if self._child:
            self._child.let_go()

    def end(self, ending: str, why: str) -> None:
        """From any thread: have it sent SIGTERM, and SIGKILL if that is not enough."""
        if not self._asked_to_end and not self._gone:
            self._asked_to_end = ending, why
            self._has_been_asked.set()
            self._on_end()

    def pass_on(self, number: int) -> bool:
        """Send a signal to the trial's programs. Returns whether any got it."""
        from admit.job import tree

        with self._lock, contextlib.suppress(OSError):  # short of descriptors for now
            if not self._gone:
                programs = tree.meant_for(number, self._members.at_work())
                tree.send(programs, number)
                return bool(programs)
        return False

    def hurry(self) -> None:
        """After `end`, have it sent SIGKILL now."""
        self._hurried = True

    def carry_out_ending(self) -> bool:
        """Take the next step, and say whether there are more."""
        if not self._asked_to_end or self._gone:
            return False
        from admit.job.ending import Ending

        if self._lock.acquire(blocking=False):  # else its own thread is looking at the device
            try:
                with contextlib.suppress(OSError):  # short of descriptors for now
                    if not self._gone:
                        members = self._members
                        if self._child and not self._ending:
                            self._child.note_ending()
                        self._ending = self._ending or Ending(members.everyone, self._kill_after)
                        if self._hurried:
                            self._ending.hurry()
                        self._ending.step()
            finally:
                self._lock.release()
        return True

    def _all_have_ended(self, cleanly: bool) -> bool:
        with self._lock, contextlib.suppress(OSError):  # short of descriptors for now
            if "_members" not in vars(self) and not self._other_pids():
                self._gone = True  # the usual case, which is spared psutil
                return True
            from admit.job import tree

            left = self._members.left_running(cleanly, bool(self._asked_to_end), self._holder)
            self._meter.follow(process.pid for process in left)
            self._left, self._gone = tree.names(left or self._members.daemons()), not left
        return self._gone

    @functools.cached_property
    def _members(self) -> "Members":
        from admit.job import tree
        from admit.job.members import Members

        uuids = self._holder.claim.devices if self._holder else ()
        return Members(
            lambda: tree.by_pid([self._pid, *self._other_pids()]), self._pid, self._settings, uuids
        )

    def _other_pids(self) -> list[int]:
        """The pids of the trial's other processes.

        They are in its session, or their environment names its lease. To keep this cheap on a
        busy host, it skips processes that were there before the trial, and the sessions of other
        trials and of stand-ins.
        """
        with os.scandir("/proc") as entries:
            listed = frozenset((e.name, e.inode()) for e in entries if e.name.isdigit())
        TrialProcess._last_listed = listed
        lease = self._holder.claim.id if self._holder else None
        trials = self._unreaped.copy()
        others = {*trials, *(holder.stand_in_pid for holder in trials.values() if holder)}
        found = []
        for pid in {int(name) for name, _ in listed - self._older} - {self._pid}:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                if (session := os.getsid(pid)) == self._pid or (
                    lease and session not in others and variable_of(pid, LEASE) == lease
                ):
                    found.append(pid)
        return found
