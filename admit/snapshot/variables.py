"""The variables by which a job's processes find its snapshot."""

import re
from collections.abc import Mapping

LEDGER, COMMIT = "ADMIT_CODE", "ADMIT_COMMIT"
_HOOK = r".*/code-[^/]+/hook-[0-9a-f]{8}"


def without_snapshot(environment: Mapping[str, str]) -> dict[str, str]:
    """The environment without what a job around this process has added for its snapshot."""
    found = {name: value for name, value in environment.items() if name not in (LEDGER, COMMIT)}
    if LEDGER in environment:
        path = found.pop("PYTHONPATH", "").split(":")
        if own := ":".join(entry for entry in path if not re.fullmatch(_HOOK, entry)):
            found["PYTHONPATH"] = own
    return found
