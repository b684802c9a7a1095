"""Putting the hook in the store, where a job finds it whatever happens to admit's own files."""

import zlib
from pathlib import Path

from admit.snapshot import hook
from admit.snapshot.store import CodeStore
from admit.util.files import make_whole_folder

_PACKAGE = "_admit_snapshot"
_FILES = sorted(Path(hook.__file__).parent.iterdir())  # `glob` would hide a disk that is away
_TEXTS = {path.name: path.read_bytes() for path in _FILES if path.suffix == ".py"}
_NAME = f"hook-{zlib.crc32(b''.join(_TEXTS.values())):08x}"


def hook_folder(store: CodeStore) -> str:
    """The folder for a job's PYTHONPATH. It raises OSError if that can't be made."""
    files = {
        n if n == "sitecustomize.py" else f"{_PACKAGE}/{n}": text for n, text in _TEXTS.items()
    }
    make_whole_folder(folder := store.path / _NAME, files)
    return str(folder)
