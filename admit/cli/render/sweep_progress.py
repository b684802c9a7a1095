"""What `admit sweep` shows: a progress bar on a terminal, plain lines elsewhere, and a summary."""

import os
import threading
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Protocol

from admit.cli.output import say, say_last
from admit.errors import Cancelled
from admit.job.dispatcher import Dispatched
from admit.machine.machine import Machine
from admit.model.claim import PREEMPTED
from admit.model.request import Request
from admit.model.sweep import (
    DONE,
    FAILED,
    INTERRUPTED,
    PENDING,
    RUNNING,
    SUPERSEDED,
    Attempt,
    Counts,
    ReportReply,
)
from admit.settings import Settings
from admit.sweep.definition import Definition
from admit.sweep.hooks import Hooks
from admit.sweep.logs import Tail
from admit.sweep.options import Part, SweepOptions
from admit.sweep.runner import Broken, Runner
from admit.sweep.saved import Run
from admit.sweep.wording import how_it_ended, tally
from admit.util.speech import speaker
from admit.util.text import counted, printable, quoted
from admit.util.units import format_duration

if TYPE_CHECKING:
    from rich.progress import Progress

_MOST_FAILURES_SHOWN = 50
_LINE_EVERY_SECONDS = 30.0


def run_with_display(
    settings: Settings,
    request: Request,
    definition: Definition,
    options: SweepOptions,
    run: Run,
    quiet: bool,
    part: Part | None = None,
) -> int:
    """Run this machine's part of a sweep. Returns its exit status: negative for a signal."""
    display = Display(quiet)
    ticket = part.ticket if part else None
    runner = Runner(settings, request, definition, options, display, run, ticket)
    runner.join()
    hooks = Hooks(runner, request.name, part)
    display.begin(runner, request.name, f"logs are in {runner.logs.folder}")
    hooks.begin()
    try:
        result = runner.run()
    finally:
        display.end()
    hooks.end(result)
    display.sum_up(result)
    if runner.ended_by and not result.signal and not result.error:
        raise Cancelled(runner.ended_by)
    return exit_status(result, runner)


def exit_status(result: Dispatched, run: "Shown") -> int:
    """A sweep's exit status: negative for a signal. Raises the error that ended it, if any."""
    if result.signal:
        return -result.signal
    if result.error:
        raise result.error
    return int(run.latest.counts[FAILED] > 0)


class Shown(Protocol):
    """What a display reads: this machine's runner, or the follower of a submitted sweep."""

    machine: Machine
    definition: Definition
    latest: ReportReply

    @property
    def reported(self) -> bool: ...

    def is_spent(self) -> bool: ...

    def failures(self, most: int) -> list[Attempt]: ...

    def tails(self, attempts: Sequence[Attempt]) -> list[Tail]: ...


