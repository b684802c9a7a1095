"""Which code and environment a run of a sweep has: those that the sweep keeps, or the present."""

import contextlib
import os
import zlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from admit.errors import AdmitError, StoreDown
from admit.job.command import find_programs, original_environment, require_programs
from admit.job.environment import afresh, packed, travelling, unpacked
from admit.machine.machine import Machine
from admit.model.code import Snapshot, some_of
from admit.model.job import JobRecord
from admit.model.sweep import DONE, CodeTerms, KeptCode
from admit.snapshot.invocation import scripts_named_by
from admit.snapshot.store import CodeStore, Files, MissingCode, id_of
from admit.snapshot.taking import differences, take_snapshot
from admit.sweep.definition import Definition
from admit.sweep.results import from_journals
from admit.sweep.saved import SavedSweep
from admit.sweep.state.kept import Kept, KeptEnvironment, KeptSnapshot
from admit.sweep.status import read_sweep
from admit.util.files import current_folder
from admit.util.portable_text import native, portable
from admit.util.text import quoted
from admit.util.users import current_user

_TRIALS_LOOKED_AT = 100
_OF_ANY_SHELL = {"PWD", "OLDPWD", "SHLVL", "_", "PYTHONUNBUFFERED"}


@dataclass(frozen=True)
class Wishes:
    """What was typed that bears on a sweep's code and environment."""

    live: bool = False
    same_code: bool = False
    new_code: bool = False
    restart: bool = False
    retry_failed: bool = False
    is_resumed: bool = False


@dataclass(frozen=True)
class SoFar:
    has_success: bool
    is_running: bool


def takes_new_code(wishes: Wishes, so_far: SoFar) -> bool | None:
    """Whether a sweep whose code has changed goes on with the new. None if the user must say."""
    if wishes.same_code or wishes.new_code:
        return wishes.new_code
    if wishes.retry_failed or not (so_far.has_success or so_far.is_running):
        return True
    return None


def takes_new_environment(wishes: Wishes, so_far: SoFar) -> bool:
    """A sweep with no success yet may have lacked something, and has no results to mix with."""
    is_another_try = wishes.retry_failed or not wishes.is_resumed
    return is_another_try and not (so_far.has_success or so_far.is_running)


def fingerprints_of(files: Files) -> dict[str, str]:
    return {name: f"{zlib.crc32(os.fsencode(name + entry)):08x}" for name, entry in files.items()}


def scripts_of(definition: Definition, folder: str) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The scripts that a sweep's first trials name, and its own file, which is data."""
    commands = map(definition.words, range(min(definition.total, _TRIALS_LOOKED_AT)))
    scripts = {path for words in commands for path in scripts_named_by(words, folder, os.environ)}
    return tuple(scripts), tuple(filter(None, (definition.source.file, definition.source.table)))


