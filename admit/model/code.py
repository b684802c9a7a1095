"""What is stored about the code that a job or a trial runs. The field names are JSON keys."""

import re
from collections.abc import Sequence

from admit.util.data import Frozen
from admit.util.text import printable

VERSION_PATTERN = "[0-9a-f]{16}"
MOST_NAMES = 100
"""A record names no more files than this. The job's log has the rest."""
ALL_CONFIG, CONFIG_NOT_IN = "//", "//beyond/"
"""Among the files that work may have written: any config, and any that the version which follows
lacks. Its attempts watched only that version's files."""
MOST_SHOWN = 3


class Code(Frozen):
    """Which code some work has. Redis gets this, and never a file."""

    id: str
    """Of the files' names and texts, so two snapshots of the same code have the same."""
    commit: str | None = None
    dirty: bool = True
    """Whether the code differs from the commit's, or there is no commit."""
    changed: tuple[str, ...] = ()
    """The files that an attempt read, or may have read, in a state other than the snapshot's."""

    def __post_init__(self) -> None:
        if not re.fullmatch(VERSION_PATTERN, self.id):  # it goes into the name of a file
            raise ValueError("not a version of code")

    def __str__(self) -> str:
        commit = self.commit and f" (commit {self.commit[:10]}{' with edits' * self.dirty})"
        return f"{self.id}{commit or ''}{self.exceptions}"

    @property
    def exceptions(self) -> str:
        return f" but for {some_of(self.changed)}" if self.changed else ""


class Snapshot(Frozen):
    """A version of the code in the user's store, and where it belongs."""

    code: Code
    root: str
    """The project's root, as a path from the job's folder."""
    taken_at: float
    untracked: tuple[str, ...] = ()
    """The config files that git doesn't track, which may be jobs' output. An empty name is all."""
    passed_on: tuple[str, ...] = ()
    """For a sweep, the files that the work which it waited for may have written."""


def some_of(names: Sequence[str]) -> str:
    """The first few names, for a sentence."""
    more = f" and {len(names) - MOST_SHOWN:,} more" if len(names) > MOST_SHOWN else ""
    return ", ".join(map(printable, names[:MOST_SHOWN])) + more
