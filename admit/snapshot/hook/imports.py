"""What importing needs beyond `reads`: bytecode, the module path, and the main script."""

from __future__ import annotations

import os
import sys

from . import ledger as records
from .ledger import status_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib import _bootstrap_external as machinery
    from typing import Any

    from .replacing import Replacements
    from .view import View
else:
    import _frozen_importlib_external as machinery

# These libraries write JSON from compiled code, where no hook sees it.
_WRITE_JSON = tuple(
    f"/{library}/__init__.py"
    for library in ("tokenizers", "polars", "duckdb", "xgboost", "lightgbm", "catboost")
)
_BYTECODE_SECONDS = 2
_IN_USE: list[object] = []
"""Python goes on through its list of path hooks, and keeps no reference to that itself."""


def guard_bytecode(view: View, replace: Replacements) -> None:
    """Have a module compiled from its text, with no cache, where its bytecode may be another's."""
    real = machinery.SourceFileLoader.path_stats

    def path_stats(loader: Any, path: str) -> Any:
        name = view.name_of(path)
        if name is not None and not _may_use_bytecode(view, name, path):
            raise OSError
        if path.endswith(_WRITE_JSON) and records.JSON not in view.ledger.windows:
            view.look(records.OPENED + records.JSON)
        return real(loader, path)

    replace.attribute(machinery.SourceFileLoader, "path_stats", path_stats)


def _may_use_bytecode(view: View, name: str, path: str) -> bool:
    status = status_of(path)
    if name not in view.files:
        is_new = status and status.st_mtime > view.taken_at and not name.startswith("/")
        if is_new and os.path.dirname(name) in view.folders:
            view.note_read_as_it_is(name)
        return True
    if view.leads(name, status, is_read=True) or not status:
        return False
    # Bytecode knows its source's time only to the second, and so may be of an earlier text.
    cached = status_of(machinery.cache_from_source(path))
    return not (cached and 0 <= cached.st_mtime - int(status.st_mtime) < _BYTECODE_SECONDS)


def restore_module_path(view: View) -> None:
    """Put back the folders that have gone, which `site` has left out of an editable install."""
    for entry in sys.path[:]:
        if view.name_of(entry, is_folder=True) in view.folders:
            sys.path_importer_cache.pop(entry, None)
        if entry.endswith("-packages") and os.access(entry, os.R_OK):
            for part in sorted(part for part in os.listdir(entry) if part.endswith(".pth")):
                sys.path += _missed_folders_in(view, entry, part)


def _missed_folders_in(view: View, packages: str, part: str) -> list[str]:
    try:
        with open(os.path.join(packages, part), "rb") as file:
            lines = os.fsdecode(file.read()).splitlines()
    except OSError:
        return []
    paths = (os.path.join(packages, line) for line in lines if line.startswith(("/", ".")))
    return [os.path.abspath(p) for p in paths if not status_of(p) and os.path.isdir(p)]


def lead_main_script(view: View) -> None:
    """Have Python run the snapshot's text, if the script that it was given has changed.

    Python reads a script from C. But it first asks the path hooks whether that is an archive, and
    if one says so it calls `runpy`. For that one call, this stands in for `runpy`.
    """
    name = view.name_of(sys.argv[0]) if getattr(sys, "argv", None) else None
    if name is None or name not in view.files:
        return

    def is_archive(path: str) -> Any:
        if view.name_of(path) == name:
            _IN_USE.append(sys.path_hooks)
            sys.path_hooks = [hook for hook in sys.path_hooks if hook is not is_archive]
            if view.leads(name, status_of(path), is_read=True):
                starter = type(sys)("runpy")
                vars(starter)["_run_module_as_main"] = _main_of(path, sys.modules.get("runpy"))
                sys.modules["runpy"] = starter
                return starter
            _check_before_first_line(view, name)
        raise ImportError

    sys.path_hooks.insert(0, is_archive)


def _check_before_first_line(view: View, name: str) -> None:
    """Name a script that was replaced after it was judged, and before Python had read it."""

    def on_call(frame: Any, event: str, argument: object) -> None:
        if frame.f_globals is vars(sys.modules["__main__"]):
            sys.setprofile(None)
            view.note_read_by_another([name])

    if sys.getprofile() is None:
        sys.setprofile(on_call)


def _main_of(path: str, runpy: Any) -> Any:
    def run(*_: object) -> None:
        del sys.modules["runpy"], sys.path_importer_cache[path], sys.path[0]
        sys.modules.update({"runpy": runpy} if runpy else {})
        if not (sys.flags.isolated or getattr(sys.flags, "safe_path", False)):
            sys.path.insert(0, os.path.dirname(os.path.realpath(path)))
        loader = machinery.SourceFileLoader("__main__", path)
        namespace = vars(sys.modules["__main__"])
        namespace.update(__file__=path, __cached__=None, __loader__=loader)
        try:
            exec(compile(loader.get_data(path), path, "exec", dont_inherit=True), namespace)
        except BaseException as error:
            error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
            raise

    return run
