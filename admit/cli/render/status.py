"""`admit status` for a terminal: every host's devices, the queue, and the lists below them."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence

from rich.console import RenderableType

from admit.cli.render import status_calendar as calendar
from admit.cli.render import status_rows as rows
from admit.cli.render.columns import Columns, Line, Lines, wrap
from admit.util.text import counted
from admit.util.units import format_duration
from admit.views.queue import QueueRow, queue_rows
from admit.views.schema import HeldStatus, HostStatus, Status
from admit.views.selection import EVERYTHING, Selection

_MOST_LISTED = 30
_FEWEST_WAITERS_LISTED = 3
_BOOKINGS_LISTED_IN_BRIEF = 2
_SHELLS_LINES = 2
"""The command that was typed, and the next prompt."""


def render_status(status: Status, selection: Selection = EVERYTHING) -> RenderableType:
    """The headings count everything in the status, and the rows are those of the selection."""

    def in_full(width: int) -> Iterator[Line]:
        return _Layout(status, selection, width).lines()

    def on_a_screen(width: int, height: int) -> Sequence[Line]:
        """One host in full if that fits, or else in brief, with as many waiters as fit."""
        room = height - _SHELLS_LINES
        if len(full := list(in_full(width))) <= room or len(status.hosts) != 1:
            return full
        listed = min(len(status.queue), _MOST_LISTED)
        for most in reversed(range(min(listed, _FEWEST_WAITERS_LISTED), listed + 1)):
            brief = list(_Layout(status, selection, width, most_waiters_in_brief=most).lines())
            if len(brief) <= room:
                return brief
        return full  # it must be scrolled in any case

    return Lines(in_full, on_a_screen)


class _Layout:
    def __init__(
        self,
        status: Status,
        selection: Selection,
        width: int,
        most_waiters_in_brief: int | None = None,
    ) -> None:
        self._status, self._selection, self._width = status, selection, width
        self._shown, self._several = selection.of(status), len(status.hosts) > 1
        self._brief = most_waiters_in_brief is not None
        self._most_waiters = (
            _MOST_LISTED if most_waiters_in_brief is None else most_waiters_in_brief
        )
        waiters = {waiter.id: waiter for waiter in status.queue}
        self._now = time.time()
        self._wording = rows.Wording(self._now, waiters, self._brief)

    def lines(self) -> Iterator[Line]:
        yield from wrap(self._title(), self._width)
        for section in (
            self._devices(),
            self._queue(),
            self._held(),
            self._booked(),
            self._lists(),
        ):
            yield from section
        if self._brief:
            yield [("Shortened to fit; `admit status | less` shows it all.", "dim")]

    def _title(self) -> Line:
        status = self._status
        if not status.hosts:
            return [("No host is in this pool yet; start admit-exporter on each.", "")]
        title = _summary(status) if self._several else _heading(status.hosts[0])
        # Under --watch, the queue itself may be below the screen.
        title[-1] = title[-1][0] + _waiting(queue_rows(status.queue), status.held), title[-1][1]
        return title if self._several else title + _makeup(status.hosts[0])

    def _devices(self) -> Iterator[Line]:
        pairs = list(zip(self._status.hosts, self._shown.hosts, strict=True))
        if self._selection != EVERYTHING:
            pairs = [(host, shown) for host, shown in pairs if shown.devices]
            if not pairs:
                user = self._selection.user
                nothing = f"{user} is on no device." if user else "No device is free."
                yield from wrap([(nothing, "")], self._width)
        if not pairs:
            return
        # A host's heading names its model, if it has only one.
        with_models = any(len(_models(host)) > 1 for host, _ in pairs)
        models = ("MODEL",) * with_models
        columns = Columns(
            *("GPU", *models, "STATE", "MEMORY", "UTIL", "WHO"),
            right=("MEMORY", "UTIL"),
            spare=models,
            narrowest_prose=44 if self._brief else None,
        )
        for host, shown in pairs:
            if self._several:
                columns.add((), [[], _heading(host) + _makeup(host)])
            for device in shown.devices:
                model = [(rows.model_of(device) or "-", "")] * with_models
                cells = [(device.label, ""), *model, *rows.reading_cells(device)]
                columns.add(cells, self._wording.who_is_on(device))
        yield from columns.lines(self._width)

    def _queue(self) -> Iterator[Line]:
        if not (queue := queue_rows(self._shown.queue)):
            return
        columns = Columns("WAITING", "FOR", "WHO, AND WHY", right=("FOR",))
        for row in queue[: self._most_waiters]:
            waiter = row.waiter
            cells = [(waiter.job or waiter.id, "dim"), (self._wording.since(waiter.since), "")]
            columns.add(cells, [self._wording.waiter(row, self._several)])
        yield []
        yield from columns.lines(self._width)
        if more := sum(row.waiter.count for row in queue[self._most_waiters :]):
            yield [(f"and {more} more; --json lists all", "")]

    def _held(self) -> Iterator[Line]:
        """In brief, the title's count of them must do."""
        if not (held := self._shown.held) or self._brief:
            return
        columns = Columns("HELD", "FOR", "WHO, AND UNTIL WHEN", right=("FOR",))
        for jobs in held[:_MOST_LISTED]:
            cells = [(jobs.job, "dim"), (self._wording.since(jobs.since), "")]
            columns.add(cells, [self._wording.held(jobs, self._several)])
        yield []
        yield from columns.lines(self._width)
        if more := sum(jobs.count for jobs in held[_MOST_LISTED:]):
            yield [(f"and {more} more; --json lists all", "")]

    def _booked(self) -> Iterator[Line]:
        if not (bookings := self._shown.bookings):
            return
        most = _BOOKINGS_LISTED_IN_BRIEF if self._brief else _MOST_LISTED
        columns = Columns("BOOKED", "FROM", "WHO, WHERE, AND UNTIL WHEN")
        for booking in bookings[:most]:
            has_begun = booking.begins_at <= self._now
            begins = "now" if has_begun else calendar.when(booking.begins_at, self._now)
            words = calendar.booking_words(booking, self._several, self._now)
            columns.add([(booking.id, "dim"), (begins, calendar.COLOUR)], [words])
        yield []
        yield from columns.lines(self._width)
        if (more := len(bookings) - most) > 0:
            yield [(f"and {more} more; --json lists all", "")]

    def _lists(self) -> Iterator[Line]:
        """Drains, sweeps that are unfinished or have all failed, and runners.

        In brief, only the sweeps that have given up and the runners that are silent.
        """
        shown = self._shown
        silent_first = sorted(shown.runners, key=lambda runner: not runner.silent)
        sweeps = [s for s in shown.sweeps if s.pending or s.running or not s.done]
        lists = {
            "drain": [self._wording.drain(d) for d in shown.drains if not self._brief],
            "sweep": [rows.sweep_line(s) for s in sweeps if s.gave_up_on or not self._brief],
            "runner": [rows.runner_line(r) for r in silent_first if r.silent or not self._brief],
        }
        if any(lists.values()):
            yield []
        for noun, entries in lists.items():
            for words in entries[:_MOST_LISTED]:
                yield from wrap(words, self._width)
            if (more := len(entries) - _MOST_LISTED) > 0:
                yield [(f"and {counted(more, f'more {noun}')}; --json lists all", "")]


