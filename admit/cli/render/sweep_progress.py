"""What `admit sweep` shows: a progress bar on a terminal, plain lines elsewhere, and a summary."""

import os
import threading
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

from admit.dispatch.dispatcher import Dispatched
from admit.machine.machine import Machine
from admit.model.claim import PREEMPTED
from admit.model.outcome import INTERRUPTED, SUPERSEDED
from admit.model.sweep import DONE, FAILED, PENDING, RUNNING, Counts, TrialAttempt
from admit.sweep.audience import Shown
from admit.sweep.breaker import Broken
from admit.sweep.wording import how_it_ended, tally
from admit.util.speech import say, say_last, speaker
from admit.util.text import counted, printable, quoted
from admit.util.units import format_duration

if TYPE_CHECKING:
    from rich.progress import Progress

    from admit.batch.sweeps.sending import Sent

_MOST_FAILURES_SHOWN = 50
_LINE_EVERY_SECONDS = 30.0


class Display:
    """A sweep's `Audience` for a terminal or a pipe. Trials' threads call it too."""

    def __init__(self, quiet: bool) -> None:
        self._quiet = quiet
        self._bar: Progress | None = None
        self._lock = threading.Lock()
        self._last_failure: TrialAttempt | None = None
        self._timed, self._seconds = 0, 0.0
        self._line_at, self._last_line = time.monotonic() + _LINE_EVERY_SECONDS, ""

    def begin(self, sweep: Shown, name: str, where: str) -> None:
        self._sweep, self._title = sweep, f"sweep {quoted(name)}"
        counts = sweep.latest.counts
        self._name, total = name, sum(counts.values())
        size = counted(total, "trial") if counts[PENDING] == total else tally(counts)
        self._had_finished = sweep.is_spent()
        if self._had_finished:
            return
        self.say(f"{self._title}: {size}; {where}")
        if not sweep.machine.has_redis:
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

    def started(self, attempt: TrialAttempt, where: str) -> None:
        if not self._bar:
            self.say(f"{self._named(attempt)} runs on {where}")

    def ended(self, attempt: TrialAttempt) -> None:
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
        counts = self._sweep.latest.counts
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
        sweep = self._sweep
        counts = sweep.latest.counts
        failures = (
            sweep.failures(_MOST_FAILURES_SHOWN) if counts[FAILED] and not result.hurried else []
        )
        self._show_failures(failures)
        if failures and (more := counts[FAILED] - len(failures)) > 0:
            say_last(f"and {more:,} more; `admit status --sweep --json` lists all")
        last = self._last_failure
        if isinstance(result.error, Broken) and last and last not in failures:
            self._show_failures([last])
        if not sweep.reported:
            say_last(
                "Redis has not heard this machine's last results; running this again reports them"
            )
            return
        advice = ""
        if counts[FAILED] and sweep.is_spent():
            advice = "; add --retry-failed to run those again"
        elif counts[PENDING] and not result.error:
            advice = "; the same command resumes it"
        line = f"{self._title}: {tally(counts)}{advice}"
        if self._had_finished and (counts[FAILED] or not self._quiet):
            from admit.sweep.finished import how_it_finished

            line = f"{self._title} ran nothing: {how_it_finished(sweep.machine, self._name)}"
            line += f", {tally(counts)}{advice}; add --restart to run it all again"
        (say_last if counts[FAILED] else self.say)(line)

    def _show_failures(self, attempts: Sequence[TrialAttempt]) -> None:
        for attempt, tail in zip(attempts, self._sweep.tails(attempts), strict=True):
            log, how = tail.path + " there" * (not tail.is_here), how_it_ended(attempt)
            say_last(f"{self._named(attempt)} failed on {attempt.host}: {how}; see {log}")
            for line in tail.lines:
                say_last(f"  | {line}")

    def _named(self, attempt: TrialAttempt) -> str:
        notes = [self._sweep.definition.label(attempt.trial)]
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


def show_detached(machine: Machine, name: str, sent: "Sent") -> None:
    """Print the ids of a submitted sweep's parts, and say where it runs."""
    for part in sent.parts:
        print(part.id)
    title = f"sweep {quoted(name)}: {tally(sent.counts)}"
    machine.say(f"{title}; {sent.where}; see `admit status --sweep`")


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
