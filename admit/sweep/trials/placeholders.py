"""The `{names}` in a command, and the two that admit fills in itself."""

import re
from collections.abc import Mapping

from admit.admission.environment import GPU_COUNT
from admit.gpu.visible import VISIBLE

TRIAL, GPU = "trial", "gpu"
NAME = r"[A-Za-z_][A-Za-z0-9_]*(?:[.-][A-Za-z0-9_]+)*"
ONE_GPU: Mapping[str, str] = {GPU_COUNT: "1"}
"""Stands in for a lease's variables, to show a command that has no lease."""
ANY_LEASE: Mapping[str, str] = {**ONE_GPU, VISIBLE: f"${VISIBLE}"}
"""Stands in for them to check a command, in which `{gpu}` then shows as coming from the lease."""

_PLACEHOLDER = re.compile(rf"\{{(\{{{NAME}\}})\}}|(?<!\$)\{{({NAME})\}}")
_TRIAL_IN_A_LINE = re.compile(r"(?<!\$)\{trial\}")
_GPU_IN_A_LINE = re.compile(r"\{(\{gpu\})\}|(?<!\$)\{gpu\}")
_SETS_VISIBLE = re.compile(rf"""{VISIBLE}=["']?$""")


def placeholders(word: str) -> list[str]:
    return [match[2] for match in _PLACEHOLDER.finditer(word) if match[2]]


def substitute(word: str, values: Mapping[str, str], variables: Mapping[str, str] = ONE_GPU) -> str:
    """Fill in `{name}`, and turn `{{name}}` into `{name}`. A value is never read again.

    Unless it is among the values, `{gpu}` comes from the `variables` of the trial's lease.
    """

    def fill(match: re.Match[str]) -> str:
        if match[1]:
            return match[1]
        return values[match[2]] if match[2] in values else _gpu(match, variables)

    return _PLACEHOLDER.sub(fill, word)


def fill_line(line: str, trial: int, variables: Mapping[str, str]) -> str:
    """Fill in `{trial}` and `{gpu}` in a line of shell, whose other braces are the shell's."""
    line = _TRIAL_IN_A_LINE.sub(str(trial), line)
    return _GPU_IN_A_LINE.sub(lambda match: match[1] or _gpu(match, variables), line)


def _gpu(match: re.Match[str], variables: Mapping[str, str]) -> str:
    """The trial's devices as its process must name them, or -1 on the CPU.

    CUDA numbers the visible devices from 0. Only the variable that makes them visible takes the
    host's own names.
    """
    numbers = ",".join(map(str, range(int(variables[GPU_COUNT])))) or "-1"
    if _SETS_VISIBLE.search(match.string, 0, match.start()):
        return variables.get(VISIBLE, numbers)
    return numbers