class Continuity:
    """One run's choice. Call `begin`, then `terms` before each try to join, and then `keep`.

    `fetch` gets a version from the sweep's other hosts, or raises MissingCode.
    """

    def __init__(
        self,
        machine: Machine,
        name: str,
        wishes: Wishes,
        fetch: Callable[[str, Iterable[str]], None] | None = None,
    ) -> None:
        self._machine, self._name, self.wishes, self._fetch = machine, name, wishes, fetch
        self._kept, self._store = Kept(machine.settings, name), CodeStore(machine.settings)
        self._present: Snapshot | None = None
        self._replaces: str | None = None
        self._hosts: list[str] = []
        self.snapshot: Snapshot | None = None
        self.programs: tuple[str, ...] = ()

    @staticmethod
    def of_part(machine: Machine, name: str, job: JobRecord) -> "Continuity":
        """That of a host's part in a submitted sweep, for which the submission has chosen."""
        continuity = Continuity(machine, name, Wishes())
        continuity.snapshot, continuity.programs = job.snapshot, job.programs
        return continuity

    @property
    def has_older_code(self) -> bool:
        """Whether the sweep goes on with code that has been changed since."""
        return self.snapshot != self._present

    def begin(self, definition: Definition) -> None:
        """Take a snapshot, and give this process the sweep's environment."""
        if kept := self._kept_environment(definition):
            require_programs(map(native, kept.programs))
            self._enter(kept)
        if not self.wishes.live:
            named = scripts_of(definition, folder := current_folder())
            self.snapshot = self._present = take_snapshot(self._machine.settings, folder, *named)
        self.programs = kept.programs if kept else self._programs_of(definition)

    def terms(self, definition: Definition) -> CodeTerms | None:
        """Choose the code, or raise if the user must."""
        if not (present := self._present):
            return None
        kept, self.snapshot = self._kept_code(definition), present
        if kept and kept.code.id != present.code.id:
            self.snapshot = self._choose(present, kept, definition.digest != kept.digest)
        self._replaces = kept.code.id if kept else None
        prints = fingerprints_of(self._store.files(self.snapshot.code.id))
        return CodeTerms(self.snapshot.code, "".join(prints.values()), self._replaces)

    def keep(self, epoch: int) -> None:
        if self.snapshot and self._replaces not in (None, self.snapshot.code.id):
            self._machine.say(f"it goes on with the new code, {self.snapshot.code}")
        saved = self._kept.snapshot()
        # A part may start long after the sweep has been given other code.
        is_newer = self._present or not saved or saved.epoch != epoch
        is_same = saved and self.snapshot and saved.snapshot.code.id == self.snapshot.code.id
        if self.snapshot and (is_newer or (is_same and self.snapshot.passed_on)):
            self._kept.keep(KeptSnapshot(epoch, self.snapshot))
        variables = travelling(afresh(original_environment()))
        own = {name: variables[name] for name in sorted(variables.keys() - _OF_ANY_SHELL)}
        self._kept.keep(KeptEnvironment(epoch, packed(own), self.programs))

    def _choose(self, present: Snapshot, kept: KeptCode, is_extension: bool) -> Snapshot:
        files = self._store.files(present.code.id)
        known = {kept.fingerprints[at : at + 8] for at in range(0, len(kept.fingerprints), 8)}
        same = {name: files[name] for name, one in fingerprints_of(files).items() if one in known}
        if id_of(same) == kept.code.id and not self._store.has(kept.code.id):
            self._store.add_version(same)
        is_new = takes_new_code(self.wishes, self._so_far())
        if self._store.has(kept.code.id):
            old = self._store.files(kept.code.id)
            changed = differences(old, files)
            # Files that have only been added, as by its own trials, are none of its business.
            if is_new is None and not is_extension and old.keys().isdisjoint(changed):
                is_new = False
        else:
            changed = sorted(files.keys() - same.keys())
        if is_new is None:
            what = some_of(changed) if changed else "a file has gone"
            raise AdmitError(
                f"the code has changed since sweep {quoted(self._name)} began: {what}",
                "add --same-code to go on with the old, --new-code with the new, or --restart",
            )
        if is_new:
            return present
        self._require(kept.code.id)
        saved = self._kept.snapshot()
        is_saved = saved and saved.snapshot.code.id == kept.code.id
        return saved.snapshot if saved and is_saved else replace(present, code=kept.code)

    def _require(self, version: str) -> None:
        try:
            if self._fetch:
                self._fetch(version, self._hosts)
            self._store.files(version)
        except MissingCode:
            raise AdmitError(
                f"this machine has no copy of the code of sweep {quoted(self._name)}",
                "where it began, run `admit sweep --resume NAME --same-code --on HOST` with this "
                "machine's name",
            ) from None

    def _kept_code(self, definition: Definition) -> KeptCode | None:
        """None if the sweep is new, is about to be restarted, or is another of this name."""
        kept = None
        if self._machine.has_redis:
            from admit.store.sweeps import SweepStore

            kept = SweepStore(self._machine.connection, current_user(), self._name).code()
        header, saved = (
            SavedSweep(self._machine.settings, self._name).header(),
            self._kept.snapshot(),
        )
        if not kept and header and saved and saved.epoch == header.epoch:
            kept = KeptCode(saved.snapshot.code, header.digest, header.epoch)
        if not kept or not _goes_on(definition, kept.digest):
            return None
        return None if self.wishes.restart and not self._is_restarted_elsewhere() else kept

    def _kept_environment(self, definition: Definition) -> KeptEnvironment | None:
        header, kept = (
            SavedSweep(self._machine.settings, self._name).header(),
            self._kept.environment(),
        )
        if self.wishes.restart or not (header and kept and _goes_on(definition, header.digest)):
            return None
        epoch = header.epoch
        if self._machine.has_redis:
            from admit.store.sweeps import SweepStore

            with contextlib.suppress(StoreDown):
                now = SweepStore(self._machine.connection, current_user(), self._name).epoch()
                epoch = epoch if now is None else now
        is_new = kept.epoch != epoch or takes_new_environment(self.wishes, self._so_far())
        return None if is_new else kept

    def _enter(self, kept: KeptEnvironment) -> None:
        own = travelling(afresh(original_environment()))
        first = unpacked(kept.variables) | {k: v for k, v in own.items() if k in _OF_ANY_SHELL}
        if other := sorted(name for name in {*own, *first} if own.get(name) != first.get(name)):
            self._machine.say(
                f"it keeps its first environment, with other values of {some_of(other)}"
            )
            for name in other:
                os.environ.pop(name, None)
            os.environ.update({name: first[name] for name in other if name in first})

    def _programs_of(self, definition: Definition) -> tuple[str, ...]:
        words = definition.words(0)
        names = words[:1]
        if self.snapshot:
            from admit.snapshot.running import FromSnapshot

            source = FromSnapshot(self._machine.settings, self.snapshot, current_folder())
            names = [*names, *sorted(source.reach(words, os.environ).programs)]
        if definition.source.file is not None:  # each host has its own shell for the lines
            names = [name for name in names if name != words[0]]
        return tuple(map(portable, find_programs(names, os.environ)))

    def _is_restarted_elsewhere(self) -> bool:
        return self._machine.has_redis and self._so_far().is_running

    def _so_far(self) -> SoFar:
        sweep = None
        with contextlib.suppress(StoreDown):
            sweep = read_sweep(self._machine, current_user(), self._name)
        if not (sweep := sweep or from_journals(self._machine, self._name)):
            return SoFar(has_success=False, is_running=False)
        self._hosts = [host.host for host in sweep.hosts]
        return SoFar(sweep.counts[DONE] > 0, any(host.active for host in sweep.hosts))


def _goes_on(definition: Definition, digest: str) -> bool:
    return digest in (definition.digest, definition.as_typed().digest, *definition.earlier)
