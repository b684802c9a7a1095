"""`admit _attach`: the far end of `admit run --on`.

It is to the job what a terminal and a shell are to `admit run`: it leads the session, starts
`far_job.py` in a group of its own, and relays its streams, signals and stops. To hang up, it exits.
"""

import contextlib
import functools
import math
import os
import select
import signal
import socket
import sys
import time
from collections.abc import Callable, Iterator
from queue import Empty, SimpleQueue

from admit.attach import forwarding
from admit.attach.far_job import FarJob
from admit.attach.order import Order
from admit.attach.piped_input import writer_to_job
from admit.attach.signals import BY_KEY, TO_THE_GROUP
from admit.attach.terminal import JobsTerminal
from admit.attach.wire import CHUNK_BYTES, SILENT_AFTER, STDIN, TERMINAL, Wire, write_all
from admit.batch.hosts.ssh import MAX_LINE_BYTES, refusal, reply
from admit.errors import AdmitError
from admit.job.signals import ENDING_SIGNALS
from admit.machine.machine import Machine
from admit.util import records
from admit.util.threads import start_thread

_FOR_THE_JOB = {"wait", "may_keep", "is_only_host", "start"}
_MOST_AFTER_THE_END = 32
"""Chunks: more than a pipe holds, and a bound on what a daemon that the job has left may add."""


def serve(open_machine: Callable[[], Machine]) -> None:
    """Take one order from stdin, and see it out."""
    try:
        with open_machine() as machine:
            job = FarJob(machine, records.loads(sys.stdin.buffer.readline(MAX_LINE_BYTES)))
        relay = _Relay(job.order, functools.partial(job.run, open_machine))
    except AdmitError as error:
        return reply(refusal(error))
    except OSError as error:
        return reply({"error": [f"can't start a job: {error.strerror}", "check `ulimit -a` there"]})
    except (ValueError, KeyError, TypeError, AttributeError):
        raise AdmitError("that is no hand-over", "use `admit run --on`") from None
    reply({})
    return relay.run()


