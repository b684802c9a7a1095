"""Finding a script's `#SBATCH` lines."""

import re
import shlex
from typing import NamedTuple

from admit.batch.slurm.options import SBATCH, Options
from admit.errors import BadRequest
from admit.util.shell import comments
from admit.util.text import quoted

_DIRECTIVE = re.compile(r"\s*#SBATCH(?![\w:])(.*)")
_IDS_ON_LINES = re.compile(r"(?m)^\s*#SBATCH.*:[0-9a-f]{12}(?:\n[0-9a-f]{12}\b)+")


class Header(NamedTuple):
    directives: Options
    has_late_ones: bool
    """Whether some follow the first command, where sbatch no longer reads them."""


def read_header(text: str) -> Header:
    directives, lines = Options(), with_ids_on_one_line(text).split("\n")
    for number, line in enumerate(lines):
        if line.strip() and not line.lstrip().startswith("#"):
            # A here-document may well hold another script, with directives of its own.
            later = comments("\n".join(lines[number:]).partition("<<")[0])
            return Header(directives, any(map(_DIRECTIVE.match, later)))
        if match := _DIRECTIVE.match(line):
            try:
                directives |= _options_in(match[1])
            except BadRequest as error:
                raise BadRequest(f"line {number + 1}: {error.cause}", error.fix) from None
    return Header(directives, has_late_ones=False)


def with_ids_on_one_line(text: str) -> str:
    """Mend `afterok:$ids` in a here-document, since an array's ids are printed one to a line."""
    return _IDS_ON_LINES.sub(lambda match: match[0].lstrip("\n").replace("\n", ":"), text)


def _options_in(line: str) -> Options:
    try:
        options, left = SBATCH.parse(shlex.split(line, comments=True))
    except BadRequest:
        raise
    except ValueError:
        raise BadRequest("a quote is not closed", "close it") from None
    if left[:1] in (["hetjob"], ["packjob"], [":"]):
        raise BadRequest("a job can't have several parts", "submit a script for each")
    if left:
        fix = "write --NAME=VALUE, with quotes round a value that has spaces"
        raise BadRequest(f"{quoted(' '.join(left))} is not an option", fix)
    return options
