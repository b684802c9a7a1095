"""Starting trials as devices come free, for `admit sweep` and the Hydra launcher alike.

There is one waiter in the host's queue at a time, and a trial is taken only once it has devices.
The calling thread takes the signals and ends trials,
one thread waits and starts, and each trial has one more.
"""

import contextlib
import math
import os
import queue
import resource
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

from admit.admission.asker import Asker
from admit.admission.environment import NO_GPU_VARIABLES
from admit.admission.holder import Holder
from admit.admission.limits import end_at_time_limit
from admit.admission.waiter import FALLBACK_COVERS, Waiter
from admit.claims.folder import ClaimFolder
from admit.errors import AdmitError, CommandError, ConfigError, DriverError, Shortage
from admit.job import preload
from admit.job.command import original_environment
from admit.job.detached import Outcome, TrialProcess
from admit.machine.machine import Machine
from admit.model.claim import ENDINGS
from admit.model.request import Request
from admit.model.sweep import INTERRUPTED
from admit.util.ids import new_id
from admit.util.text import counted
from admit.util.threads import start_thread

_STOPPING_SIGNALS = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM)
_TICK_SECONDS = 0.25
_HELPER_RESTS_AFTER = 2.0
_FAULT_PAUSE = 3.0
_HURRIED_SECONDS = 1.0
_ENDING_STEP_SECONDS = 0.05
_NO_SIGNAL = 0
# Left free for the trials that run, whose endings must be seen and recorded.
_SPARE_DESCRIPTORS = 20


@dataclass
class Launch:
    trial: int
    attempt: int
    words: Sequence[str]
    on_end: Callable[[Outcome], None]
    """Called once, from any thread, before the devices are released."""
    put_back: Callable[[], None]
    """Called instead, if admit lacked the means to start it. It is then to be taken again."""
    popen: dict[str, Any] = field(default_factory=dict)
    descriptors: Sequence[int] = ()


class Source(Protocol):
    """When an answer changes, it calls `Dispatcher.poke`."""

    def has_work(self) -> bool:
        """Whether there is a trial to take now."""

    def is_spent(self) -> bool:
        """Whether there never will be again."""

    def take(self, token: str, where: str) -> Launch | None: ...


class _CalledOff(Exception):
    pass


