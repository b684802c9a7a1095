"""Telling whether another host has the code that is here, since `admit run` sends none."""

import os
from collections.abc import Mapping, Sequence

from admit.errors import AdmitError
from admit.model.code import some_of
from admit.settings import Settings
from admit.snapshot.invocation import scripts_named_by
from admit.snapshot.reading import Project
from admit.snapshot.store import CodeStore, Files
from admit.snapshot.taking import take_snapshot
from admit.util.portable_text import native, portable
from admit.util.records import Record


class SameCode:
    """A project's files, each with the hash of its text, and this host's own copy of them.

    `terms` is how it travels.
    """

    def __init__(self, settings: Settings, folder: str, terms: Record) -> None:
        self.terms = terms
        self._files: Files = {native(name): entry for name, entry in terms["files"].items()}
        root = os.path.realpath(os.path.join(folder, native(terms["root"])))
        self._project = Project(settings, CodeStore(settings), root)

    @staticmethod
    def here(
        settings: Settings, folder: str, command: Sequence[str], environment: Mapping[str, str]
    ) -> "SameCode":
        snapshot = take_snapshot(settings, folder, scripts_named_by(command, folder, environment))
        files = CodeStore(settings).files(snapshot.code.id)
        sent = {portable(name): entry for name, entry in files.items()}
        return SameCode(settings, folder, {"root": portable(snapshot.root), "files": sent})

    def edits(self) -> dict[str, str]:
        """The files that this host has another text of, each with its hash: none if it has gone."""
        changed = self._project.changed(self._files, self._files)
        now = self._project.entries(self._project.statuses(changed), changed)
        return {portable(name): now.get(name, "")[:-1] for name in changed}

    def require_same(self, their_edits: Mapping[str, str]) -> None:
        """Raise unless each file there is as it was here at first, or as it is here now."""
        own = self.edits() if their_edits else {}
        if names := [name for name, text in their_edits.items() if own.get(name) != text]:
            raise differs(names)


def differs(names: Sequence[str]) -> AdmitError:
    verb = "differs" if len(names) == 1 else "differ"
    return AdmitError(
        f"{some_of(list(map(native, names)))} {verb} from yours",
        "update it there, add --live to run it as it is, or use `admit submit`, which sends yours",
    )
