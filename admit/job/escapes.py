"""Refusing a command whose work would not be under its lease.

Such a command chooses its own card, or leaves its work to a daemon. This reads the command, any
text that it gives to a shell or to Python, and the scripts that it runs by name. A choice that is
made deeper, or is worked out at run time, is left to `admit.admission.strays`.
"""

import contextlib
import functools
import os
import re
import stat
from collections.abc import Iterator, Sequence

from admit.errors import BadRequest
from admit.gpu.visible import VISIBLE
from admit.util.job_names import default_name
from admit.util.shell import from_the_program, script_given, simple_commands, unquoted
from admit.util.text import quoted

_LARGEST_SCRIPT = 1 << 20
_DEEPEST_SCRIPT = 3
_DOCKERS = {"docker", "podman", "nerdctl"}
_CONTAINERS = {*_DOCKERS, "apptainer", "singularity"}
_TAKE_ASSIGNMENTS = {
    *_CONTAINERS,
    *("env", "export", "declare", "typeset", "readonly", "local", "time", "sudo", "make"),
    *("srun", "mpirun", "mpiexec"),
}
# Those that few commands need are compiled when they are used.
_ASSIGNMENT = rf"(?s)(?:--\w+=(?:ALL,)?|[A-Z]+ENV_)?{VISIBLE}=(.*)"
_NO_CARD = r"(?i)\s*(-1|none|NoDevFiles)?\s*"
_LEASE = rf"\$\{{?(?:{VISIBLE}|ADMIT_GPU_UUIDS)\b"
_ONLY_IF_UNSET = rf"""-[zv] +"?\$?\{{?{VISIBLE}"""
_ASKS_ADMIT = re.compile(r"\badmit(?: +(?:run|submit|sweep|reserve)\b|\.acquire)|launcher=admit")
_DOCKER_SWITCHES = r"-[it]+|--(rm|init|privileged|interactive|tty|read-only|build)|.*=.*"


def check_command(
    words: Sequence[str], folder: str = ".", subject: str = "the command", needs_gpu: bool = True
) -> None:
    """Raise BadRequest if the command, run in this folder, would escape its lease."""
    for cause, fix in _escapes(words, folder, " ".join(words), 0):
        if needs_gpu or VISIBLE in cause:
            raise BadRequest(f"{subject} {cause}", fix)


def _escapes(
    words: Sequence[str], folder: str | None, context: str, depth: int
) -> Iterator[tuple[str, str]]:
    """The cause and the fix of each escape of one command.

    `context` is all the text around the command. `folder` is None once that text has changed it.
    """
    if _ASKS_ADMIT.search(" ".join(word for word in words if " " not in word)):
        return  # the variable limits that request, which checks its own command
    if choice := _choice_of_card(words, context):
        yield _chooses(choice)
    if _leaves_work_to_a_daemon(program := from_the_program(words)):
        yield (
            f"hands its work to {os.path.basename(program[0])}'s daemon, which has no lease",
            "keep it in the foreground, or hold a card with `admit reserve`",
        )
    if not program or depth > _DEEPEST_SCRIPT:
        return
    if (text := script_given(words)) is not None:
        yield from _escapes_in_shell(text, folder, context, depth)
    elif "-c" in words[:-1] and any("python" in word for word in words[: words.index("-c")]):
        yield from map(_chooses, _choices_in_python(words[words.index("-c") + 1]))
    elif folder and _CONTAINERS.isdisjoint(words) and (name := _script_run_by(program)):
        reads_the_lease = bool(re.search(_LEASE, context))
        with contextlib.suppress(OSError):
            status = os.stat(path := os.path.abspath(os.path.join(folder, name)))
            if stat.S_ISREG(status.st_mode) and status.st_size <= _LARGEST_SCRIPT:
                terms = status.st_mtime_ns, folder, reads_the_lease, depth
                for cause, fix in _choices_in_script(path, *terms):
                    yield f"runs {name}, which {cause}", fix


@functools.lru_cache(maxsize=256)  # each line of a sweep may run the same script
def _choices_in_script(
    path: str, modified_at: int, folder: str, is_given_the_lease: bool, depth: int
) -> list[tuple[str, str]]:
    """Only its choices of card, since a script may well start a container beside its work."""
    with open(path, encoding="utf-8-sig", errors="replace") as file:
        if "\0" in (text := file.read(1024)):
            return []
        text += file.read()
    if path.endswith(".py") or "python" in text.partition("\n")[0]:
        return list(map(_chooses, _choices_in_python(text)))
    context = f"{text}\n${VISIBLE}" if is_given_the_lease else text
    return [one for one in _escapes_in_shell(text, folder, context, depth + 1) if VISIBLE in one[0]]


