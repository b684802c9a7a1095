"""Making a job what its script's `#SBATCH` lines ask for, wherever no flag has said otherwise."""

import contextlib
import os
import re
import shutil
from collections.abc import Collection, Iterator
from dataclasses import replace
from datetime import datetime
from typing import NamedTuple

from admit.batch.records.log_names import as_pattern
from admit.batch.slurm import resources
from admit.batch.slurm.header import read_header, with_ids_on_one_line
from admit.batch.slurm.options import Options, restored, stored
from admit.batch.slurm.script import SLURM_ENDINGS, Script, read_script
from admit.batch.slurm.steps import check_steps
from admit.batch.slurm.times import parse_moment, parse_signal
from admit.errors import BadRequest
from admit.job.environment import Environment
from admit.job.escapes import check_command
from admit.model.job import JobRecord, Sbatch
from admit.settings import Settings
from admit.snapshot.invocation import Kind, interpreter_in, invocation_of
from admit.util.job_names import LONGEST
from admit.util.parsing import named
from admit.util.portable_text import native, portable
from admit.util.shell import usual_shell
from admit.util.text import quoted

_REFUSED = {
    "hold": "take it out, and give --begin or --after",
    "wait": "take it out, and give --follow",
    "test-only": "take it out",
    "wrap": "put its command in the script",
    "input": "redirect its command's input in the script",
    "container": "start the container in the script",
    "export-file": "export those variables before you submit",
    "uid": "submit it as that user",
}
_OBEYED = {
    *resources.GPU_OPTIONS,
    *("constraint", "time", "job-name", "account", "output", "error", "array", "dependency"),
    *("begin", "chdir", "nodes", "parsable", "quiet"),
}
"""Those that are never named as having no effect. `_unused` decides on several more."""
_MOST_IN_A_RANGE = 1000


class Directed(NamedTuple):
    job: JobRecord
    stdin: str | None
    directives: Options
    on: list[str]
    """The hosts that `--nodelist` and `--exclude` leave. Empty if those make no difference."""
    remark: str | None
    """The one line on what is not as it would be under Slurm."""


def directed(
    settings: Settings, job: JobRecord, script: Script, given: Collection[str], is_array: bool
) -> Directed | None:
    """None if it is no sbatch script after all. `given` names the options that flags have set."""
    with _said_of(script):
        directives, has_late_ones = read_header(text := os.fsdecode(script.text))
        words = _words_that_run(list(map(native, job.command)), script)
        is_shell = invocation_of(words, lambda _: script.text).kind is Kind.SHELL
        if has_late_ones and is_shell and not directives:
            fix = "move them to the top, where sbatch reads them, or write ##SBATCH"
            raise BadRequest("its #SBATCH lines come after a command", fix)
        if not (directives or is_array or (script.path or "").lower().endswith(SLURM_ENDINGS)):
            return None
        _check(directives, text if is_shell else "")
        if script.path:
            check_command([os.path.join(".", script.path)], needs_gpu=False)
        job = _with_its_files(job, words, script, directives)
        asked = resources.request_in(directives)
        if script.path:
            asked.setdefault("name", os.path.basename(script.path)[:LONGEST])
        job = resources.asking_for(job, {k: v for k, v in asked.items() if k not in given})
        if "begin" in directives and "begin" not in given:
            begin = named("--begin", lambda t: parse_moment(t, datetime.now()), directives["begin"])
            job = replace(job, begin_at=begin and begin.at, begin_delay=begin and begin.delay)
        on = [] if "on" in given else _hosts(settings, directives)
    remarks = []
    if unused := [*_unused(job, directives, text, on), *["late #SBATCH lines"] * has_late_ones]:
        remarks.append(f"no effect here: {', '.join(unused)}")
    if directives and "n" not in asked and "n" not in given:
        remarks.append("it asks for no GPU, and gets 1; -n 0 gives none")
    remark = f"{script.name}: {'; '.join(remarks)}" if remarks else None
    stdin = portable(with_ids_on_one_line(text)) if script.is_piped else None
    return Directed(job, stdin, directives, on, remark)


def as_now_written(job: JobRecord) -> JobRecord:
    """For a retry with new code: the job with any request that its script has since changed."""
    if not (job.sbatch and job.sbatch.script):
        return job
    path = native(job.sbatch.script)
    if (data := read_script(os.path.join(native(job.folder), path))) is None:
        return job
    with _said_of(Script(data, path)):
        directives = read_header(text := os.fsdecode(data)).directives
        kind = invocation_of(list(map(native, job.command)), lambda _: data).kind
        _check(directives, text if kind is Kind.SHELL else "")
        before = resources.request_in(restored(map(native, job.sbatch.directives)))
        now = resources.request_in(directives)
        changed = {key: now.get(key) for key in {*before, *now} if before.get(key) != now.get(key)}
        if "name" not in now:
            changed.pop("name", None)
        sbatch = replace(job.sbatch, directives=tuple(map(portable, stored(directives))))
        return replace(resources.asking_for(job, changed), sbatch=sbatch)