class _Relay:
    """Making one forks the job's process, which calls `run_job` with its end of a channel."""

    def __init__(self, order: Order, run_job: Callable[[socket.socket], None]) -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        for number in (*ENDING_SIGNALS, signal.SIGCHLD, signal.SIGTSTP, signal.SIGTTIN):
            signal.signal(number, signal.SIG_DFL)
        with contextlib.suppress(PermissionError):  # sshd has seen to it
            os.setsid()
        self._terminal = terminal = JobsTerminal(order.terminal) if order.terminal else None
        self._ends: dict[int, int] = {TERMINAL: terminal.outside} if terminal else {}
        """This process's end of each stream."""
        theirs = {TERMINAL: terminal.inside} if terminal else {}
        for stream in set(order.streams) - {TERMINAL}:
            reading, writing = os.pipe()
            ends = (writing, reading) if stream == STDIN else (reading, writing)
            self._ends[stream], theirs[stream] = ends
        self._channel, channel = socket.socketpair()
        self._pid = os.fork()
        if not self._pid:
            os.setpgid(0, 0)
            signal.signal(signal.SIGTTOU, signal.SIG_DFL)
            for standard, stream in enumerate(order.streams):
                os.dup2(theirs[stream], standard)
            for descriptor in (*self._ends.values(), *theirs.values(), self._channel.detach()):
                os.close(descriptor)
            run_job(channel)
        os.setpgid(self._pid, self._pid)
        signal.signal(signal.SIGTTOU, signal.SIG_IGN)  # it moves the job to and from the foreground
        channel.close()
        for stream in theirs.keys() - {TERMINAL}:
            os.close(theirs[stream])
        self._notes: SimpleQueue[records.Record | None] = SimpleQueue()
        self._has_ended, self._tell_of_end = os.pipe()

    def run(self) -> None:
        """Relay until the near end has gone, as it does once it has the job's ending."""
        self._wire = wire = Wire(os.dup(0), os.dup(1), self._notes.put)
        if not (first := self._notes.get()):  # nothing may follow the reply before it has been read
            return
        self._join_streams()
        start_thread("job", self._follow_job)
        note: records.Record | None = first
        is_paused = False
        while note is not None:
            # A beat may come between the word of a pause and the pause itself.
            is_paused = "pausing" in note or (is_paused and "resume" not in note)
            with contextlib.suppress(OSError):  # the job has just ended
                self._carry_out(note)
            try:
                note = self._notes.get(timeout=None if is_paused else SILENT_AFTER)
            except Empty:
                note = {} if time.monotonic() - wire.heard_at < SILENT_AFTER else None

    def _join_streams(self) -> None:
        wire = self._wire
        for stream, end in self._ends.items():
            close = functools.partial(os.close, end)
            if stream == STDIN:
                wire.receive(stream, writer_to_job(end, lambda: wire.note(reads=True)), close)
            elif stream == TERMINAL:
                wire.receive(stream, functools.partial(write_all, end))
                wire.send(stream, self._output(end))
            else:  # once it is closed, the job gets SIGPIPE
                wire.send(stream, self._output(end), close)

    def _output(self, descriptor: int) -> Iterator[bytes]:
        """What the job writes, up to its end. A daemon that it leaves is not waited for."""
        left = math.inf
        while left:
            ready = select.select([descriptor, self._has_ended], [], [])[0]
            if self._has_ended in ready:
                left = min(left, _MOST_AFTER_THE_END) - 1
                ready = select.select([descriptor], [], [], 0)[0]
            if descriptor not in ready or not (chunk := os.read(descriptor, CHUNK_BYTES)):
                return
            yield chunk

    def _follow_job(self) -> None:
        """Pass on the job's notes and its stops, and then its ending."""

        def pass_on_notes() -> None:
            with contextlib.suppress(OSError, ValueError):
                for line in self._channel.makefile("rb"):
                    self._wire.note(**records.loads(line))

        notes = start_thread("job", pass_on_notes)
        while os.WIFSTOPPED(status := os.waitpid(self._pid, os.WUNTRACED)[1]):
            if os.WSTOPSIG(status) != signal.SIGSTOP:  # whoever sent that one resumes it
                self._take_terminal_back()
                self._wire.note(stopped=os.WSTOPSIG(status))
        self._take_terminal_back()  # or what the job has left would get SIGHUP when this exits
        self._channel.shutdown(socket.SHUT_RD)
        notes.join()
        self._wire.note(ended=os.waitstatus_to_exitcode(status))
        os.close(self._tell_of_end)

    def _take_terminal_back(self) -> None:
        if self._terminal:
            self._terminal.take_back()

    def _carry_out(self, note: records.Record) -> None:
        if note.keys() & _FOR_THE_JOB:
            self._channel.sendall(records.dumps(note).encode() + b"\n")
        if "connect" in note:
            forwarding.connect(self._wire, *note["connect"])
        if "signal" in note:
            self._signal(note["signal"], note.get("how", BY_KEY))
        if self._terminal and note.get("lend"):
            self._terminal.lend(self._pid)
        if self._terminal and note.get("size"):
            self._terminal.resize(note["size"])
        if "resume" in note:
            os.killpg(self._pid, signal.SIGCONT)

    def _signal(self, number: int, how: str) -> None:
        if how == BY_KEY and self._terminal:
            self._terminal.signal(self._pid, number)
        elif how == BY_KEY:
            os.killpg(self._pid, number)
        elif how == TO_THE_GROUP:  # the supervisor's own comes apart from it
            for pid in set(map(int, filter(str.isdigit, os.listdir("/proc")))) - {self._pid}:
                with contextlib.suppress(OSError):
                    if os.getpgid(pid) == self._pid:
                        os.kill(pid, number)
        else:
            os.kill(self._pid, number)
