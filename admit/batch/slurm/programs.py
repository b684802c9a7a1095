"""What answers to `srun`, `scontrol` and their like inside a job, in place of any real Slurm.

`install` makes a small script of each name, and each runs `main`.
"""

import errno
import os
import shlex
import shutil
import signal
import sys
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NoReturn

from admit.admission.environment import GPU_COUNT
from admit.batch.records.log_names import expanded, number_of
from admit.batch.slurm.hints import FOR_COMMANDS
from admit.batch.slurm.options import SRUN, Options
from admit.batch.slurm.resources import gpus_in
from admit.batch.slurm.steps import check_step
from admit.errors import AdmitError, BadRequest
from admit.job.command import Command, original_environment
from admit.job.environment import SLURM_JOB
from admit.model.job import JOB_VARIABLE
from admit.util import records
from admit.util.files import make_whole_folder
from admit.util.programs import ADMIT, SLURM_PROGRAMS, python_command
from admit.util.speech import say_now

NAMES = "srun", "sbatch", "salloc", "scancel", "scontrol", "squeue", "sacct", "sstat", "sinfo"
STEP = "ADMIT_JOB_STEP"
"""The pid of what `srun` has started, by which `--signal` tells that from its children."""
LAST = "last"
"""The folder for the end of PATH, with what a real program of the same name is to win over."""
_NO_MODULES = '#!/bin/sh\necho "admit: there are no modules here; skipping: ${0##*/} $*" >&2\n'


def install(parent: Path) -> Path:
    """The folder for the beginning of a job's PATH. It raises OSError if that can't be made."""
    own = shlex.join(python_command(SLURM_PROGRAMS, "-I"))  # a module may set PYTHONHOME
    texts = {name: f'#!/bin/sh\nexec {own} {name} "$@"\n' for name in NAMES}
    texts |= {f"{LAST}/{name}": _NO_MODULES for name in ("module", "ml")}
    folder = parent / f"slurm-{zlib.crc32(ascii(texts).encode()):08x}"
    make_whole_folder(folder, {n: os.fsencode(text) for n, text in texts.items()}, executable=True)
    return folder


def main() -> NoReturn:
    name, *arguments = sys.argv[1:]
    environment = original_environment()
    try:
        if SLURM_JOB not in environment:
            raise BadRequest(f"{name} has lost its job's variables", "leave ADMIT_* set")
        facts = records.loads(environment[SLURM_JOB])
        if name == "srun":
            _srun(arguments, environment, facts)
        if name in ("sbatch", "scancel"):
            command = "submit" if name == "sbatch" else "cancel"
            own = (
                {number_of(job_id := environment[JOB_VARIABLE]): job_id}
                if name == "scancel"
                else {}
            )
            words = (own.get(word, word) for word in arguments if word != "--parsable")
            _become([*python_command(ADMIT), command, *words], environment)
        if name == "scontrol" and (answer := _shown(arguments, facts)):
            print(answer)
            raise SystemExit
        raise BadRequest(f"there is no Slurm for `{shlex.join(sys.argv[1:3])}`", FOR_COMMANDS[name])
    except AdmitError as error:
        say_now(str(error))
        raise SystemExit(error.exit_status) from None
    except OSError as error:
        say_now(f"{name}: {error.strerror}: {error.filename}")
        raise SystemExit(AdmitError.exit_status) from None


def _srun(arguments: Sequence[str], environment: dict[str, str], facts: records.Record) -> NoReturn:
    options, words = SRUN.parse(arguments)
    if not words:
        raise BadRequest("srun has no command", "name one")
    check_step(options, facts["tasks"])
    if folder := options.get("chdir"):
        os.chdir(folder)
        environment["PWD"] = os.getcwd()
    _redirect(options, facts["symbols"])
    items = (item.partition("=") for item in options.get("export", "").split(","))
    environment |= {name: value for name, sign, value in items if name and sign}
    if not shutil.which(words[0]) and os.path.isfile(words[0]):  # srun looks in the folder too
        words[0] = os.path.join(".", words[0])
    if 0 < (gpus := gpus_in(options).number or 0) < int(environment.get(GPU_COUNT, 0)):
        words = [*python_command(ADMIT), "run", "-q", "-n", str(gpus), "--", *words]
    _become(words, environment | {STEP: str(os.getpid())})


def _redirect(options: Options, symbols: dict[str, str]) -> None:
    for name, descriptors in (("output", [1] if "error" in options else [1, 2]), ("error", [2])):
        if (pattern := options.get(name, "all")) != "all":
            path = os.devnull if pattern == "none" else expanded(pattern, symbols | {"s": "0"})
            os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
            with open(path, "ab") as file:
                for descriptor in descriptors:
                    os.dup2(file.fileno(), descriptor)


def _shown(arguments: Sequence[str], facts: records.Record) -> str | None:
    """The answer to `scontrol show hostnames`, or to `scontrol show job` of this job."""
    verb, what, *_ = *(word.lower() for word in arguments if not word.startswith("-")), "", ""
    if verb != "show" or not what.startswith(("host", "job")):
        return None
    return os.uname().nodename if what.startswith("host") else str(facts["description"])


def _become(words: Sequence[str], environment: Mapping[str, str]) -> NoReturn:
    path = Command(words, environment).path
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execve(path, list(words), environment)
    except OSError as error:
        if error.errno != errno.ENOEXEC:
            raise
    os.execve("/bin/sh", ["/bin/sh", path, *words[1:]], environment)