class Display:
    """A runner's `Audience` for a terminal or a pipe. Trials' threads call it too."""

    def __init__(self, quiet: bool) -> None:
        self._quiet = quiet
        self._bar: Progress | None = None
        self._lock = threading.Lock()
        self._last_failure: Attempt | None = None
        self._timed, self._seconds = 0, 0.0
        self._line_at, self._last_line = time.monotonic() + _LINE_EVERY_SECONDS, ""

    def begin(self, runner: Shown, name: str, where: str) -> None:
        self._runner, self._title = runner, f"sweep {quoted(name)}"
        counts = runner.latest.counts
        self._name, total = name, sum(counts.values())
        size = counted(total, "trial") if counts[PENDING] == total else tally(counts)
        self._had_finished = runner.is_spent()
        if self._had_finished:
            return
        self.say(f"{self._title}: {size}; {where}")
        if not runner.machine.has_redis:
            self.say("no Redis is set, so it runs on this host alone; see `admit server`")
        if not self._quiet and os.isatty(2):
            self._bar = _start_bar(total)

    def end(self) -> None:
        bar, self._bar = self._bar, None
        if bar:
            speaker.speak(bar.stop)

    def say(self, message: str) -> None:
        if bar := self._bar:
            speaker.speak(lambda: bar.console.out(f"admit: {printable(message)}", highlight=False))
        elif not self._quiet:
            say(message)

    def started(self, attempt: Attempt, where: str) -> None:
        if not self._bar:
            self.say(f"{self._named(attempt)} runs on {where}")

    def ended(self, attempt: Attempt) -> None:
        seconds = (attempt.ended_at or 0) - attempt.started_at
        took = format_duration(seconds)
        if attempt.state == DONE:
            with self._lock:
                self._timed, self._seconds = self._timed + 1, self._seconds + seconds
            if not self._bar:
                self.say(f"{self._named(attempt)} is done after {took}")
            return
        if attempt.ending == "failed":
            self._last_failure = attempt
        verdict = "failed" if attempt.state == FAILED else "will be retried"
        if attempt.ending in (INTERRUPTED, SUPERSEDED, PREEMPTED):
            verdict = "is handed back"
        self.say(f"{self._named(attempt)} {verdict}: {how_it_ended(attempt)} after {took}")

    def tick(self) -> None:
        counts = self._runner.latest.counts
        line = tally(counts) + self._estimate(counts)
        if bar := self._bar:
            finished = counts[DONE] + counts[FAILED]
            total = sum(counts.values())
            bar.update(bar.task_ids[0], completed=finished, total=total, description=line)
            if not speaker.blocked:
                speaker.speak(bar.refresh)
        elif time.monotonic() >= self._line_at and tally(counts) != self._last_line:
            self._line_at, self._last_line = time.monotonic() + _LINE_EVERY_SECONDS, tally(counts)
            self.say(f"{self._title}: {line}")

    def sum_up(self, result: Dispatched) -> None:
        """List the failures, even with --quiet, and say where the sweep stands."""
        runner = self._runner
        counts = runner.latest.counts
        failures = (
            runner.failures(_MOST_FAILURES_SHOWN) if counts[FAILED] and not result.hurried else []
        )
        self._show_failures(failures)
        if failures and (more := counts[FAILED] - len(failures)) > 0:
            say_last(f"and {more:,} more; `admit status --sweep --json` lists all")
        last = self._last_failure
        if isinstance(result.error, Broken) and last and last not in failures:
            self._show_failures([last])
        if not runner.reported:
            say_last(
                "Redis has not heard this machine's last results; running this again reports them"
            )
            return
        advice = ""
        if counts[FAILED] and runner.is_spent():
            advice = "; add --retry-failed to run those again"
        elif counts[PENDING] and not result.error:
            advice = "; the same command resumes it"
        line = f"{self._title}: {tally(counts)}{advice}"
        if self._had_finished and (counts[FAILED] or not self._quiet):
            from admit.sweep.finished import how_it_finished

            line = f"{self._title} ran nothing: {how_it_finished(runner.machine, self._name)}"
            line += f", {tally(counts)}{advice}; add --restart to run it all again"
        (say_last if counts[FAILED] else self.say)(line)

    def _show_failures(self, attempts: Sequence[Attempt]) -> None:
        for attempt, tail in zip(attempts, self._runner.tails(attempts), strict=True):
            log, how = tail.path + " there" * (not tail.is_here), how_it_ended(attempt)
            say_last(f"{self._named(attempt)} failed on {attempt.host}: {how}; see {log}")
            for line in tail.lines:
                say_last(f"  | {line}")

    def _named(self, attempt: Attempt) -> str:
        notes = [self._runner.definition.label(attempt.trial)]
        notes += [f"attempt {attempt.number}"] * (attempt.number > 1)
        note = ", ".join(filter(None, notes))
        return f"trial {attempt.trial}" + f" ({note})" * bool(note)

    def _estimate(self, counts: Counts) -> str:
        """The time left, from this machine's trials and how many the whole sweep runs at once."""
        if not self._timed or not counts[RUNNING]:
            return ""
        rounds = counts[PENDING] / counts[RUNNING] + 0.5
        return (
            f"; about {format_duration(max(round(rounds * self._seconds / self._timed), 1))} left"
        )


def _start_bar(total: int) -> "Progress | None":
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

    console = Console(stderr=True)
    if console.is_dumb_terminal:
        return None
    columns = BarColumn(24), TaskProgressColumn(), TextColumn("{task.description}", markup=False)
    bar = Progress(*columns, console=console, auto_refresh=False, transient=True)
    bar.add_task("", total=total)
    speaker.speak(bar.start)
    return bar
