"""What a job or a sweep keeps of its submitter's environment, on this host and on another."""

import os
import re
from collections.abc import Iterable, Mapping

from admit.admission.environment import GPU_COUNT
from admit.gpu.visible import ORDER, VISIBLE
from admit.model.claim import LEASE
from admit.snapshot.variables import without_snapshot
from admit.util.portable_text import native, portable

Environment = dict[str, str]

RESULT = "ADMIT_RESULT"
"""Names the file in which a trial or a submitted job may leave a JSON object."""
SLURM_JOB = "ADMIT_JOB_SLURM"
"""In an sbatch script's job, what admit's `srun` and `scontrol` need to know of it."""
PLACEMENT = VISIBLE, ORDER, LEASE, "CUDA_MPS_PIPE_DIRECTORY"
"""The variables that decide which devices a job may get, and how it is told of them."""

# The patterns are compiled when they are used, since most submissions need none.
# Set by admit for a job, and untrue of any job that this one submits.
_OF_THE_ENCLOSING_JOB = (
    rf"{VISIBLE}|ADMIT_(LEASE|GPU_UUIDS|GPU_COUNT|MEMORY_BYTES|SWEEP|TRIAL|ATTEMPT|JOB(_.*)?"
    r"|EXIT_STATUS|LOG|RESULT|PORT|ALLOWED_DEVICES)"
)
_OF_AN_ENCLOSING_SCRIPT = rf"SLURM.*|(SINGULARITY|APPTAINER)ENV_{VISIBLE}"
_SLURM_PROGRAMS = r"/jobs-[^/]+/slurm-[0-9a-f]{8}\b"
_OF_THIS_HOST = (
    r"(ADMIT|SSH|SLURM|VSCODE|XDG_SESSION)_.*|(CUDA|NVIDIA)_VISIBLE_DEVICES|CUDA_MPS_.*_DIRECTORY"
    r"|HOST|HOSTNAME|HOME|USER|LOGNAME|SHELL|MAIL|KRB5CCNAME|XDG_(RUNTIME_DIR|SEAT|VTNR)"
    r"|DBUS_SESSION_BUS_ADDRESS|(WAYLAND_)?DISPLAY|XAUTHORITY|GPG_TTY"
    r"|TERM|TERMCAP|TERM_.*|COLORTERM|COLUMNS|LINES|TMUX|TMUX_PANE|STY|WINDOW|WINDOWID"
)


def afresh(environment: Mapping[str, str]) -> Environment:
    """The environment without what a job or a lease around this process has added."""
    environment = without_snapshot(environment)
    if GPU_COUNT not in environment and LEASE not in environment:
        return dict(environment)  # CUDA_VISIBLE_DEVICES is then the user's own choice
    if SLURM_JOB in environment:
        environment = _without_slurm(environment)
    return {k: v for k, v in environment.items() if not re.fullmatch(_OF_THE_ENCLOSING_JOB, k)}


def _without_slurm(environment: Mapping[str, str]) -> Environment:
    """The environment without an sbatch script's variables, or its ways to admit's `srun`."""
    folders = environment.get("PATH", os.defpath).split(":")
    return {
        name: value
        for name, value in environment.items()
        if not re.fullmatch(_OF_AN_ENCLOSING_SCRIPT, name)
        if not (name.startswith("BASH_FUNC_") and re.search(_SLURM_PROGRAMS, value))
    } | {"PATH": ":".join(folder for folder in folders if not re.search(_SLURM_PROGRAMS, folder))}


def travelling(environment: Mapping[str, str]) -> Environment:
    """The variables that go to another host: all but those that describe this one."""
    return {k: v for k, v in environment.items() if not re.fullmatch(_OF_THIS_HOST, k)}


def on_arrival(travelled: Mapping[str, str], this_hosts: Mapping[str, str]) -> Environment:
    """A job's environment on the host that it was sent to."""
    own = {k: v for k, v in afresh(this_hosts).items() if re.fullmatch(_OF_THIS_HOST, k)}
    return travelling(travelled) | own


def packed(environment: Mapping[str, str]) -> tuple[str, ...]:
    return tuple(portable(f"{name}={value}") for name, value in environment.items())


def unpacked(variables: Iterable[str]) -> Environment:
    return {name: value for name, _, value in (native(text).partition("=") for text in variables)}
