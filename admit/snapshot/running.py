"""Running work from a snapshot: what to start, and afterwards what it has read and written."""

import contextlib
import math
import os
import shutil
import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from admit.model.code import (
    ALL_CONFIG,
    CONFIG_NOT_IN,
    MOST_NAMES,
    MOST_SHOWN,
    Code,
    Snapshot,
    some_of,
)
from admit.settings import Settings
from admit.snapshot.hook import ledger as entries
from admit.snapshot.hook.ledger import CONFIG, Ledger, is_among, status_of
from admit.snapshot.hook.view import View
from admit.snapshot.installing import hook_folder
from admit.snapshot.invocation import Kind
from admit.snapshot.obstacles import inherited, obstacles
from admit.snapshot.reach import Reach, reach_of
from admit.snapshot.reading import Project
from admit.snapshot.scripts import Copies, replaced, with_hook
from admit.snapshot.store import CodeStore
from admit.snapshot.variables import COMMIT, LEDGER, without_snapshot
from admit.snapshot.version import Version
from admit.util import records
from admit.util.files import append_privately, writing
from admit.util.text import printable

_REMARK_SECONDS = 5.0
"""Trials that start closer together than this share one look at the project, for their logs."""


class Ending(NamedTuple):
    code: Code
    written: tuple[str, ...]
    """The files that the jobs which wait for this one are to read as they are."""


class Begun(NamedTuple):
    """What another process needs, pickled, to `end` an attempt."""

    snapshot: Snapshot
    folder: str
    key: str
    number: int
    reach: Reach
    unwatched: dict[str, object]

    def resumed(self, settings: Settings) -> "AttemptFromSnapshot":
        source = FromSnapshot(settings, self.snapshot, self.folder)
        attempt = AttemptFromSnapshot(source, self.key, self.number, self.reach)
        attempt.unwatched = self.unwatched
        return attempt


class FromSnapshot:
    """Starts the attempts of a job, or a sweep's trials. Making one raises MissingCode."""

    def __init__(self, settings: Settings, snapshot: Snapshot, folder: str) -> None:
        self.snapshot, self.folder, store = snapshot, folder, CodeStore(settings)
        self.version = Version(store, snapshot, folder)
        self.project = Project(settings, store, self.version.root)
        self._looked_at = -math.inf
        self._changed: list[str] = []

    def reach(
        self, words: Sequence[str], environment: Mapping[str, str], stdin: str | None = None
    ) -> Reach:
        return reach_of(words, stdin, self.version, without_snapshot(environment))

    def obstacles(self, reach: Reach, written: Collection[str] = ()) -> list[str]:
        return obstacles(self.version, self.project, reach, written)

    def changed_lately(self) -> list[str]:
        if time.monotonic() - self._looked_at > _REMARK_SECONDS:
            self._changed = self.project.changed(self.version.files, self.version.files)
            self._looked_at = time.monotonic()
        return self._changed