def _waiting(queue: Sequence[QueueRow], held: Sequence[HeldStatus]) -> str:
    """How many requests wait and how many jobs are held, to follow other counts."""
    about = "" if all(row.is_exact for row in queue) else "about "
    waiting = f", {about}{sum(row.waiter.count for row in queue)} waiting" if queue else ""
    return waiting + (f", {sum(jobs.count for jobs in held)} held" if held else "")


def _summary(status: Status) -> Line:
    states = Counter(rows.state_of(device) for host in status.hosts for device in host.devices)
    parts = [f"{states[state]} {state or 'unknown'}" for state in rows.COLOURS if states[state]]
    silent = sum(host.silent for host in status.hosts)
    hosts = f"{len(status.hosts)} hosts" + (f" ({silent} silent):" if silent else ":")
    return [(hosts, "bold red" if silent else "bold"), (", ".join(parts) or "no known device", "")]


def _heading(host: HostStatus) -> Line:
    name = (f"{host.host}{' (simulated)' if host.simulated else ''}:", "bold")
    if host.read_at is None:
        return [name, ("no exporter, so only its leases and waiters are known", "yellow")]
    if host.silent:
        since = format_duration(round(time.time() - host.read_at))
        return [name, (f"silent for {since}; the host or its exporter is down", "red")]
    if not host.devices:
        return [name, ("no GPU that can be read", "red")]
    states = Counter(map(rows.state_of, host.devices))
    kept = f", {states['kept']} kept" if states["kept"] else ""
    listed = sum(device.index is not None for device in host.devices)
    return [name, (f"{states['free']} of {listed} free{kept}", "")]


def _makeup(host: HostStatus) -> Line:
    """Its one model of GPU and its version of admit, where those are known, and its owners."""
    facts = list(models) if len(models := _models(host)) == 1 else []
    if host.read_at is not None and host.version:
        facts.append(f"admit {host.version}")
    return ([(f"({', '.join(facts)})", "dim")] if facts else []) + calendar.whose(host)


def _models(host: HostStatus) -> set[str]:
    return set(filter(None, map(rows.model_of, host.devices)))