class Dispatcher:
    def __init__(
        self, machine: Machine, request: Request, source: Source, parallel: int | None
    ) -> None:
        self._machine, self._request, self._source = machine, request, source
        self._parallel = parallel
        self._environment = original_environment()
        self._queue_folder = ClaimFolder(machine.settings.lock_dir)
        self._changed = threading.Condition()
        self._events: queue.SimpleQueue[int | None] = queue.SimpleQueue()
        self._running: dict[str, TrialProcess] = {}
        self._waiter: Waiter | None = None
        self._patient = False
        """Whether the wait began while trials ran on GPUs here, and so has no limit."""
        self._giving_way = self._on_cpu = self._closed = self._has_queued = False
        self._was_short = False
        self._stopping: str | None = None
        self._trouble: str | None = None
        self.error: BaseException | None = None
        """Why it stopped taking trials, if a failure did that."""
        self.signal: int | None = None
        self.hurried = False

    def run(self, tick: Callable[[], None] = lambda: None) -> None:
        """Return when the source is spent, or it was stopped, and no trial runs."""
        give_up_at = None
        with _signals_into(self._events):
            # Trials would inherit blocked signals.
            start_thread("dispatch", self._dispatch, block_signals=False)
            pause = _TICK_SECONDS
            while give_up_at is None or time.monotonic() < give_up_at:
                try:
                    if (number := self._events.get(timeout=pause)) is None:
                        return
                    if number != _NO_SIGNAL:
                        self._take_signal(number)
                except queue.Empty:
                    preload.load_all()
                    tick()
                ending = [process.carry_out_ending() for process in list(self._running.values())]
                pause = _ENDING_STEP_SECONDS if any(ending) else _TICK_SECONDS
                if self.hurried and give_up_at is None:
                    give_up_at = time.monotonic() + _HURRIED_SECONDS

    def poke(self) -> None:
        with self._changed:
            self._changed.notify_all()
        if (waiter := self._waiter) and self._wait_is_moot():
            waiter.wake()

    def close(self, error: BaseException) -> None:
        """Take no more trials, and let those that run finish."""
        with self._changed:
            first, self._closed = not self._closed, True
            self.error = self.error or error
        if first and self._running:
            left = counted(len(self._running), "running trial")
            cause = error.cause if isinstance(error, AdmitError) else error
            self._machine.say(f"{cause}; taking no more trials, and waiting for {left}")
        self.poke()

    def stop(self, why: str) -> None:
        """Take no more trials, and end those that run."""
        with self._changed:
            self._closed, self._stopping = True, why
            for process in self._running.values():
                process.end(INTERRUPTED, why)
        self.poke()

    def end_trial(self, token: str, ending: str, why: str) -> None:
        if process := self._running.get(token):
            process.end(ending, why)

    def _take_signal(self, number: int) -> None:
        if self.signal is None:
            self.signal = number
            running = len(self._running)
            self.stop(f"the sweep got {signal.Signals(number).name}")
            if running:
                again = "; Ctrl-C again kills at once" * (number == signal.SIGINT)
                self._machine.say(f"stopping {counted(running, 'trial')}{again}")
        elif number in (signal.SIGINT, signal.SIGQUIT):  # the others often come in pairs
            self.hurried = True
            with self._changed:
                for process in self._running.values():
                    process.hurry()

    def _dispatch(self) -> None:
        try:
            while self._wait_for_work():
                self._start_one()
        except Exception as error:
            self.close(error)
        self._machine.helper.close()
        with self._changed:
            self._changed.wait_for(lambda: not self._running)
        self._events.put(None)

    def _wait_for_work(self) -> bool:
        def over() -> bool:
            return self._closed or self._source.is_spent()

        def ready() -> bool:
            most = self._parallel or (1 if self._on_cpu else math.inf)
            return over() or (self._source.has_work() and len(self._running) < most)

        with self._changed:
            while not self._changed.wait_for(ready, _HELPER_RESTS_AFTER):
                self._machine.helper.close()
            self._giving_way = False
            self._patient = bool(self._running) and not self._on_cpu
            return not over()

    def _start_one(self) -> None:
        request = self._request
        if self._patient or self._on_cpu:
            # A limit on waiting is for a machine that has no GPU, not one that could use more.
            request = replace(request, max_wait=0 if self._on_cpu else None)

        def on_wake() -> None:
            if self._wait_is_moot():
                raise _CalledOff  # `Cancelled` is left to mean that a person did it

        asker = Asker(self._environment, sweep=request.name, on_wake=on_wake, on_wait=self._tell)
        holder = None
        try:
            if self._running:
                _require_spare_descriptors()
            with Waiter(self._machine, request, asker) as self._waiter:
                holder = self._waiter.wait()
                self._on_cpu, self._trouble = False, None
                if self._giving_way or not self._start(holder):
                    holder.release("released")
        except _CalledOff:
            pass
        except Shortage as error:
            self._try_again_later(error)
        except FALLBACK_COVERS as error:
            self._go_without(error)
        except ConfigError as error:  # with no devices yet, it is the claim folder's
            if holder:
                raise
            self._try_again_later(error)
        finally:
            self._waiter = None

    def _wait_is_moot(self) -> bool:
        limit_applies = self._patient and not self._running and self._request.max_wait is not None
        return self._closed or self._giving_way or limit_applies or not self._source.has_work()

    def _tell(self, message: str) -> None:
        self._has_queued = True
        if not self._running:
            self._machine.say(message)

    def _go_without(self, error: AdmitError) -> None:
        if self._request.fallback and not self._patient:
            if not self._on_cpu:
                self._machine.say(f"running on the CPU: {error.cause}")
            self._on_cpu = True
            try:
                self._start(None)
            except Shortage as shortage:
                self._try_again_later(shortage)
        elif isinstance(error, DriverError):
            self._try_again_later(error)
        else:
            raise error

    def _try_again_later(self, error: AdmitError) -> None:
        may_wait = self._patient or self._request.max_wait is None
        if not (self._has_queued and may_wait):
            raise error
        if isinstance(error, Shortage):  # said once, though it comes back with every trial
            if not self._was_short:
                self._machine.say(f"{error}; running fewer trials at a time")
            self._was_short = True
        elif error.cause != self._trouble:  # it worked at first, so it may again
            self._machine.say(f"{error.cause}; trying again")
        self._trouble = error.cause
        with self._changed:
            before = len(self._running)
            self._changed.wait_for(
                lambda: self._closed or len(self._running) < before, _FAULT_PAUSE
            )

    def _start(self, holder: Holder | None) -> bool:
        """Its threads come first, so that a shortage of them leaves no trial unattended."""
        token = holder.claim.id if holder else new_id()
        settings, kill_after = self._machine.settings, self._request.kill_after
        process = TrialProcess(settings, holder, kill_after, lambda: self._events.put(_NO_SIGNAL))
        started: queue.SimpleQueue[Launch | None] = queue.SimpleQueue()
        over, launch = threading.Event(), None
        try:
            start_thread("trial", lambda: self._see_out(token, started.get(), holder, over))
            if holder:
                holder.keep(process.end)
            else:
                end_at_time_limit(self._request.time_limit, process.end, over)
            launch = self._launch(token, process, holder)
        finally:
            started.put(launch)
        return launch is not None

    def _launch(self, token: str, process: TrialProcess, holder: Holder | None) -> Launch | None:
        where = holder.describe() if holder else "the CPU"
        if self._closed or not (launch := self._source.take(token, where)):
            return None
        environment = self._environment | (holder.variables if holder else NO_GPU_VARIABLES)
        environment["ADMIT_SWEEP"] = self._request.name
        environment["ADMIT_TRIAL"] = str(launch.trial)
        environment["ADMIT_ATTEMPT"] = str(launch.attempt)
        # With the claim's descriptor, a trial keeps its devices even if this process is killed.
        descriptors = [*launch.descriptors, *([holder.descriptor] if holder else [])]
        popen = {"stdin": subprocess.DEVNULL, "pass_fds": descriptors, **launch.popen}
        try:
            process.start(launch.words, environment, **popen)
        except Shortage:
            launch.put_back()
            raise
        except CommandError as error:
            launch.on_end(Outcome("failed", error.exit_status, str(error)))
            return None
        with self._changed:
            self._running[token], self._has_queued = process, True
            if self._stopping:
                process.end(INTERRUPTED, self._stopping)
        return launch

    def _see_out(
        self, token: str, launch: Launch | None, holder: Holder | None, over: threading.Event
    ) -> None:
        if not launch:
            return over.set()
        ending = "failed"
        try:
            outcome = self._running[token].wait()
            ending = outcome.ending if outcome.ending in ENDINGS else "cancelled"
            launch.on_end(outcome)
            self._give_way()
        except Exception as error:
            self.close(error)
        finally:
            over.set()
            if holder:
                holder.release(ending)
            with self._changed:
                del self._running[token]
            self.poke()

    def _give_way(self) -> None:
        """Go to the back of the queue, so that whoever else waits gets the card that comes free."""
        with self._changed, contextlib.suppress(AdmitError):
            waiters = self._queue_folder.scan().waiters
            if self._waiter and any(claim.holder_pid != os.getpid() for claim in waiters):
                self._giving_way = True


def _require_spare_descriptors() -> None:
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    with contextlib.suppress(OSError):  # not even one to list them with
        if not 0 <= limit < len(os.listdir("/proc/self/fd")) + _SPARE_DESCRIPTORS:
            return
    raise Shortage(f"admit is near its limit of {limit} open files; raise `ulimit -n`")


@contextlib.contextmanager
def _signals_into(events: "queue.SimpleQueue[int | None]") -> Iterator[None]:
    before = {}
    if threading.current_thread() is threading.main_thread():
        for number in _STOPPING_SIGNALS:
            if signal.getsignal(number) not in (signal.SIG_IGN, None):  # `nohup` must work
                before[number] = signal.signal(number, lambda caught, _: events.put(caught))
        if signal.getsignal(signal.SIGCHLD) == signal.SIG_IGN:  # there would be no exit status
            before[signal.SIGCHLD] = signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
