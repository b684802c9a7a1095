"""The lines of a script that start work through `srun` or `mpirun`. Only one task can be started.

`check_steps` refuses at submission what it can see, and `programs.py` the rest as it comes.
"""

import os
import re
from collections.abc import Iterator, Sequence

from admit.batch.slurm.options import SRUN, Options
from admit.batch.slurm.resources import require_one_node, tasks_in
from admit.errors import BadRequest
from admit.util.shell import from_the_program, simple_commands, unquoted
from admit.util.text import quoted

_LAUNCHERS = "srun", "mpirun", "mpiexec"
_WRAPPERS = "exec", "time", "env", "nohup", "nice", "timeout", "stdbuf", "eval"
_RANKS = r"(?:-c|--?np?)(?:=(.*))?"
_NOT_DONE = "container", "multi-prog", "input", "prolog", "epilog", "task-prolog", "task-epilog"
_INSTEAD = "start one, with torchrun or the like for its ranks, or make it an array"


def check_steps(text: str, tasks: int) -> None:
    """Raise if a shell script would start several tasks. `tasks` is how many its job has."""
    for program, *arguments in _launches(text):
        if os.path.basename(program) != "srun":
            _check_mpirun(os.path.basename(program), arguments, tasks)
        elif "/" in program:
            raise BadRequest(f"it runs Slurm's own {quoted(program)}", "write plain srun")
        else:
            options, command = SRUN.parse(arguments)
            known = {name: value for name, value in options.items() if not re.search("[$`]", value)}
            count = options.get("ntasks", options.get("ntasks-per-node", ""))
            is_worked_out = re.search("[$`]", count) and not re.search(
                "SLURM_N(TASKS|PROCS)", count
            )
            if command:
                check_step(known, 1 if is_worked_out else tasks)


def check_step(options: Options, tasks: int) -> None:
    """Raise unless an `srun` with these options, in a job of so many tasks, starts just one."""
    require_one_node(options)
    says_how_many = any(name.startswith("ntasks") for name in options)
    if (count := (says_how_many and tasks_in(options)) or tasks) > 1:
        raise BadRequest(f"srun would start {count} tasks, and admit starts one", _INSTEAD)
    if name := next(filter(options.__contains__, _NOT_DONE), None):
        raise BadRequest(f"srun --{name} can't be done here", "do that in the script itself")


def _check_mpirun(program: str, arguments: Sequence[str], tasks: int) -> None:
    if not arguments or arguments[0] in ("--version", "-V", "--help"):
        return
    for word, following in zip(arguments, [*arguments[1:], ""], strict=True):
        if match := re.fullmatch(_RANKS, word):
            count = match[1] or following
            if (ranks := int(count) if count.isdecimal() else tasks) > 1:
                cause = f"{program} would start {ranks} tasks, and admit starts one"
                raise BadRequest(cause, _INSTEAD)
            return
    fix = "give it -np 1" if tasks == 1 else _INSTEAD
    raise BadRequest(f"{program} has no -np, so would start a task on every core", fix)


def _launches(text: str) -> Iterator[list[str]]:
    for command in simple_commands(text):
        words = [unquoted(word) for word in from_the_program(command.words)]
        reach = words if words and os.path.basename(words[0]) in _WRAPPERS else words[:1]
        for at, word in enumerate(reach):
            if os.path.basename(word) in _LAUNCHERS and "=" not in word:
                yield words[at:]
                break
