"""The name of a job that was given none: its script's, its module's, or else its program's.

Other users see it, and arguments may be secret. So a word is used only where the command's form
shows that it is the thing being run, and in doubt the name is the program's.
"""

import os
import re
import sys
from collections.abc import Sequence

LONGEST = 100
_PYTHON = r"(i?python|pypy)[0-9.]*t?"
# These run a Python script or, after -m, a module.
_LAUNCHERS = {
    *("torchrun", "accelerate", "deepspeed", "torch.distributed.run", "torch.distributed.launch"),
    *("accelerate.commands.launch", "deepspeed.launcher.runner", "pdb", "cProfile", "debugpy"),
}
# These run another command.
_WRAPPERS = {
    *("sh", "bash", "dash", "ksh", "zsh", "env", "nice", "ionice", "nohup", "setsid", "stdbuf"),
    *("taskset", "numactl", "time", "timeout", "xvfb-run", "uv", "pixi", "poetry", "pdm", "pipenv"),
    *("conda", "mamba", "micromamba", "mpirun", "mpiexec", "srun", "horovodrun", "streamlit"),
}
_FLAG = (
    r"--(standalone|use.env|no.python|run.path|multi.gpu|use.deepspeed|use.fsdp|no.local.rank"
    r"|no.sync|frozen|locked|no.capture.output)|-[eux]+"
)
_TAKES_A_VALUE = (
    r"--(nnodes|nproc.*|rdzv.*|max.restarts|monitor.interval|start.method|role|log.dir|logs.specs"
    r"|redirects|tee|local.(addr|ranks.filter)|(node|machine).rank|master.*|main.process.*|num.*"
    r"|config.file|mixed.precision|gpu.ids|include|exclude|hostfile|with|project|extra|group|name)"
    r"|-[not]"
)
# A number, an assignment, or an option with its value.
_NO_COMMAND = r"[0-9][\w.,:-]*|\w+=.*|--.*=.*|--"


def default_name(words: Sequence[str]) -> str:
    return (_name_in(list(words)) or os.path.basename(words[0]))[:LONGEST]


def name_of_this_program() -> str:
    """The name that `default_name` gives this process or, in a spawned worker, its parent."""
    main = sys.modules.get("__main__")
    module = getattr(getattr(main, "__spec__", None), "name", "").removesuffix("__main__")
    script = os.path.basename(str(getattr(main, "__file__", ""))).removesuffix("<stdin>")
    return (_run_by_python(sys.orig_argv[1:]) or module.rstrip(".") or script or "python")[:LONGEST]


def _name_in(words: list[str]) -> str | None:
    """The script or module that a command runs, where that can be told."""
    program, arguments = os.path.basename(words[0]), words[1:]
    if _is_script(words[0]):
        return program
    if re.fullmatch(_PYTHON, program):
        return _run_by_python(arguments)
    if program in _LAUNCHERS:
        return _run_by_launcher(arguments)
    if program in _WRAPPERS and (command := _after_options(arguments)):
        return _name_in(command)
    # Any other program may run Python too, as `docker run IMAGE python train.py` does.
    known = (i for i, word in enumerate(words) if i and _runs_python(word))
    return _name_in(words[start:]) if (start := next(known, 0)) else None


def _run_by_python(arguments: list[str]) -> str | None:
    words = iter(arguments)
    for word in words:
        if option := re.fullmatch(r"-[a-zA-Z]*?([cmWX])(.*)", word, re.DOTALL):
            letter, value = option[1], option[2] or next(words, "")
            if letter == "m" and value in _LAUNCHERS:
                return _run_by_launcher(list(words)) or value
            if letter in "cm":
                return value if letter == "m" and _is_module(value) else None
        elif word == "-" or not word.startswith("-"):
            return os.path.basename(word) if _is_script(word) else None
    return None


def _run_by_launcher(arguments: list[str]) -> str | None:
    command = _after_options(arguments, flags=f"{_FLAG}|-m|--module")
    options = arguments[: len(arguments) - len(command)]
    if not {"-m", "--module"}.isdisjoint(options):
        return command[0] if command and _is_module(command[0]) else None
    if command or not {"--no-python", "--no_python"}.isdisjoint(options):
        return _name_in(command) if command else None
    # One of its options is not known here. Even so, the first script is the one that it runs.
    return next((os.path.basename(word) for word in arguments if _is_script(word)), None)


def _after_options(arguments: list[str], flags: str = _FLAG) -> list[str]:
    """The words after the options. Empty if an unknown option leaves it open where they end."""
    may_be_a_value = is_a_value = False
    for place, word in enumerate(arguments):
        if _is_script(word) and not is_a_value:
            return arguments[place:]
        is_subcommand = place == 0 and word in ("run", "launch")
        if is_a_value or is_subcommand or re.fullmatch(f"{flags}|{_NO_COMMAND}", word):
            may_be_a_value = is_a_value = False
        elif word.startswith("-"):
            may_be_a_value, is_a_value = True, bool(re.fullmatch(_TAKES_A_VALUE, word))
        else:
            return [] if may_be_a_value else arguments[place:]
    return []


def _runs_python(word: str) -> bool:
    program = os.path.basename(word)
    return program in _LAUNCHERS or bool(re.fullmatch(_PYTHON, program))


def _is_script(word: str) -> bool:
    return word.endswith((".py", ".sh")) and "=" not in word and " " not in word


def _is_module(word: str) -> bool:
    return all(part.isidentifier() for part in word.split("."))
