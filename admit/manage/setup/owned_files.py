"""Files that admit keeps up to date for as long as nobody else edits them."""

import contextlib
import hashlib
import os
from collections.abc import Collection, Mapping
from pathlib import Path

from admit.manage.setup.records import add_to_record, read_record
from admit.util.files import draft_of
from admit.util.text import Say


def write_owned(
    record: Path, texts: Mapping[Path, str], say: Say, private: Collection[Path] = ()
) -> list[Path]:
    """Bring files up to date, and return those that changed. They lie under the record's folder.

    The record has a digest of what admit last wrote, by which it knows an edited file. That one
    stays, and gets admit's text beside it as NAME.new whenever that text changes.
    """
    last, written, changed = read_record(record), {}, []
    try:
        for path, text in texts.items():
            name, wanted = str(path.relative_to(record.parent)), _digest(text.encode())
            offer, found = path.with_name(f"{path.name}.new"), _digest_of(path)
            mode = 0o600 if path in private else 0o666
            if found in (None, wanted, last.get(name)):
                if found != wanted:
                    _replace(path, text, mode)
                    changed.append(path)
                if _digest_of(offer) in {wanted, last.get(name, wanted)}:
                    offer.unlink()
            else:
                if wanted != last.get(name):
                    _replace(offer, text, mode)
                if offer.exists():
                    fix = f"take what you want from {offer.name} beside it, and delete that"
                    say(f"warning: {path} has your edits, so it is not updated; {fix}")
            written[name] = wanted
    finally:
        add_to_record(record, written)
    return changed


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _digest_of(path: Path) -> str | None:
    try:
        return _digest(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        return None


def _replace(path: Path, text: str, mode: int) -> None:
    """Write a file in one step, since a server may be watching it. It keeps its owner and mode."""
    with draft_of(path := path.resolve()) as draft:
        path.parent.mkdir(parents=True, exist_ok=True)
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            file.write(text.encode())
        with contextlib.suppress(FileNotFoundError, PermissionError):
            old = path.stat()
            draft.chmod(old.st_mode)
            os.chown(draft, old.st_uid, old.st_gid)
        draft.replace(path)
