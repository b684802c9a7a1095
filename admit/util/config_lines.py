"""Changing some settings in a config file, and leaving the rest as its owner wrote it."""

import json
import re
import sys
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

from admit.util.files import read_small_text, write_private

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib


def set_values(path: Path, values: Mapping[str, str | None], forget: Collection[str] = ()) -> bool:
    """Set these keys, or unset those that are None. Only its owner can then read the file.

    A value that is replaced stays as a comment, unless its key is in `forget`. Returns whether
    any did.
    """
    text = read_small_text(path) or ""
    lines, missing, has_commented, done = [], dict(values), False, 0
    for statement, entries in _statements(text):
        done += len(statement)
        written, old = next(iter(entries.items()), ("", ""))
        key = written.strip().lower().replace("-", "_")
        if key not in values or old == values[key]:
            lines.append(statement.removesuffix("\n") + "\n")
            missing.pop(key, None)
        elif key not in forget and old:
            lines += (f"# {line}\n" for line in statement.removesuffix("\n").split("\n"))
            has_commented = True
    lines += (
        f"{key} = {json.dumps(value, ensure_ascii=False)}\n"
        for key, value in missing.items()
        if value is not None
    )
    write_private(path, "".join(lines) + text[done:])
    return has_commented


def _statements(text: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each comment, blank line or setting before the first section, with what it sets."""
    statement = ""
    for line in re.findall(r".*\n|.+", text):
        if not statement and line.lstrip().startswith("["):
            return
        statement += line
        if statement != line and not re.search(r"""[]}]|"{3}|'{3}""", line):
            continue  # this line can't end a value that spans several
        try:
            entries = tomllib.loads(statement)
        except ValueError:
            continue
        yield statement, entries
        statement = ""
