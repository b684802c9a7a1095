"""Telling from one command's words which program it really runs, and which script."""

import contextlib
import enum
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

from admit.snapshot.hook import programs
from admit.snapshot.kinds import OTHER_SCRIPTS, SHELL_SCRIPTS
from admit.util.data import Frozen
from admit.util.shell import simple_commands, unquoted

_SHELLS = {"sh", "ash", "bash", "dash", "ksh", "mksh", "zsh"}
_INTERPRETERS = {"Rscript", "julia", "perl", "ruby", "node", "lua", "octave", "csh", "tcsh", "fish"}
_LAUNCHERS = {"torchrun", "accelerate", "deepspeed", "ipython", "pytest", "horovodrun", "wandb"}
_CONTAINERS = {"docker", "podman", "nerdctl", "apptainer", "singularity", "enroot"}
_WRAPPERS = {
    *("env", "nice", "ionice", "nohup", "setsid", "stdbuf", "taskset", "numactl", "time"),
    *("timeout", "xvfb-run", "exec", "command", "srun", "mpirun", "mpiexec"),
}
PROJECT_TOOLS = {"uv", "pixi", "poetry", "pdm", "pipenv"}
_WRAPPERS_WITH_RUN = {*PROJECT_TOOLS, "conda", "mamba", "micromamba", "admit"}
_TAKES_A_VALUE = (  # compiled when it is used, since few commands have a wrapper
    r"-[npusxeCH]|-np|--(name|prefix|with|project|python|extra|group|package|env-file|directory"
    r"|cwd|chdir|unset|environment|host|hostfile|model|devices|min-mem|share|time-limit)"
)
_NO_PROGRAM = re.compile(
    r"-.*|[0-9][\w.,:-]*|\w+\+?=.*|if|then|else|elif|do|while|until|[!{}]", re.S
)
_READ_STDIN = "-", "/dev/stdin"


class Kind(enum.Enum):
    PYTHON = enum.auto()
    SHELL = enum.auto()
    INTERPRETER = enum.auto()
    """Of any other language."""
    CONTAINER = enum.auto()
    OTHER = enum.auto()


class Invocation(Frozen):
    """Each number is a place among the words."""

    kind: Kind
    program: int
    """After any assignments and wrappers. It is past the end if there is nothing else."""
    script: int | None = None
    """The same as `program` for a script that is run by its `#!`."""
    text: int | None = None
    """What a shell or a Python is given with `-c`."""
    reads_stdin: bool = False
    """Whether it would take its script from its input."""
    changes_folder: bool = False


def invocation_of(words: Sequence[str], beginning_of: Callable[[str], bytes]) -> Invocation:
    """`beginning_of` gives the first bytes of the file that a program's name means."""
    at, changes_folder = 0, False
    while at < len(words):
        name = os.path.basename(words[at])
        if name in _WRAPPERS_WITH_RUN and words[at + 1 : at + 2] in (["run"], ("run",)):
            at += 2
        elif name in _WRAPPERS or _NO_PROGRAM.fullmatch(words[at]):
            changes_folder |= words[at].partition("=")[0] in (
                "-C",
                "--directory",
                "--cwd",
                "--chdir",
            )
            is_a_switch = words[at] in ("-u", "-s") and "srun" in words[:at]
            at += 1 + bool(re.fullmatch(_TAKES_A_VALUE, words[at]) and not is_a_switch)
        else:
            found = _of_program(words, at, beginning_of)
            return replace(found, changes_folder=True) if changes_folder else found
    return Invocation(Kind.OTHER, len(words))