def _escapes_in_shell(
    text: str, folder: str | None, context: str, depth: int
) -> Iterator[tuple[str, str]]:
    for command in simple_commands(text):
        words = [
            unquoted(word) if re.search(r"""['"\\]""", word) else word for word in command.words
        ]
        if from_the_program(words)[:1] in (["cd"], ["pushd"]):
            folder = None
        yield from _escapes(words, folder, context, depth)


def _chooses(choice: str) -> tuple[str, str]:
    return (
        f"changes {VISIBLE} by {quoted(choice)}, and would land on a card that it does not hold",
        "remove that, since admit sets the variable; --devices chooses cards",
    )


def _choice_of_card(words: Sequence[str], context: str) -> str | None:
    """The words by which a command sets the variable other than from its lease, or unsets it."""
    if not any(VISIBLE in word or word == "-i" for word in words):
        return None
    program = list(from_the_program(words))
    if program[:1] in ([], ["export"], ["unset"]) and _ASKS_ADMIT.search(context):
        return None
    unset, takes_assignments = None, False
    for place, word in enumerate(words):
        is_prefix, before = place < len(words) - len(program), words[place - 1] if place else ""
        if (is_prefix or takes_assignments) and (match := re.fullmatch(_ASSIGNMENT, word)):
            if not _is_harmless(match[1], context):
                return word
            unset = None
        elif word == VISIBLE and (program[0] == "unset" or (takes_assignments and before == "-u")):
            unset = f"{before} {word}"
        elif word == "-i" and os.path.basename(before) == "env":
            unset = "env -i"
        takes_assignments |= os.path.basename(word) in _TAKE_ASSIGNMENTS
    return unset


def _is_harmless(value: str, context: str) -> bool:
    """Whether a value names no card, comes from the lease, or is a default that a lease beats."""
    if re.fullmatch(_NO_CARD, value) or re.search(_ONLY_IF_UNSET, context):
        return True
    if any(entry.isdigit() for entry in re.sub(r"\$[{(].*[})]", "$", value).split(",")):
        return False
    reads_the_lease = re.search(_LEASE, re.sub(r"(?m)\becho [^|;\n]*(?=;|$)", "", context))
    return bool(re.search(r"[$`]", value) and reads_the_lease)


def _choices_in_python(code: str) -> Iterator[str]:
    """The statements that set the variable to a fixed card whenever the code is run as a script."""
    if VISIBLE not in code or _ASKS_ADMIT.search(code):
        return
    import ast

    try:
        statements = ast.parse(code).body
    except (SyntaxError, ValueError, RecursionError):
        return
    for statement in statements:
        if isinstance(statement, ast.If) and "__main__" in ast.unparse(statement.test):
            statements += statement.body
        elif isinstance(statement, ast.Assign) and isinstance(statement.value, ast.Constant):
            sets_it = ast.unparse(statement.targets[0]).endswith(f"environ['{VISIBLE}']")
            if sets_it and not re.fullmatch(_NO_CARD, str(statement.value.value)):
                yield ast.unparse(statement)


def _leaves_work_to_a_daemon(words: Sequence[str]) -> bool:
    program = os.path.basename(words[0]) if words else ""
    if program == "tmux":
        return len(words) == 1 or any(word.startswith(("new", "send", "split")) for word in words)
    is_a_value = False
    for word in words[1:] if program in _DOCKERS else ():
        if re.fullmatch(r"--detach|-[it]*d[it]*", word):
            return True
        is_subcommand = word in ("container", "compose", "run", "exec", "up")
        if not (word.startswith("-") or is_a_value or is_subcommand):
            break  # the image, after which the words are the container's own
        is_a_value = word.startswith("-") and not re.fullmatch(_DOCKER_SWITCHES, word)
    return False


def _script_run_by(words: Sequence[str]) -> str | None:
    name = default_name(words)
    named = (word for word in words if os.path.basename(word) == name)
    return next((word for word in named if "/" in word or word.endswith((".py", ".sh"))), None)
