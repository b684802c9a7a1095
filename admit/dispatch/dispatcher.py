"""Starting trials as devices come free, for `admit sweep` and the Hydra launcher alike."""

import contextlib
import enum
import math
import os
import queue
import resource
import signal
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, replace

from admit.admission.environment import no_gpu_variables
from admit.admission.holder import Holder
from admit.admission.limits import TimeLimit
from admit.admission.redis_entry import LastLook
from admit.admission.request_context import Avoidance, RequestContext
from admit.admission.waiter import Waiter
from admit.claims.folder import ClaimFolder
from admit.dispatch.retry import Action, RetryPolicy
from admit.dispatch.source import Launch, Seat, TrialSource
from admit.dispatch.trial import TrialProcess
from admit.errors import AdmitError, CommandError, Shortage
from admit.job import preload
from admit.job.command import original_environment
from admit.job.port import Port
from admit.job.signals import USER_SIGNALS, signals_into
from admit.machine.machine import Machine
from admit.model.claim import ENDINGS
from admit.model.outcome import INTERRUPTED, Outcome
from admit.model.request import MAX_DEVICES, Request
from admit.util.ids import new_id
from admit.util.text import counted
from admit.util.threads import start_thread

_TICK_SECONDS = 0.25
_HELPER_RESTS_AFTER = 2.0
_FAULT_PAUSE = 3.0
_HURRIED_SECONDS = 1.0
_ENDING_STEP_SECONDS = 0.05
_NO_SIGNAL = 0
# Left free for the trials that run, whose endings must be seen and recorded.
_SPARE_DESCRIPTORS = 20


class _Stage(enum.IntEnum):
    """How far a dispatcher has gone in stopping. It only ever moves on."""

    TAKING_TRIALS = enum.auto()
    LETTING_THEM_FINISH = enum.auto()
    ENDING_THEM = enum.auto()
    KILLING_THEM = enum.auto()


@dataclass(frozen=True)
class Dispatched:
    """How a dispatcher's run ended. With nothing set, it ran out of trials or was told to stop."""

    error: BaseException | None = None
    """The failure that made it stop taking trials."""
    signal: int | None = None
    """The signal that made it end its trials."""
    hurried: bool = False
    """Whether a second Ctrl-C asked it to exit at once."""


class _CalledOff(Exception):
    """Ends a wait that is no longer wanted. `Cancelled` would mean that a person ended it."""


