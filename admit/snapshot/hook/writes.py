"""Noting the changes that a Python makes to code without opening it, so that it sees them."""

from __future__ import annotations

import os

from .ledger import status_of
from .reads import names_written, with_folder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from .replacing import Replacements
    from .view import View

# By function: the place and the keyword of each path that it changes, and its folder's keyword.
_BOTH = (0, "src", "src_dir_fd"), (1, "dst", "dst_dir_fd")
_PATHS = {
    "rename": _BOTH,
    "replace": _BOTH,
    "link": _BOTH[1:],
    "symlink": ((1, "dst", "dir_fd"),),
    "truncate": ((0, "path", "dir_fd"),),
    "rmdir": ((0, "path", "dir_fd"),),
    "remove": ((0, "path", "dir_fd"),),
    "unlink": ((0, "path", "dir_fd"),),
}


def note_writes(view: View, replace: Replacements) -> None:
    def noting(function: str) -> Callable[..., Any]:
        real, removes = getattr(os, function), function in ("rmdir", "remove", "unlink")

        def change(*given: Any, **named: Any) -> Any:
            names: list[str] = []
            for place, keyword, folder in _PATHS[function]:
                path = given[place] if place < len(given) else named.get(keyword)
                if isinstance(path, (str, bytes, os.PathLike)):
                    names += names_written(view, path, named.get(folder))[: 1 + (not removes)]
            is_only_believed = removes and any(map(view.is_missed, names))
            if function == "rmdir" and not is_only_believed:
                real(*given, **named)  # most folders refuse, and nothing in those is the job's
            for name in names:
                view.note_write(name)
            return None if is_only_believed or function == "rmdir" else real(*given, **named)

        return change

    def mkdir(path: Any, mode: int = 0o777, *, dir_fd: Any = None, real: Any = os.mkdir) -> None:
        with_folder(view, path, lambda: real(path, mode, dir_fd=dir_fd))

    for function in _PATHS:
        replace.function(getattr(os, function), noting(function))
    replace.function(os.mkdir, mkdir)
    # As in `python tune.py >>config.yaml`, the shell may have opened a file for this process.
    for output in ("/proc/self/fd/1", "/proc/self/fd/2"):
        name = view.name_of(output, is_folder=True) if status_of(output) else None
        if name is not None and name in view.files:
            view.note_write(name)