def _of_program(words: Sequence[str], at: int, beginning_of: Callable[[str], bytes]) -> Invocation:
    name = os.path.basename(words[at])
    if programs.is_python(name):
        return _with_script(Kind.PYTHON, words, at, gives_text="c", takes_value="WX")
    if name in _SHELLS:
        return _with_script(Kind.SHELL, words, at, gives_text="c", takes_value="oO")
    if name in _INTERPRETERS:
        found = _with_script(Kind.INTERPRETER, words, at, gives_text="eE", takes_value="")
        # Their options are too many to know, so only a named script or none at all is sure.
        is_script = found.script and words[found.script].lower().endswith(OTHER_SCRIPTS)
        is_sure = is_script or found.script == at + 1
        is_bare = list(words[at + 1 : at + 2]) in ([], ["-"])
        return found if is_sure or is_bare else Invocation(Kind.INTERPRETER, at)
    if name in _CONTAINERS:
        return Invocation(Kind.CONTAINER, at)
    beginning = b"" if name in _LAUNCHERS else beginning_of(words[at])
    is_a_path = "/" in words[at]
    if name.endswith(".py") or (is_a_path and programs.is_python_script(beginning)):
        return Invocation(Kind.PYTHON, at, at)
    if name in _LAUNCHERS or programs.is_python_script(beginning):
        scripts = (place for place in range(at + 1, len(words)) if words[place].endswith(".py"))
        return Invocation(Kind.PYTHON, at, next(scripts, None))
    if is_a_path and b"\0" not in beginning and (beginning or name.endswith(SHELL_SCRIPTS)):
        runs = (os.path.basename(word) for word in interpreter_in(beginning))
        is_shell = next((program for program in runs if program != "env"), "") in _SHELLS
        return Invocation(Kind.SHELL if is_shell else Kind.INTERPRETER, at, at)
    return Invocation(Kind.OTHER, at)


def _with_script(
    kind: Kind, words: Sequence[str], at: int, gives_text: str, takes_value: str
) -> Invocation:
    place, is_text = at + 1, False
    while place < len(words) and re.fullmatch(r"[-+].+", words[place]):
        word, place = words[place], place + 1
        letters = "" if word.startswith("--") else word[1:]
        if word in ("--version", "--help", "-V"):
            return Invocation(kind, at)
        if kind is Kind.SHELL and "s" in letters:
            return Invocation(kind, at, reads_stdin=True)
        if kind is Kind.PYTHON and (joined := re.fullmatch("[^WXcm]*(m|c.).*", letters, re.S)):
            return Invocation(kind, at, text=place - 1 if joined[1] != "m" else None)
        is_text |= not {*gives_text}.isdisjoint(letters) and letters[0] not in takes_value
        place += bool(letters) and letters[-1] in takes_value and not is_text
    if is_text:
        return Invocation(kind, at, text=place if place < len(words) else None)
    if place >= len(words) or words[place] in _READ_STDIN:
        return Invocation(kind, at, reads_stdin=True)
    return Invocation(kind, at, script=place)


def is_run_by_uv(words: Sequence[str], found: Invocation) -> bool:
    """Whether it is `uv run SCRIPT`, where uv reads the script before Python does."""
    return found.script == found.program and "uv" in map(os.path.basename, words[: found.program])


def interpreter_in(text: bytes) -> list[str]:
    """The words that the kernel puts before a script's path. With no `#!`, a shell runs it."""
    line = text.partition(b"\n")[0]
    words = os.fsdecode(line[2:]).strip().split(None, 1) if line.startswith(b"#!") else []
    if words[1:] and words[1].startswith("-S"):
        return [words[0], *words[1][2:].split()]
    return words or ["/bin/sh"]


def beginning_on_disk(program: str, folder: str, environment: Mapping[str, str]) -> bytes:
    for place in [""] if "/" in program else os.get_exec_path(environment):
        with contextlib.suppress(OSError, ValueError):
            if os.path.isfile(path := os.path.join(folder, place, program)):
                with open(path, "rb") as file:
                    return file.read(1024)
    return b""


def scripts_named_by(
    words: Sequence[str], folder: str, environment: Mapping[str, str]
) -> Iterator[str]:
    """The scripts that a command runs by name, also in any text that it gives to a shell."""
    found = invocation_of(words, lambda program: beginning_on_disk(program, folder, environment))
    if found.script is not None:
        yield words[found.script]
    elif found.kind is Kind.SHELL and found.text is not None:
        for command in simple_commands(words[found.text]):
            yield from scripts_named_by([*map(unquoted, command.words)], folder, environment)
    elif found.kind is Kind.PYTHON and "-m" in words[:-1]:
        module = words[words.index("-m") + 1].partition(".")[0]
        yield from (f"{module}.py", f"{module}/__init__.py")
        yield from (word for word in words if word.endswith(".py"))
