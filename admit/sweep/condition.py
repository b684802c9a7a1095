"""A sweep's state, and the reason for it. Every view of a sweep takes both from here."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from admit.model.sweep import (
    DONE,
    FAILED,
    MOST_FAILURES_NAMED,
    PENDING,
    RUNNING,
    Counts,
    TrialFailure,
)
from admit.sweep.wording import how_it_ended, tally
from admit.util.host_names import listed, natural_order
from admit.util.text import counted

GAVE_UP, HELD, STOPPED = "gave_up", "held", "stopped"
CANCELLED, FINISHED = "cancelled", "finished"
ORDER = RUNNING, HELD, GAVE_UP, STOPPED, CANCELLED, FINISHED
"""The states of a sweep, in the order in which sweeps are listed."""


@dataclass(frozen=True)
class Condition:
    """The facts that decide a sweep's state, whether they come from Redis or from this host."""

    counts: Counts
    is_heard: bool = False
    """Whether some machine is running its trials, or waiting for devices to."""
    is_cancelled: bool = False
    is_held: bool = False
    """Whether a part of it is held by `--after` or `--begin`."""
    gave_up: Sequence[TrialFailure] = ()
    """The failures after which machines have taken no more trials, in its latest run."""
    failures: Sequence[TrialFailure] = ()
    """Its first failed trials."""

    @property
    def state(self) -> str:
        if not self.counts[PENDING] and not self.counts[RUNNING]:
            return FINISHED
        if self.is_cancelled:
            return CANCELLED
        if self.is_heard:
            return RUNNING
        if self.is_held:
            return HELD
        return GAVE_UP if self.gave_up else STOPPED

    @property
    def may_be_held(self) -> bool:
        """Whether `is_held` would decide its state. Finding that out costs a reading."""
        return self.state in (GAVE_UP, STOPPED)

    @property
    def gave_up_on(self) -> list[str]:
        """The hosts that have given up, for as long as that keeps trials from being run."""
        matters = self.state in (RUNNING, GAVE_UP)
        return sorted({one.host for one in self.gave_up}, key=natural_order) if matters else []

    @property
    def reason(self) -> str | None:
        """Why no machine runs the sweep, and which trials have failed."""
        parts = []
        if self.state == STOPPED:
            parts.append("no machine runs it")
            if running := self.counts[RUNNING]:
                parts.append(f"{counted(running, 'trial')} had not ended when last heard of")
        if hosts := self.gave_up_on:
            parts.append(f"failed at once on {listed(hosts)}: {_named(self.gave_up)}")
        elif self.failures:
            more = self.counts[FAILED] - len(self.failures)
            parts.append(f"failed: {_named(self.failures)}" + f", and {more:,} more" * (more > 0))
        return "; ".join(parts) or None


def progress_in_words(state: str, counts: Counts) -> str:
    """As `tally`. But where no machine will take the other trials, they are only `left`."""
    if state not in (GAVE_UP, STOPPED, CANCELLED):
        return tally(counts)
    failed = f", {counts[FAILED]:,} failed" * bool(counts[FAILED])
    left = counts[PENDING] + counts[RUNNING]
    return f"{counts[DONE]:,} of {sum(counts.values()):,} done{failed}, {left:,} left"


def _named(failures: Iterable[TrialFailure]) -> str:
    """As in `trials 0-2, 7 (exit status 1), trial 3 (time limit)`."""
    by_ending: defaultdict[str, set[int]] = defaultdict(set)
    for failure in itertools.islice(failures, MOST_FAILURES_NAMED):
        by_ending[how_it_ended(failure)].add(failure.trial)
    return ", ".join(
        f"trial{'s' * (len(trials) > 1)} {_ranges(trials)}" + f" ({how})" * bool(how)
        for how, trials in by_ending.items()
    )


def _ranges(numbers: Iterable[int]) -> str:
    runs = itertools.groupby(enumerate(sorted(numbers)), lambda pair: pair[1] - pair[0])
    spans = ([number for _, number in run] for _, run in runs)
    return ", ".join(f"{span[0]}-{span[-1]}" if span[1:] else str(span[0]) for span in spans)
