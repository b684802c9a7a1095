"""The `{names}` in a command, and the three that admit fills in itself."""

import re
from collections.abc import Mapping

from admit.admission.environment import GPU_COUNT
from admit.gpu.visible import VISIBLE
from admit.job import port

TRIAL, GPU, PORT = BUILT_IN = "trial", "gpu", "port"
NAME = r"[A-Za-z_][A-Za-z0-9_]*(?:[.-][A-Za-z0-9_]+)*"
ONE_GPU: Mapping[str, str] = {GPU_COUNT: "1"}
"""Stands in for a lease's variables, to show a command that has no lease."""
ANY_LEASE: Mapping[str, str] = {**ONE_GPU, VISIBLE: f"${VISIBLE}"}
"""Stands in for them to check a command, in which `{gpu}` then shows as coming from the lease."""

_PLACEHOLDER = re.compile(
    rf"\{{(?P<kept>\{{{NAME}\??\}})\}}|(?<!\$)\{{(?P<name>{NAME})(?P<optional>\?)?\}}"
)
_TRIAL_IN_A_LINE = re.compile(r"(?<!\$)\{trial\}")
_IN_A_LINE = re.compile(r"\{(?P<kept>\{(?:gpu|port)\})\}|(?<!\$)\{(?P<name>gpu|port)\}")
_SETS_VISIBLE = re.compile(rf"""{VISIBLE}=["']?$""")


def placeholders(word: str, optional: bool | None = None) -> list[str]:
    """The names in a word. Given `optional`, only those written as `{name?}`, or the others."""
    found = (match for match in _PLACEHOLDER.finditer(word) if match["name"])
    return [match["name"] for match in found if optional in (None, bool(match["optional"]))]


def is_dropped(word: str, values: Mapping[str, str]) -> bool:
    """Whether the word has a `{name?}` whose value is empty."""
    return "?}" in word and "" in map(values.get, placeholders(word, optional=True))


def substitute(word: str, values: Mapping[str, str], variables: Mapping[str, str] = ONE_GPU) -> str:
    """Fill in `{name}`, and turn `{{name}}` into `{name}`. A value is never read again.

    Unless they are among the values, `{gpu}` and `{port}` come from the trial's `variables`.
    """

    def fill(match: re.Match[str]) -> str:
        name = match["name"]
        return values[name] if name in values else _from_variables(match, variables)

    return _PLACEHOLDER.sub(fill, word)


def fill_line(line: str, trial: int, variables: Mapping[str, str]) -> str:
    """Fill in the built-in names in a line of shell, whose other braces are the shell's."""
    return with_lease(with_trial(line, trial), variables)


def with_trial(line: str, trial: int) -> str:
    return _TRIAL_IN_A_LINE.sub(str(trial), line)


def with_lease(line: str, variables: Mapping[str, str]) -> str:
    return _IN_A_LINE.sub(lambda match: _from_variables(match, variables), line)


def _from_variables(match: re.Match[str], variables: Mapping[str, str]) -> str:
    """What a placeholder that is not among the values becomes. With no port yet, `{port}` stays."""
    if match["name"] == GPU:
        return _gpu(match, variables)
    if match["name"] == PORT:
        return variables.get(port.PORT, match[0])
    return match["kept"] or match[0]


def _gpu(match: re.Match[str], variables: Mapping[str, str]) -> str:
    """The trial's devices as its process must name them, or -1 on the CPU.

    CUDA numbers the visible devices from 0. Only the variable that makes them visible takes the
    host's own names.
    """
    numbers = ",".join(map(str, range(int(variables[GPU_COUNT])))) or "-1"
    if _SETS_VISIBLE.search(match.string, 0, match.start()):
        return variables.get(VISIBLE, numbers)
    return numbers
