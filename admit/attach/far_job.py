"""One host's `admit run` for a user on another. It asks the near end before it starts the job."""

import contextlib
import math
import os
import signal
import socket
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from typing import NoReturn

import admit
from admit.admission.fallback import CpuFallback
from admit.admission.holder import Holder
from admit.admission.queue_entry import sleep_until_change
from admit.admission.request_context import RequestContext, Submitted
from admit.admission.waiter import Waiter
from admit.attach.choosing import CPU, GPU, Readiness
from admit.attach.order import Order
from admit.attach.same_code import SameCode, differs
from admit.batch.hosts.pool import another_release, require_same_pool
from admit.batch.hosts.ssh import refusal
from admit.batch.records.conditions import conditions_on_arrival, way_to
from admit.errors import AdmitError, Cancelled, ConfigError
from admit.job.command import Command, original_environment
from admit.job.environment import on_arrival, unpacked
from admit.job.escapes import check_command
from admit.job.port import PORT, Port, with_port
from admit.job.run import Start, supervise
from admit.job.signals import Interrupted, exit_as
from admit.machine.machine import Machine
from admit.planner import hosts
from admit.util import records
from admit.util.files import os_error_as
from admit.util.portable_text import native
from admit.util.speech import say, speaker
from admit.util.text import quoted, say_nothing
from admit.util.threads import start_thread

_ANSWER_SECONDS = 3.0
"""Devices wait no longer than this for the near end, which may be stopped or cut off."""


class FarJob:
    """Making one checks the order, and enters its folder. `run` is for a forked process.

    The main thread waits for devices and supervises. The thread `notes` hears the near end.
    """

    def __init__(self, machine: Machine, question: records.Record) -> None:
        if question["version"] != admit.__version__:
            raise another_release(question["version"])
        self.order = order = records.from_record(Order, question["order"])
        if question["has_redis"]:
            require_same_pool(machine, question)
        folder, given = native(order.folder), unpacked(order.variables)
        self._environment = on_arrival(given, original_environment()) | given
        with os_error_as(ConfigError, f"can't enter {quoted(folder)}", "run from one that it has"):
            os.chdir(folder)
        words, programs = list(map(native, order.command)), list(map(native, order.programs))
        self._code = question["code"] and SameCode(machine.settings, folder, question["code"])
        if self._code and (edits := self._code.edits()):
            raise differs(list(edits))
        self._command = Command(words, self._environment, programs=programs)
        check_command(words)
        self._may_wait, self._may_start = threading.Event(), threading.Event()
        self._is_offered, self._may_keep = order.is_offered, not order.is_offered
        self._readiness: Readiness | None = None
        self._waiter: Waiter | None = None
        self._lock = threading.Lock()

    def run(self, open_machine: Callable[[], Machine], channel: socket.socket) -> NoReturn:
        self._channel, status = channel, AdmitError.exit_status
        try:
            start_thread("notes", self._hear_notes)
            self._may_wait.wait()
            os.umask(self.order.umask)
            if take_on := way_to(conditions_on_arrival(self.order.conditions)):
                take_on()
            self._machine = open_machine()
            self._machine.say = say_nothing if self.order.is_quiet else self._say
            status = supervise(self._machine, self.order.request, self._start())
        except Cancelled as error:
            self._note(cancelled=error.cause)
        except AdmitError as error:
            self._note(**refusal(error))
        except Interrupted as interrupted:
            status = -interrupted.number
        except BaseException:
            self._note(error=[traceback.format_exc().splitlines()[-1], "run `admit doctor` there"])
        finally:
            with contextlib.suppress(Interrupted):
                speaker.finish(2)
            exit_as(status)

    @contextlib.contextmanager
    def _start(self) -> Iterator[Start]:
        machine, request, since = self._machine, self.order.request, time.time()
        with CpuFallback(request, machine.say, "no GPU"):
            while True:
                submitted = Submitted(self.order.id, since, 1, self._is_offered, self._may_keep)
                context = RequestContext(self._environment, submitted=submitted)
                self._waiter = waiter = Waiter(machine, request, context)
                with waiter:
                    holder = self._wait(waiter)
                    if self._ask_to_start(GPU, _ANSWER_SECONDS):
                        yield self._ready(holder)
                        return
                    holder.release("released")
                self._may_start.wait()
                self._is_offered, self._may_keep = False, True
        self._ask_to_start(CPU, None)
        yield self._ready(None)

    def _wait(self, waiter: Waiter) -> Holder:
        """Wait for devices, and keep the near end told of how this host stands."""
        could_preempt_since, bid, entry = math.inf, None, waiter.entry
        while not (holder := waiter.step()):
            now = time.monotonic()
            could_preempt_since = (
                min(could_preempt_since, now) if waiter.could_preempt else math.inf
            )
            if not self._is_offered or entry.claim.wait.held_back:
                bid = None
            else:
                holders = self._machine.folder.scan(with_waiters=False).held
                bid = hosts.obstacles(entry.claim, holders, bid if self._may_keep else None)
            should_preempt = now - could_preempt_since > hosts.SECONDS_BEFORE_PREEMPTING
            if waiter.reason:
                self._tell(Readiness(bid, should_preempt and self._is_offered))
            entry.amend(is_offered=self._is_offered, may_keep=self._may_keep)
            sleep_until_change([entry])
        return holder

    def _ask_to_start(self, ready_on: str, seconds: float | None) -> bool:
        if not self._may_start.is_set():
            self._tell(Readiness(ready_on=ready_on), edits=self._code and self._code.edits())
        return self._may_start.wait(seconds)

    def _ready(self, holder: Holder | None) -> Start:
        order, host, command = self.order, self._machine.settings.host, self._command
        self._port = port = Port(order.port)
        on = f"{holder.describe()} of {host}" if holder else f"the CPU of {host}"
        limit = holder.pools_limit(order.request) if holder else ""
        self._machine.say(f"{order.id} runs on {on}{limit}")
        if order.port:
            command.words = with_port(command.words, port.number)
            self._note(port=port.number)
            self._machine.say(f"localhost:{order.port} reaches its port {port.number} (${PORT})")
        return Start(holder, command, self._environment | port.variables)

    def _tell(self, readiness: Readiness, **more: object) -> None:
        if readiness != self._readiness:
            self._readiness = readiness
            self._note(readiness=readiness, **more)

    def _say(self, message: str) -> None:
        if self._may_start.is_set():
            return say(message)
        return self._note(said=message)

    def _note(self, **fields: object) -> None:
        with self._lock, contextlib.suppress(OSError):
            self._channel.sendall(records.dumps(fields).encode() + b"\n")

    def _hear_notes(self) -> None:
        """Once the relay has gone, send the job SIGHUP, as a shell does at a hang-up."""
        with contextlib.suppress(OSError):
            for note in map(records.loads, self._channel.makefile("rb")):
                if "is_only_host" in note:
                    self._is_offered = False
                self._may_keep = note.get("may_keep", self._may_keep) or not self._is_offered
                if "start" in note:
                    self._may_start.set()
                elif self._waiter:
                    self._waiter.wake()
                self._may_wait.set()
        os.killpg(0, signal.SIGHUP)
