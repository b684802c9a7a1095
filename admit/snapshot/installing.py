"""Putting the hook in the store, where a job finds it whatever happens to admit's own files."""

import contextlib
import os
import shutil
import zlib
from pathlib import Path

from admit.snapshot import hook
from admit.snapshot.store import CodeStore

_PACKAGE = "_admit_snapshot"
_FILES = sorted(Path(hook.__file__).parent.iterdir())  # `glob` would hide a disk that is away
_TEXTS = {path.name: path.read_bytes() for path in _FILES if path.suffix == ".py"}
_NAME = f"hook-{zlib.crc32(b''.join(_TEXTS.values())):08x}"


def hook_folder(store: CodeStore) -> str:
    """The folder for a job's PYTHONPATH. It raises OSError if that can't be made."""
    if not (folder := store.path / _NAME).exists():
        draft = store.path / f".draft-{os.urandom(4).hex()}"
        try:
            (draft / _PACKAGE).mkdir(parents=True)
            for name, text in _TEXTS.items():
                path = draft / ("" if name == "sitecustomize.py" else _PACKAGE) / name
                with path.open("wb") as file:
                    file.write(text)
                    file.flush()
                    os.fsync(file)
            with contextlib.suppress(OSError):  # another process has made it
                draft.rename(folder)
        finally:
            shutil.rmtree(draft, ignore_errors=True)
    return str(folder)
