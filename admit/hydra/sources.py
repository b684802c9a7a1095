"""Keeping the user's code as it was when a multirun began, though its files are edited.

Under Hydra's basic launcher the code is in memory, and people count on that: they go on editing
while a multirun has days to run.
"""

import inspect
import linecache
import sys
import sysconfig
from collections.abc import Mapping, Sequence
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import decode_source, spec_from_file_location
from pathlib import Path
from types import ModuleType

Files = Mapping[str, tuple[str, bytes]]
"""The path and the text of modules, by name."""


def is_installed(path: str) -> bool:
    """Whether a file belongs to Python or to an installed package. An editable one is not."""
    in_packages = not {"site-packages", "dist-packages"}.isdisjoint(Path(path).parts)
    return in_packages or path.startswith(f"{sysconfig.get_path('stdlib')}/")


class Sources:
    """The present text of the main file, and of each of the user's modules that is loaded."""

    def __init__(self, main_file: str) -> None:
        paths = {"__main__": main_file}
        for name, module in list(sys.modules.items()):
            spec = inspect.getattr_static(module, "__spec__", None)  # a lazy module stays unloaded
            loader = getattr(spec, "loader", None)
            is_ours = name.partition(".")[0] in ("admit", "hydra_plugins")
            if type(loader) is SourceFileLoader and not is_ours and not is_installed(loader.path):
                paths[name] = loader.path
        texts = {name: (path, _read(path)) for name, path in paths.items()}
        self._files = {
            name: (path, text) for name, (path, text) in texts.items() if text is not None
        }
        self.main = self._files["__main__"][1]

    def edited(self) -> Files:
        """The first text of those that have changed or gone since."""
        return {name: file for name, file in self._files.items() if _read(file[0]) != file[1]}


def restore(files: Files) -> None:
    """Have this process's imports, tracebacks and `inspect.getsource` read these texts."""
    for path, text in files.values():
        lines = decode_source(text).splitlines(keepends=True)
        linecache.cache[path] = len(text), None, lines, path  # with no time, it is never checked
    if files:
        sys.meta_path.insert(0, _Finder(files))


class _Finder:
    def __init__(self, files: Files) -> None:
        self._files = files

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in self._files:
            return None
        file, text = self._files[name]
        return spec_from_file_location(name, file, loader=KeptTextLoader(name, file, text))


class KeptTextLoader(SourceFileLoader):
    """Loads a module from a given text, under the name of its file."""

    def __init__(self, name: str, path: str, text: bytes) -> None:
        super().__init__(name, path)
        self._text = text

    def get_data(self, path: str) -> bytes:
        return self._text if path == self.path else super().get_data(path)

    def path_stats(self, path: str) -> Mapping[str, float]:
        raise OSError  # so that the bytecode of the file's new text is neither read nor replaced


def _read(path: str) -> bytes | None:
    try:
        return Path(path).read_bytes()
    except OSError:
        return None
