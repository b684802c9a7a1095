"""A multirun's snapshot, from which its jobs run and their configs are composed."""

import atexit
import contextlib
import inspect
import os
import sys
from collections.abc import Iterator, Sequence
from importlib.machinery import SourceFileLoader
from pathlib import Path

from admit.hydra.program import is_installed
from admit.job.command import original_environment
from admit.settings import Settings
from admit.snapshot.hook import ledger
from admit.snapshot.hook.start import lead_files
from admit.snapshot.hook.view import View
from admit.snapshot.reach import Reach
from admit.snapshot.running import AttemptFromSnapshot, FromSnapshot
from admit.snapshot.taking import take_snapshot
from admit.util.files import current_folder
from admit.util.ids import new_id

_BETWEEN_BATCHES = "launcher"


class MultirunCode:
    def __init__(self, settings: Settings) -> None:
        folder, self._key = current_folder(), new_id()
        snapshot = take_snapshot(settings, folder, _loaded_files(), live="hydra.launcher.live=true")
        self._source = FromSnapshot(settings, snapshot, folder)
        self._own: AttemptFromSnapshot | None = None
        self._written: Sequence[str] = ()

    @contextlib.contextmanager
    def leading_this_process(self) -> Iterator[None]:
        """Within the block this process reads the snapshot too, since it composes the configs."""
        if not self._source.version.files:
            yield
            return
        if not self._own:
            self._own = AttemptFromSnapshot(self._source, self._key, 1, Reach())
            self._own.begin((), {}, log="")
            atexit.register(Path(self._own.ledger_path).unlink, missing_ok=True)
        view = View(self._own.ledger_path)
        if view.ledger.windows:
            view.look(ledger.CLOSED + _BETWEEN_BATCHES)
        doubted = view.ledger.names[ledger.DOUBTED]
        self._written = [name for name in doubted if name.endswith(ledger.CONFIG)]
        replacements = lead_files(view)
        try:
            yield
        finally:
            replacements.take_back()
            view.look(ledger.OPENED + _BETWEEN_BATCHES)  # a sweeper may write the next configs

    def begin_job(
        self, number: int, attempt: int, words: Sequence[str]
    ) -> tuple[AttemptFromSnapshot, dict[str, str]]:
        key = f"{self._key}-{number}"
        begun = AttemptFromSnapshot(self._source, key, attempt, Reach(), self._written)
        return begun, begun.begin(words, original_environment(), log="")[1]


def _loaded_files() -> list[str]:
    """The main script, and each of the user's modules that is loaded, wherever it is."""
    paths = [getattr(sys.modules["__main__"], "__file__", None) or os.devnull]
    for name, module in list(sys.modules.items()):
        spec = inspect.getattr_static(module, "__spec__", None)  # a lazy module stays unloaded
        loader = getattr(spec, "loader", None)
        is_ours = name.partition(".")[0] in (
            "admit",
            "hydra_plugins",
            "sitecustomize",
            "_admit_snapshot",
        )
        if type(loader) is SourceFileLoader and not is_ours and not is_installed(loader.path):
            paths.append(loader.path)
    return paths