def with_exports(environment: Environment, options: Options) -> Environment:
    """The environment with what `--export` assigns. After `ALL`, a variable keeps its value."""
    items = options.get("export", "").split(",")
    assigned = {k: v for k, sign, v in (item.partition("=") for item in items) if k and sign}
    return assigned | environment if items[0].upper() == "ALL" else environment | assigned


@contextlib.contextmanager
def _said_of(script: Script) -> Iterator[None]:
    try:
        yield
    except BadRequest as error:
        if error.cause.startswith("the command "):  # it names the script already
            raise
        raise BadRequest(f"{script.name}: {error.cause}", error.fix) from None


def _check(directives: Options, shell_text: str) -> None:
    if name := next(filter(directives.__contains__, _REFUSED), None):
        raise BadRequest(f"admit has nothing like #SBATCH --{name}", _REFUSED[name])
    for name in ("output", "error", "chdir"):
        path = directives.get(name, "")
        if "$" in (path if name == "chdir" else os.path.dirname(path)):
            cause = f"--{name}: no variable is filled in on an #SBATCH line, as in {quoted(path)}"
            raise BadRequest(cause, "write the path out")
    if "signal" in directives:
        named("--signal", parse_signal, directives["signal"])
    resources.require_one_node(directives)
    check_steps(shell_text, resources.tasks_in(directives) or 1)


def _words_that_run(words: list[str], script: Script) -> list[str]:
    """The command, with the script's interpreter before it if the system could not start it."""
    if script.path is None or script.at is None or not script.is_the_program:
        return words
    if "/" in script.path and os.access(script.path, os.X_OK):
        with open(script.path, "rb") as file:
            if (line := file.readline(1024)).startswith(b"#!") and not line.endswith(b"\r\n"):
                return words
    shell = interpreter_in(script.text) if script.text.startswith(b"#!") else [usual_shell()]
    return [*words[: script.at], *shell, *words[script.at :]]


def _with_its_files(
    job: JobRecord, words: list[str], script: Script, directives: Options
) -> JobRecord:
    """The job with its folder, its script as that is found from there, and its logs."""
    here, path = native(job.folder), script.path
    folder = os.path.normpath(os.path.join(here, os.path.expanduser(directives.get("chdir", ""))))
    if path and folder != here:
        at = words.index(path, script.at or 0)
        words[at] = path = os.path.normpath(os.path.join(here, path))

    def pattern(name: str) -> str | None:
        typed = os.path.expanduser(directives.get(name, ""))
        return portable(os.path.join(as_pattern(folder), typed)) if typed else None

    log, error_log = job.log or pattern("output"), pattern("error")
    return replace(
        job,
        command=tuple(map(portable, words)),
        folder=portable(folder),
        log=log,
        error_log=None if error_log in (log, pattern("output")) else error_log,
        sbatch=Sbatch(
            job.folder, path and portable(path), tuple(map(portable, stored(directives)))
        ),
    )


def _hosts(settings: Settings, directives: Options) -> list[str]:
    """Only the user's own hosts count, since any other name is likely to be a cluster's."""
    own = list(dict.fromkeys((settings.host, *settings.hosts, *settings.on)))
    listed, excluded = (_among(own, directives.get(name, "")) for name in ("nodelist", "exclude"))
    words = {"any": settings.hosts, "here": (settings.host,)}
    usual = [host for name in settings.on or ["here"] for host in words.get(name.lower(), [name])]
    if not (left := [host for host in listed or usual if host not in excluded]):
        raise BadRequest("--exclude leaves it no host", "give --on")
    return left if listed or left != usual else []


def _among(addresses: list[str], host_list: str) -> list[str]:
    """Those that a list such as `node1,gpu[01-04,9]` names."""
    names = set()
    for stem, ranges, rest in re.findall(r"([^,[]+)(?:\[([^]]*)\]([^,]*))?", host_list.lower()):
        names.add(stem)
        for first, last in re.findall(r"([0-9]{1,9})(?:-([0-9]{1,9}))?", ranges):
            numbers = range(int(first), int(last or first) + 1)[:_MOST_IN_A_RANGE]
            names.update(f"{stem}{number:0{len(first)}}{rest}" for number in numbers)
    short = {name.partition(".")[0] for name in names}
    return [a for a in addresses if a.lower().rpartition("@")[2].partition(".")[0] in short]


def _unused(job: JobRecord, directives: Options, text: str, on: list[str]) -> Iterator[str]:
    """What the script asks for that makes no difference here, as it would be typed."""
    asked = resources.request_in(directives)
    has_effect = {
        "nodelist": on,
        "exclude": on,
        "nice": "priority" in asked,
        "exclusive": asked.get("n") == "all",
        "signal": job.request.time_limit,
        "open-mode": directives.get("open-mode") == "append",
        "export": directives.get("export", "").upper().split(",")[0] == "ALL",
        "ntasks": directives.get("ntasks") == "1",
        "ntasks-per-node": directives.get("ntasks-per-node") == "1",
    }
    for name in directives:
        if name not in _OBEYED and not has_effect.get(name):
            yield "--export's leaving variables out" if name == "export" else f"--{name}"
    yield from resources.gpus_in(directives).unused
    has_modules = shutil.which("module") or "MODULEPATH" in os.environ
    if re.search(r"(?m)^\s*(module|ml) ", text) and not has_modules:
        yield "`module`"
