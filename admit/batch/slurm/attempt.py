"""In a supervisor: what one attempt at an sbatch script has beyond any other job's."""

import contextlib
import os
import re
import shlex
import shutil
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from admit.batch.records.log_names import number_of, symbols_of
from admit.batch.slurm import programs
from admit.batch.slurm.options import restored
from admit.batch.slurm.resources import tasks_in
from admit.batch.slurm.script import read_script
from admit.batch.slurm.times import EarlySignal, parse_signal
from admit.batch.slurm.variables import names_in, slurm_variables
from admit.gpu.visible import VISIBLE
from admit.job.environment import SLURM_JOB, Environment
from admit.model.job import JobRecord
from admit.snapshot.invocation import Kind, invocation_of
from admit.snapshot.version import Version
from admit.util import records
from admit.util.shell import BYTE_ORDER_MARK, as_saved_on_unix
from admit.util.threads import start_thread

_SCRATCH = "SLURM_TMPDIR"
"""Some sites set this, and a script that names it would otherwise write to `/`."""
_LOOK_SECONDS = 1.0


class SbatchAttempt:
    """Make it in the job's folder. `version` is the job's snapshot, if it has one."""

    def __init__(self, job: JobRecord, stdin: str | None, version: Version | None) -> None:
        assert job.sbatch
        self._job, self._script = job, job.sbatch.script
        self._directives = restored(job.sbatch.directives)
        self._scratch: str | None = None
        if not self._script:
            self._text = stdin or ""
        elif version and version.name_of(self._script) in version.files:
            self._text = version.source(version.name_of(self._script))
        else:
            self._text = os.fsdecode(read_script(self._script) or b"")
        self._named = names_in(self._text) | names_in(" ".join(job.command))

    def with_variables(self, environment: Environment, starts: int) -> Environment:
        """Any of Slurm's that it has inherited are another job's, unless the script names them."""
        unnamed = {name for name in environment if name.startswith("SLURM")} - self._named
        own = slurm_variables(self._job, self._named, environment, starts)
        if re.search(r"\b(singularity|apptainer)\b", self._text):  # --cleanenv would show all cards
            own |= {f"{p}ENV_{VISIBLE}": environment[VISIBLE] for p in ("SINGULARITY", "APPTAINER")}
        return {k: v for k, v in environment.items() if k not in unnamed} | own

    def with_programs(self, environment: Environment, parent: Path, host: str) -> Environment:
        """The environment that leads to `programs.py`. Call `clean_up` afterwards."""
        folder, tasks = programs.install(parent), tasks_in(self._directives) or 1
        facts = {"tasks": tasks, "symbols": symbols_of(self._job, host)}
        own = {
            "PATH": f"{folder}:{environment.get('PATH', os.defpath)}:{folder / programs.LAST}",
            SLURM_JOB: records.dumps(facts | {"description": self._description(host)}),
        }
        # A function outlasts `bash -l` and any other new PATH. But `$!` is then a subshell's pid.
        signals_a_step = "$!" in self._text and re.search(r"\bkill\b", self._text)
        for name in programs.NAMES:
            if name != "srun" or not signals_a_step:
                own[f"BASH_FUNC_{name}%%"] = f'() {{ {shlex.quote(str(folder / name))} "$@"; }}'
        if _SCRATCH in self._named and _SCRATCH not in environment:
            own[_SCRATCH] = self._scratch = tempfile.mkdtemp(dir=environment.get("TMPDIR") or None)
        return environment | own

    def words_for(self, words: Sequence[str]) -> Sequence[str]:
        """The command, changed if it gives a shell a script that was saved on Windows."""
        found = invocation_of(words, lambda _: b"")
        at = found.script
        if found.kind is not Kind.SHELL or at in (None, found.program) or words[at] != self._script:
            return words
        with contextlib.suppress(OSError), open(words[at], "rb") as file:
            if (data := file.read()) != as_saved_on_unix(data):
                start = 1 + len(BYTE_ORDER_MARK) * data.startswith(BYTE_ORDER_MARK)
                mended = f'eval "$(tail -c +{start} -- "$0" | tr -d \'\\r\')"'
                return [*words[:at], "-c", mended, *words[at:]]
        return words

    def signal_in_time(self, time_limit: Callable[[], float | None]) -> None:
        """Obey `--signal`. Call this as the job starts, with a way to its limit as that then is."""
        if "signal" in self._directives and time_limit():
            early, began = parse_signal(self._directives["signal"]), time.monotonic()
            start_thread("signal", lambda: _signal_in_time(early, began, time_limit))

    def clean_up(self) -> None:
        if self._scratch:
            shutil.rmtree(self._scratch, ignore_errors=True)

    def _description(self, host: str) -> str:
        """As `scontrol show job` has it, from where scripts take their own path and their log's."""
        job, (log, error_log) = self._job, self._job.logs_on(host)
        lines = [f"JobId={number_of(job.id)} JobName={job.name}", "JobState=RUNNING NumNodes=1"]
        paths = {
            "Command": self._script and os.path.normpath(os.path.join(job.folder, self._script)),
            "WorkDir": job.folder,
            "StdErr": error_log or log,
            "StdOut": log,
        }
        return "\n   ".join([*lines, *(f"{key}={path}" for key, path in paths.items() if path)])


def read_to_its_end(words: Sequence[str], piped: str) -> str:
    """A piped script that a shell reads whole before it begins, so that no command can eat it."""
    is_shell = invocation_of(words, lambda _: b"").kind is Kind.SHELL
    return f"eval {shlex.quote(piped)}\n" if is_shell else piped


def _signal_in_time(early: EarlySignal, began: float, limit: Callable[[], float | None]) -> None:
    import psutil

    from admit.job import tree

    def is_meant(process: psutil.Process) -> bool:
        with contextlib.suppress(psutil.Error):
            if early.is_for_the_shell:
                return process.ppid() == os.getpid() and not tree.is_admits_own(process)
            return process.environ().get(programs.STEP) == str(process.pid)
        return False

    time.sleep(_LOOK_SECONDS)
    while time.monotonic() < began + (limit() or float("inf")) - early.seconds_before:
        time.sleep(_LOOK_SECONDS)
    meant = sorted(filter(is_meant, tree.descendants(os.getpid())), key=psutil.Process.create_time)
    tree.send(meant[:1] if early.is_for_the_shell else meant, early.number)
