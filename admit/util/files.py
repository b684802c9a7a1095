"""Reading the text files that people write, and writing small files safely."""

import codecs
import contextlib
import os
import sys
from pathlib import Path
from typing import Any

from admit.errors import ConfigError

MAX_TOML_BYTES = 1 << 20


def decode_text(data: bytes) -> str:
    """Text as any editor saves it: UTF-8 or UTF-16, with or without a BOM, any line ending."""
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return data.decode("utf-16" if wide else "utf-8-sig").replace("\r\n", "\n").replace("\r", "\n")


def read_small_text(path: Path) -> str | None:
    """The text of a settings file, or None if there is no such file."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_TOML_BYTES + 1)
        if len(data) > MAX_TOML_BYTES:
            raise ConfigError(f"{path} is larger than 1 MiB", "is it the right file?")
        return decode_text(data)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        if not os.path.lexists(path):  # another user's home, as under `su`
            return None
        raise ConfigError(f"can't read {path}: {error.strerror}", "fix or remove it") from None
    except UnicodeError:
        raise ConfigError(f"{path} is not UTF-8 text", "save it as UTF-8") from None


def read_toml(path: Path) -> dict[str, Any] | None:
    if (text := read_small_text(path)) is None:
        return None
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise ConfigError(
            f"{path} is not valid TOML: {error}", 'write lines like key = "value"'
        ) from None


def write_private(path: Path, text: str) -> None:
    """Replace a file in one step with one that only its owner can read."""
    path = path.resolve()  # a dotfile manager's link stays a link
    draft = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        with open(descriptor, "w", encoding="utf-8") as file:
            file.write(text)
            file.flush()
            os.fsync(descriptor)
        draft.replace(path)
    except OSError as error:
        with contextlib.suppress(OSError):
            draft.unlink()
        raise ConfigError(
            f"can't write {path}: {error.strerror}", "make its folder writable"
        ) from None
