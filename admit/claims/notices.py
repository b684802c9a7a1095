"""Notices: counts that a process with private files shows to all, as `ID.KIND` in the claim folder.

A notice is a dataclass with the fields `id`, `user` and `silent_seconds`. The last two are read
from its file's owner and age, since anyone may have written it.
"""

import contextlib
import os
import re
import time
from dataclasses import replace
from typing import Any, TypeVar

from admit.claims import claim_file
from admit.claims.folder import ClaimFolder
from admit.model.claim import ID_PATTERN
from admit.util import records
from admit.util.users import simulated_user, user_name

FORMAT = 1
SWEEP, RUNNER, ENDING = "sweep", "runner", "ending"
_Notice = TypeVar("_Notice")


def post(folder: ClaimFolder, kind: str, notice: Any) -> None:
    """Write or replace a notice. It is only for show, so a failure is ignored."""
    record = {"format": FORMAT, **records.to_record(notice)}
    claim_file.replace_whole(folder.path, f"{notice.id}.{kind}", record)


def remove(folder: ClaimFolder, kind: str, notice_id: str) -> None:
    claim_file.remove(f"{folder.path}/{notice_id}.{kind}")


def read_all(folder: ClaimFolder, kind: str, shape: type[_Notice]) -> list[_Notice]:
    """The notices of one kind, the latest first."""
    found = []
    with contextlib.suppress(OSError):
        for name in os.listdir(folder.path):
            if re.fullmatch(rf"{ID_PATTERN}\.{kind}", name):
                with contextlib.suppress(OSError, ValueError):
                    found.append(_read(f"{folder.path}/{name}", shape))
    return sorted(found, key=lambda notice: notice.silent_seconds)


def _read(path: str, shape: type[Any]) -> Any:
    with claim_file.opened(path) as (descriptor, status):
        record = records.loads(os.read(descriptor, claim_file.MAX_BYTES))
    notice = records.from_record(shape, record)
    if record.get("format") != FORMAT or not os.path.basename(path).startswith(f"{notice.id}."):
        raise ValueError("not a notice")
    played = notice.user if status.st_uid == os.geteuid() and simulated_user() else None
    silence = max(time.time() - status.st_mtime, 0)
    return replace(notice, user=played or user_name(status.st_uid), silent_seconds=silence)
