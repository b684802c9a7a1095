"""Small JSON files in which `admit setup` remembers things between runs."""

import json
from collections.abc import Mapping
from pathlib import Path

from admit.errors import ConfigError
from admit.util.files import read_small_text, write_private


def read_record(path: Path) -> dict[str, str]:
    try:
        record = json.loads(read_small_text(path) or "{}")
    except (ValueError, RecursionError):
        record = None
    if not isinstance(record, dict) or not all(isinstance(v, str) for v in record.values()):
        raise ConfigError(f"{path} is not as `admit setup` wrote it", "delete it")
    return record


def add_to_record(path: Path, entries: Mapping[str, object]) -> None:
    old = read_record(path)
    if (new := old | {key: str(value) for key, value in entries.items()}) != old:
        write_private(path, json.dumps(new, indent=2) + "\n")
