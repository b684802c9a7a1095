"""Refusing a `{name?}` whose word could not be dropped without changing what the rest means."""

import itertools
import re
from collections.abc import Sequence

from admit.errors import BadRequest
from admit.sweep.trials.base import misread
from admit.sweep.trials.placeholders import placeholders
from admit.util.text import quoted

_FLAG = re.compile(r"--?[A-Za-z][^=\s]*")


def check_optional_words(command: Sequence[str], literal: bool) -> None:
    if all(placeholders(word, optional=True) for word in command):
        raise BadRequest("every word of the command may be dropped", "begin it with a program")
    if literal:
        return
    for before, word in itertools.pairwise(["", *command]):
        if not (names := placeholders(word, optional=True)):
            continue
        subject = f"where {names[0]} is empty, the command"
        if len(word.split()) > 1:
            fix = f"make {{{names[0]}?}} part of an argument of its own"
            raise misread(subject, f"would lose all of {quoted(word)}", fix)
        if _FLAG.fullmatch(before) and not word.startswith("-"):
            joined = before + "=" * (len(before) > 2) + word
            raise misread(subject, f"would keep {quoted(before)} with no value", f"write {joined}")