class AttemptFromSnapshot:
    """One attempt. `key` is the same for all the attempts at a job or a trial.

    Start what `begin` returns, put `remark` in its log, and then call `end` and `clean_up`.
    """

    def __init__(
        self,
        source: FromSnapshot,
        key: str,
        number: int,
        reach: Reach,
        written: Collection[str] = (),
    ) -> None:
        self._source, self._version, self._reach = source, source.version, reach
        self._store, self._key = source.version.store, key
        self._ledgers = [f"{self._store.path}/ledgers/{key}.{n}" for n in range(1, number + 1)]
        self.ledger_path, self._copies = self._ledgers[-1], list[Copies]()
        self._has_news = True
        self.unwatched: dict[str, object] = {}
        """The stamps at its start of the files that it may read with no hook."""
        self._read_before: set[str] = set()
        self._scripts_read_as_they_go: set[str] = set()
        self._own = inherited(self._version, written)
        if earlier := next(filter(os.path.exists, reversed(self._ledgers[:-1])), None):
            with contextlib.suppress(OSError, ValueError):
                view = View(earlier)
                self._own |= _settled(view)
                if view.ledger.header[2] == source.snapshot.code.id:
                    self._read_before = view.ledger.names[entries.READ_AS_IT_IS]

    def begin(
        self,
        words: Sequence[str],
        environment: Mapping[str, str],
        log: str,
        is_awaited: bool = False,
    ) -> tuple[list[str], dict[str, str]]:
        """Returns the command and its environment. `is_awaited` if other work may follow it."""
        snapshot, reach = self._source.snapshot, self._reach
        self.words, self.environment = list(words), without_snapshot(environment)
        self._led = [name for name in self._source.changed_lately() if self._is_led(name)]
        self.environment[COMMIT] = snapshot.code.commit or ""
        if not self._version.files:
            return self.words, self.environment
        with writing(self._store.path):
            hook = hook_folder(self._store) if reach.can_have_hook else ""
            self._lead_scripts(hook)
            self._write_ledger(log)
        self.unwatched = self._stamps_of(reach.unled | self._scripts_read_as_they_go)
        if reach.may_write and (reach.may_run_python or is_awaited):
            waits = [] if reach.is_parallel else [entries.SHELL_WAITS]
            View(self.ledger_path).look(entries.OPENED + entries.SHELL, *waits)
        if hook:
            own = self.environment.get("PYTHONPATH")
            self.environment["PYTHONPATH"] = (
                f"{hook}:{own or ''}" if own or reach.appends_to_path else hook
            )
        self.environment[LEDGER] = self.ledger_path
        return self.words, self.environment

    @property
    def as_begun(self) -> Begun:
        source, number = self._source, len(self._ledgers)
        return Begun(source.snapshot, source.folder, self._key, number, self._reach, self.unwatched)

    @property
    def remark(self) -> str | None:
        if not self._led:
            return None
        version = self._source.snapshot.code
        return (
            f"running the code as it was submitted, {version}; changed since: {some_of(self._led)}"
        )

    def end(self, has_succeeded: bool) -> Ending:
        """Find what has been read and written."""
        files, reach = self._version.files, self._reach
        ledger = Ledger(self.ledger_path)
        unwatched = set(self.unwatched)
        # Something has dropped the hook, unless it failed before it came to any Python.
        if ledger.is_lost or (has_succeeded and reach.runs_python and not ledger.has_hook):
            unwatched |= {name for name in files if name.endswith((".py", *CONFIG))}
        read = {*self._source.project.changed(files, unwatched)}
        now = self._stamps_of(self.unwatched)  # one may have been changed, and changed back
        read.update(name for name in now if now[name] != self.unwatched[name])
        written = {ALL_CONFIG} if files else set()
        if not ledger.is_lost and not (read or ledger.windows or ledger.stamps or self._own):
            written = ledger.names[entries.WROTE]
        elif not ledger.is_lost:
            with contextlib.suppress(OSError, ValueError):
                view = View(self.ledger_path)
                for name in sorted(read):
                    view.note_read_as_it_is(name)
                written = _settled(view)
        read |= ledger.names[entries.READ_AS_IT_IS]
        if targets := reach.targets - {""}:
            self._mark(targets)
        self._has_news = bool(read or written)
        names = tuple(map(printable, sorted(read)[:MOST_NAMES]))
        if len(written) > MOST_NAMES or not all(name.isprintable() for name in written):
            written = {ALL_CONFIG, *sorted(filter(str.isprintable, written))[:MOST_NAMES]}
        code = replace(self._source.snapshot.code, changed=names)
        return Ending(code, (CONFIG_NOT_IN + code.id, *sorted(written)))

    def clean_up(self, is_last: bool) -> None:
        """Delete what no later attempt needs."""
        shutil.rmtree(f"{self.ledger_path}.scripts", ignore_errors=True)
        ledgers = self._ledgers if is_last or not self._has_news else []
        for path in [*ledgers, *(str(path) for copies in self._copies for path in copies.made)]:
            with contextlib.suppress(OSError):
                os.unlink(path)

    def _stamps_of(self, names: Iterable[str]) -> dict[str, object]:
        statuses = {name: status_of(self._version.path_of(name)) for name in names}
        return {n: s and (s.st_ino, s.st_size, s.st_mtime_ns) for n, s in statuses.items()}

    def _is_led(self, name: str) -> bool:
        return not is_among(name, self._own | self._reach.targets)

    def _lead_scripts(self, hook: str) -> None:
        version, reach, words = self._version, self._reach, self.words
        self._scripts_read_as_they_go = {
            script.name for script in reach.scripts if script.invocation.kind is not Kind.PYTHON
        }
        for number, script in enumerate(reach.scripts):
            if is_among(script.name, self._own - {""}):
                continue
            is_changed = bool(self._source.project.changed(version.files, [script.name]))
            private = Path(f"{self.ledger_path}.scripts/{number}")
            self._copies.append(Copies(version, private, hook, self.environment))
            if new := self._copies[-1].words_for(script, is_changed):
                words = replaced(words, script, new)
                self._scripts_read_as_they_go.discard(script.name)
            self._led += [script.name] * (is_changed and script.name not in self._led)
        if hook:
            for at in reach.texts:
                words[at] = with_hook(words[at], hook)
            for at in reach.settings_of_the_path:
                words[at] = words[at].replace("=", f"={hook}:", 1)
        self.words = words

    def _write_ledger(self, log: str) -> None:
        snapshot, version = self._source.snapshot, self._version
        header = version.root, str(self._store.path), snapshot.code.id, log
        lines = [entries.HEADER + text for text in (*header, repr(snapshot.taken_at))]
        lines.append(entries.HEADER + records.to_text(snapshot))
        for kind, names in (
            (entries.WROTE, self._own | self._reach.targets),
            (entries.UNTRACKED, snapshot.untracked),
            (entries.READ_AS_IT_IS, self._read_before),
            (entries.READ_AS_SUBMITTED, self._led[:MOST_SHOWN]),
        ):
            lines += (kind + name for name in names)
        with contextlib.suppress(FileNotFoundError):
            os.unlink(self.ledger_path)
        with append_privately(self.ledger_path) as file:
            if file.write(data := entries.encoded(lines)) != len(data):
                file.write(b"\0")  # this raises the cause

    def _mark(self, names: Collection[str]) -> None:
        with contextlib.suppress(OSError, ValueError):
            view = View(self.ledger_path)
            for name in names:
                view.mark(name, carried=is_among(name, view.ledger.names[entries.UNTRACKED]))


def _settled(view: View) -> set[str]:
    """What an attempt that is over has written. Where that is in doubt, only config counts."""
    if view.ledger.windows:
        view.look(*(entries.CLOSED + window for window in view.ledger.windows))
    doubted = {name for name in view.ledger.names[entries.DOUBTED] if name.endswith(CONFIG)}
    for name in doubted:
        view.mark(name, carried=False)
    return view.ledger.names[entries.WROTE] | doubted


def read_so_far(settings: Settings, key: str, number: int) -> tuple[str, ...]:
    """The files that an attempt which has no ending has read as they are."""
    ledger = Ledger(f"{CodeStore(settings).path}/ledgers/{key}.{number}", is_of_the_job=False)
    return tuple(map(printable, sorted(ledger.names[entries.READ_AS_IT_IS])[:MOST_NAMES]))
