"""Putting a function in place of one of Python's own, so that programs can't tell them apart."""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

# Those that may have their own reference to a function by now. Later imports get the new one.
_HOLDERS = "builtins", "io", "_io", "os", "posix", "_posixsubprocess", "subprocess", "tokenize"
_ABILITIES = os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks
_ABILITIES += (os.supports_effective_ids,)  # type: ignore[assignment]


class Replacements:
    """All that have been made, so that they can be taken back."""

    def __init__(self) -> None:
        self._made: list[tuple[object, str, object]] = []

    def function(self, real: Any, new: Callable[..., Any]) -> None:
        """Like a built-in function, the new one is pickled by name and never becomes a method."""
        about = {key: getattr(real, key) for key in ("__name__", "__module__", "__doc__")}
        methods = {
            "__call__": staticmethod(new),
            "__reduce__": lambda _: real.__name__,
            "__repr__": lambda _: repr(real),
        }
        stand_in = type(real.__name__, (), methods)()
        vars(stand_in).update(about, __qualname__=real.__name__, __wrapped__=real)
        vars(stand_in)["admit_replaces"] = getattr(real, "admit_replaces", real)
        holders: list[object] = [sys.modules.get(name) for name in _HOLDERS]
        for holder in (*holders, getattr(sys.modules.get("pathlib"), "_NormalAccessor", None)):
            for name in (real.__name__, f"_{real.__name__}", f"_builtin_{real.__name__}"):
                if getattr(holder, name, None) is real:
                    self.attribute(holder, name, stand_in)
        for able in _ABILITIES:
            if real in able:
                able.add(stand_in)

    def attribute(self, holder: object, name: str, new: object) -> None:
        self._made.append((holder, name, getattr(holder, name)))
        setattr(holder, name, new)

    def take_back(self) -> None:
        while self._made:
            setattr(*self._made.pop())
