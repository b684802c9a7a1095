"""The user's own `on_start` and `on_end` commands. One that fails or hangs delays nothing."""

import contextlib
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from admit.model.job import JOB_VARIABLE
from admit.util.files import append_privately
from admit.util.spawning import detach

# In any other folder, a hook's relative paths would mean other files.
_IN_ITS_FOLDER = """
cd "$1" 2>/dev/null && exec /bin/sh -c "$2"
printf "admit: a hook of %s is not run, since it can't enter %s\\n" "$ADMIT_JOB" "$1"
"""


class Event(NamedTuple):
    """What a hook is told of a job or a sweep."""

    job: str
    name: str
    state: str
    exit_status: int | None
    log: str


def start_hook(
    command: str, event: Event, environment: Mapping[str, str], folder: str, output: Path
) -> "subprocess.Popen[bytes] | None":
    """Start a hook in a session of its own, writing to the end of `output`. None if that fails."""
    variables = {
        JOB_VARIABLE: event.job,
        "ADMIT_JOB_NAME": event.name,
        "ADMIT_JOB_STATE": event.state,
        "ADMIT_EXIT_STATUS": "" if event.exit_status is None else str(event.exit_status),
        "ADMIT_LOG": event.log,
    }
    # The shell changes folder, so that a hung file system holds up only the hook.
    words = ["/bin/sh", "-c", _IN_ITS_FOLDER, "hook", folder, command]
    with contextlib.suppress(OSError, ValueError), append_privately(output) as file:
        return detach(words, env={**environment, **variables}, cwd=None, stdout=file, stderr=file)
    return None
