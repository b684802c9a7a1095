"""Writing a job's code into its folder on the host that it was sent to, if that is empty."""

import os
from collections.abc import Iterable
from pathlib import Path

from admit.snapshot.hook.view import mark_path
from admit.snapshot.store import hash_of
from admit.snapshot.version import Version
from admit.util.files import draft_of, writing


def fill(version: Version, outdated: Iterable[str]) -> None:
    """In a folder that admit has filled before, it writes only the `outdated` files.

    Those are the ones that would hold the job back. One that somebody has edited there is left.
    """
    mark = Path(mark_path(str(version.store.path), os.path.realpath(version.folder), "filled"))
    names = set(version.under("."))
    if os.listdir(version.folder):
        names &= {name for name in outdated if mark.exists() and _is_admits(version, name)}
    with writing(version.folder):
        for name in names:
            _write(Path(version.path_of(name)), version, name)
        if names:
            mark.touch(0o600)


def _is_admits(version: Version, name: str) -> bool:
    """Whether a file is missing or has a text from the store, and no link leads to its place."""
    path = Path(version.path_of(name))
    if os.path.realpath(path) != str(path):
        return False
    return not path.exists() or not version.store.lacking({name: hash_of(path.read_bytes()) + "-"})


def _write(path: Path, version: Version, name: str) -> None:
    for folder in reversed(path.parents):
        if not folder.exists():
            folder.mkdir(0o700, exist_ok=True)
    with draft_of(path) as draft:
        draft.touch(0o700 if version.files[name].endswith("x") else 0o600)
        draft.write_bytes(version.text(name))
        draft.replace(path)
