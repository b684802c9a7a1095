"""The near end's second part: joining a job on another host to this terminal, pipes and signals."""

import contextlib
import errno
import functools
import os
import signal
import threading
import time

from admit.attach.offering import Events, Heard, Link
from admit.attach.order import Order
from admit.attach.piped_input import chunks_of_stdin
from admit.attach.signals import BY_KEY, stop_this_process
from admit.attach.terminal import UsersTerminal
from admit.attach.wire import STDERR, STDIN, STDOUT, TERMINAL, write_all
from admit.errors import AdmitError
from admit.job.signals import ENDING_SIGNALS, Interrupted
from admit.util.records import Record

_WANTS_THE_TERMINAL = signal.SIGTTIN, signal.SIGTTOU


def standard_streams() -> tuple[int, ...]:
    """The stream for each of stdin, stdout and stderr. Two on one file share one, in order."""
    streams = [TERMINAL if os.isatty(number) else number for number in (STDIN, STDOUT, STDERR)]
    if os.path.sameopenfile(STDOUT, STDERR):
        streams[STDERR] = streams[STDOUT]
    return tuple(streams)


class Attachment:
    """One job's streams and signals. It belongs to the main thread."""

    def __init__(
        self, link: Link, order: Order, terminal: UsersTerminal | None, events: Events
    ) -> None:
        assert link.wire
        self._link, self._wire, self._terminal = link, link.wire, terminal
        self._job_reads = threading.Event()
        self._status: int | None = None
        self._outputs = set(order.streams) & {STDOUT, STDERR}
        """Those that have not ended."""

        def ends(stream: int) -> None:
            events.put(Heard(link, {"written": stream}))

        def write(stream: int, chunk: bytes) -> None:
            try:
                write_all(stream, chunk)
            except OSError as error:
                # The job's own write has succeeded, so its status would not show the loss.
                if error.errno not in (errno.EPIPE, errno.EBADF):
                    cause = f"the job's output can't be written here: {error.strerror}"
                    events.put(Heard(link, {"error": [cause, "send it to another file"]}))
                raise

        for stream in self._outputs:
            self._wire.receive(
                stream, functools.partial(write, stream), functools.partial(ends, stream)
            )
        if STDIN in order.streams:
            self._wire.send(STDIN, chunks_of_stdin(self._job_reads))
        if terminal:
            self._outputs.add(TERMINAL)
            self._wire.receive(TERMINAL, terminal.write, lambda: ends(TERMINAL))
            self._wire.send(TERMINAL, terminal.keys())
        # In a pipeline, as before `less`, the job gets the terminal only when it uses it.
        self._is_interactive = order.streams[:2] == (TERMINAL, TERMINAL)

    def begin(self) -> None:
        """Have the host start the job."""
        self._resume(with_terminal=self._is_interactive)
        self._wire.note(start=True)

    @property
    def status(self) -> int | None:
        """The job's, once all its output is written. Negative for a signal."""
        return None if self._outputs else self._status

    def take_note(self, note: Record | AdmitError) -> None:
        if isinstance(note, AdmitError):
            raise AdmitError(
                f"{note.cause}, so the job gets SIGHUP", "`admit submit` outlives its connection"
            )
        if "error" in note:
            raise AdmitError(f"{self._link.address}: {note['error'][0]}", *note["error"][1:])
        if "reads" in note:
            self._job_reads.set()
        if "stopped" in note:
            self._follow_stop(note["stopped"])
        self._outputs.discard(note.get("written"))
        self._status = note.get("ended", self._status)

    def take_signal(self, number: int, how: str) -> None:
        if number == signal.SIGWINCH:
            self._wire.note(size=self._terminal and self._terminal.size)
        elif self._status is None:
            self._wire.note(signal=number, how=BY_KEY if number == signal.SIGTSTP else how)
        elif number in ENDING_SIGNALS:
            raise Interrupted(number)

    def close(self) -> None:
        """Give the terminal back. A script around admit then gets the Ctrl-C that ended the job."""
        terminal = self._terminal
        if terminal and terminal.give_back() and terminal.has_been_interrupted:
            with contextlib.suppress(OSError):
                if self._status == -signal.SIGINT:
                    os.killpg(0, signal.SIGINT)

    def _follow_stop(self, number: int) -> None:
        """The job has stopped: for want of the terminal, or by Ctrl-Z."""
        terminal, wants = self._terminal, number in _WANTS_THE_TERMINAL
        if not (wants and terminal and terminal.is_ours):
            had_terminal = bool(terminal and terminal.give_back())
            self._wire.note(pausing=True)
            self._wire.flush(1)
            stop_this_process(number if wants else signal.SIGTSTP, with_group=had_terminal)
            if wants and terminal and not terminal.is_ours:
                time.sleep(0.2)  # with no shell left to resume it, a process can't stop
            wants |= had_terminal
        self._resume(with_terminal=wants)

    def _resume(self, with_terminal: bool) -> None:
        terminal = self._terminal
        lends = bool(terminal and with_terminal and terminal.is_ours)
        if terminal and lends:
            terminal.take()
        self._wire.note(size=terminal and terminal.size, lend=lends, resume=True)