class Dispatcher:
    """Runs a source's trials, each under its own lease, as many at once as fit.

    It has one waiter in the host's queue at a time, and takes a trial only once it has devices.

    The thread that calls `run` takes the signals and ends trials. The thread `dispatch` waits for
    devices and starts trials, and each trial has a thread `trial` that waits for its end. `poke`,
    `close`, `stop` and `end_trial` are safe from any thread. `_changed` guards `_stage`,
    `_running`, `_releasing`, `_result` and `_giving_way`.
    """

    def __init__(
        self,
        machine: Machine,
        request: Request,
        source: TrialSource,
        parallel: int | None,
        no_nest_option: str = "--no-nest",
    ) -> None:
        self._machine, self._request, self._source = machine, request, source
        self._parallel, self._no_nest_option = parallel, no_nest_option
        self._environment = original_environment()
        self._retry_policy = RetryPolicy(request)
        # The machine's own folder object belongs to the thread that waits.
        self._queue_folder = ClaimFolder(machine.settings.lock_dir)
        self._changed = threading.Condition()
        self._events: queue.SimpleQueue[int | None] = queue.SimpleQueue()
        """For `run`: a signal's number, `_NO_SIGNAL` if a trial must be ended, None at the end."""
        self._stage, self._why_ending = _Stage.TAKING_TRIALS, ""
        self._running: dict[str, TrialProcess] = {}
        self._result = Dispatched()
        self._waiter: Waiter | None = None
        self._last_wait = contextlib.ExitStack()
        """It holds the place in the queue until the next begins, so that nobody slips in."""
        self._oldest_at: float | None = None
        """Of a wait that was called off. Only a grant starts a sweep's promotion afresh."""
        self._last_look: LastLook | None = None
        self._giving_way = False
        self._avoidance = Avoidance()
        """That of the present wait."""
        self._releasing = 0
        """How many trials have ended, and have yet to tell Redis."""

    def run(self, tick: Callable[[], None] = lambda: None) -> Dispatched:
        """Return when the source is spent, or it was stopped, and no trial runs.

        `tick` is called four times a second, for a progress display.
        """
        give_up_at, pause = math.inf, _TICK_SECONDS
        with signals_into(self._events.put, also=USER_SIGNALS):
            # Its signals stay unblocked, because the trials that it starts inherit its mask.
            start_thread("dispatch", self._dispatch, block_signals=False)
            while time.monotonic() < give_up_at:
                try:
                    if (number := self._events.get(timeout=pause)) is None:
                        break
                    if number != _NO_SIGNAL:
                        self._take_signal(number)
                except queue.Empty:
                    preload.load_all()
                    tick()
                ending = [process.carry_out_ending() for process in list(self._running.values())]
                pause = _ENDING_STEP_SECONDS if any(ending) else _TICK_SECONDS
                if self._stage is _Stage.KILLING_THEM:
                    give_up_at = min(give_up_at, time.monotonic() + _HURRIED_SECONDS)
        return self.result

    @property
    def result(self) -> Dispatched:
        """As `run` returned it, with any failure that `close` has been told of since."""
        return self._result

    def poke(self) -> None:
        """Have it check again whether to wait, start a trial or stop."""
        with self._changed:
            self._changed.notify_all()
        if (waiter := self._waiter) and self._wait_is_moot():
            waiter.wake()

    def close(self, error: BaseException) -> None:
        """Take no more trials, and let those that run finish."""
        with self._changed:
            first = self._is_taking_trials
            self._stage = max(self._stage, _Stage.LETTING_THEM_FINISH)
            self._result = replace(self._result, error=self._result.error or error)
        if first and self._running:
            left = counted(len(self._running), "running trial")
            cause = error.cause if isinstance(error, AdmitError) else error
            self._machine.say(f"{cause}; taking no more trials, and waiting for {left}")
        self.poke()

    def stop(self, why: str) -> None:
        """Take no more trials, and end those that run."""
        with self._changed:
            self._stage, self._why_ending = max(self._stage, _Stage.ENDING_THEM), why
            for process in self._running.values():
                process.end(INTERRUPTED, why)
        self.poke()

    def end_trial(self, token: str, ending: str, why: str) -> None:
        if process := self._running.get(token):
            process.end(ending, why)

    @property
    def _is_taking_trials(self) -> bool:
        return self._stage is _Stage.TAKING_TRIALS

    def _take_signal(self, number: int) -> None:
        """End the trials at the first signal, and kill them at a second from the keyboard.

        SIGUSR1 and SIGUSR2 are only passed on.
        """
        if number in USER_SIGNALS:
            with self._changed:
                running = list(self._running.values())
            reached = sum(process.pass_on(number) for process in running)
            name = signal.Signals(number).name
            self._machine.say(f"passed {name} on to {counted(reached, 'trial')}")
        elif self._result.signal is None:
            with self._changed:
                self._result = replace(self._result, signal=number)
            count = len(self._running)
            self.stop(f"the sweep got {signal.Signals(number).name}")
            if count:
                again = "; Ctrl-C again kills at once" * (number == signal.SIGINT)
                self._machine.say(f"stopping {counted(count, 'trial')}{again}")
        elif number in (signal.SIGINT, signal.SIGQUIT):  # the others often come in pairs
            with self._changed:
                self._stage, self._result = _Stage.KILLING_THEM, replace(self._result, hurried=True)
                for process in self._running.values():
                    process.hurry()

    def _dispatch(self) -> None:
        try:
            while request := self._wait_for_work():
                self._start_one(request)
        except Exception as error:
            self.close(error)
        self._last_wait.close()
        self._machine.helper.close()
        with self._changed:
            self._changed.wait_for(lambda: not self._running and not self._releasing)
        self._events.put(None)

    def _wait_for_work(self) -> Request | None:
        """Wait until another trial may start, and return its request. None if none ever will."""

        def over() -> bool:
            return not self._is_taking_trials or self._source.is_spent()

        def ready() -> bool:
            most = self._parallel or (1 if self._retry_policy.on_cpu else math.inf)
            return over() or (self._source.has_work() and len(self._running) < most)

        if not ready():
            self._last_wait.close()
        with self._changed:
            while not self._changed.wait_for(ready, _HELPER_RESTS_AFTER):
                self._machine.helper.close()
            self._giving_way = False
            return None if over() else self._retry_policy.begin_wait(bool(self._running))

    def _start_one(self, request: Request) -> None:
        """Wait for devices, and start a trial on them."""

        def on_wake() -> None:
            if self._wait_is_moot():
                raise _CalledOff

        context = RequestContext(
            self._environment, sweep=request.name, on_wake=on_wake, on_wait=self._tell
        )
        context.oldest_at, context.more_trials = self._oldest_at, self._more_trials()
        context.no_nest_option = self._no_nest_option
        context.avoidance = self._avoidance = self._source.avoidance()
        waiter, holder = Waiter(self._machine, request, context, earlier=self._last_look), None
        try:
            with contextlib.ExitStack() as wait:
                self._waiter = wait.enter_context(waiter)
                with contextlib.closing(self._last_wait):
                    if self._running:
                        _require_spare_descriptors()
                    _ = waiter.entry
                with contextlib.suppress(_CalledOff):
                    holder = waiter.wait()
                self._oldest_at, self._last_look = (
                    waiter.entry.claim.wait.oldest_at,
                    waiter.last_look,
                )
                if holder:
                    self._retry_policy.note_grant()
                    if (
                        not self._giving_way
                        and not self._has_new_failures()
                        and self._start(holder)
                    ):
                        self._oldest_at = None
                    else:
                        holder.release("released")
                self._last_wait = wait.pop_all()
        except AdmitError as error:
            if holder and not isinstance(error, Shortage):
                raise  # it had its devices, so the trouble is with the source or its logs
            self._cope_with(error)
        finally:
            self._waiter = None

    def _more_trials(self) -> int:
        """How many could start straight after the next."""
        room = (self._parallel or MAX_DEVICES) - len(self._running)
        return max(min(self._source.trials_left(), room) - 1, 0)

    def _wait_is_moot(self) -> bool:
        """Whether the present wait should end, perhaps to begin again as a new arrival."""
        return (
            not self._is_taking_trials
            or self._giving_way
            or self._has_new_failures()
            or self._retry_policy.must_begin_again(bool(self._running))
            or not self._source.has_work()
        )

    def _has_new_failures(self) -> bool:
        return self._source.avoidance() != self._avoidance

    def _tell(self, message: str) -> None:
        """Pass on why it waits, unless trials run: waiting for one more card is then no news."""
        self._retry_policy.note_progress()
        if not self._running:
            self._machine.say(message)

    def _cope_with(self, error: AdmitError) -> None:
        action, message = self._retry_policy.respond_to(error)
        if message:
            self._machine.say(message)
        if action is Action.GIVE_UP:
            raise error
        if action is Action.USE_THE_CPU:
            try:
                self._start(None)
            except Shortage as shortage:
                self._cope_with(shortage)
            return
        with self._changed:  # the end of a trial may free what was short
            before = len(self._running)
            self._changed.wait_for(
                lambda: not self._is_taking_trials or len(self._running) < before, _FAULT_PAUSE
            )

    def _start(self, holder: Holder | None) -> bool:
        """Start a trial on these devices, or on the CPU. False if none was started.

        The trial's threads are started first, so that a shortage of threads leaves no trial
        unwatched.
        """
        token = holder.claim.id if holder else new_id()
        granted = holder.claim.request if holder else self._request
        settings, kill_after = self._machine.settings, granted.kill_after
        process = TrialProcess(settings, holder, kill_after, lambda: self._events.put(_NO_SIGNAL))
        started: queue.SimpleQueue[Launch | None] = queue.SimpleQueue()
        over, launch, port = threading.Event(), None, Port()

        def see_it_out() -> None:
            with contextlib.closing(port):
                self._wait_for_trial(token, started.get(), holder, over)

        try:
            start_thread("trial", see_it_out)
            if holder:
                holder.keep(process.end)
            else:
                TimeLimit(self._request.time_limit, process.end, over)
            launch = self._launch(token, process, holder, port)
        finally:
            started.put(launch)
        return launch is not None

    def _launch(
        self, token: str, process: TrialProcess, holder: Holder | None, port: Port
    ) -> Launch | None:
        """Take a trial from the source, and start its process. None if that came to nothing."""
        where = holder.describe() if holder else "the CPU"
        variables = holder.variables if holder else no_gpu_variables(self._environment)
        variables = variables | port.variables
        labels = {device.uuid: device.label for device in holder.devices} if holder else {}
        seat = Seat(token, where, variables, labels)
        if not self._is_taking_trials or not (launch := self._source.take(seat)):
            return None
        environment = {**(launch.environment or self._environment), **variables}
        environment["ADMIT_SWEEP"] = self._request.name
        environment["ADMIT_TRIAL"] = str(launch.trial)
        environment["ADMIT_ATTEMPT"] = str(launch.attempt)
        try:
            process.start(launch.spawn, launch.words, environment)
        except Shortage:
            launch.put_back()
            raise
        except CommandError as error:
            launch.on_end(Outcome("failed", error.exit_status, str(error)))
            return None
        with self._changed:
            self._running[token] = process
            if self._stage >= _Stage.ENDING_THEM:
                process.end(INTERRUPTED, self._why_ending)
        self._retry_policy.note_progress()
        return launch

    def _wait_for_trial(
        self, token: str, launch: Launch | None, holder: Holder | None, over: threading.Event
    ) -> None:
        """A trial's own thread: wait for its end, report that, and release its devices."""
        if not launch:
            return over.set()
        ending, process = "failed", self._running[token]
        try:
            outcome = process.wait(
                lambda message: self._machine.say(f"trial {launch.trial}: {message}")
            )
            ending = outcome.ending if outcome.ending in ENDINGS else "cancelled"
            launch.on_end(outcome)
            process.let_go()
            self._give_way()
        except Exception as error:
            self.close(error)
        finally:
            over.set()
            with self._changed:
                self._releasing += 1
            if holder:
                holder.release(ending, lambda: self._make_room(token))
            self._make_room(token)
            with self._changed:
                self._releasing -= 1
                self._changed.notify_all()

    def _make_room(self, token: str) -> None:
        """Begin on the next trial, while the last one's release is still on its way to Redis."""
        with self._changed:
            if not self._running.pop(token, None):
                return
        self.poke()
        if waiter := self._waiter:
            waiter.wake()

    def _give_way(self) -> None:
        """Arrive in the queue anew, so that an equal who waits gets the card that comes free."""
        with self._changed, contextlib.suppress(AdmitError):
            if self._waiter and self._queue_folder.count_waiters() > 1:
                waiters = self._queue_folder.scan().waiters
                self._giving_way |= any(
                    claim.processes.holder_pid != os.getpid() for claim in waiters
                )


def _require_spare_descriptors() -> None:
    """Raise Shortage if one more trial could leave too few descriptors for those that run."""
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    with contextlib.suppress(OSError):  # not even one to list them with
        if not 0 <= limit < len(os.listdir("/proc/self/fd")) + _SPARE_DESCRIPTORS:
            return
    raise Shortage(f"admit is near its limit of {limit} open files", "raise `ulimit -n`")
