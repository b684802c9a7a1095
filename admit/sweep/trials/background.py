"""Lines of shell that end in `&` or in `wait`. The shell would exit with 0, whatever failed."""

import re

SHELLS = "sh", "bash", "dash"

# Quotes, escapes, arithmetic, comments and the other operators with an `&` are passed over whole.
_TOKEN = re.compile(
    r"""'[^']*'|"(?:[^"\\]|\\.)*"|`[^`]*`|\\.|\(\([^()]*\)\)|(?P<comment>(?<!\S)\#.*)"""
    r"|&&|[<>|;]&|&>|(?P<background>&)"
)
_LAST_WAIT = re.compile(r"(?<=[&;])\s*wait\s*;?$")
_NOTE_THE_JOB = '& _admit_jobs="${_admit_jobs-} $!"; '
_WAIT_FOR_EACH = (
    '\n_admit_status=$?; for _admit_job in ${_admit_jobs-}; do wait "$_admit_job" '
    '|| _admit_status=$?; done; exit "$_admit_status"'
)


def ends_in_the_background(line: str) -> bool:
    return "&" in line and _noting_jobs(line).endswith(_NOTE_THE_JOB.rstrip())


def failing_with_its_background(line: str) -> str:
    """The line, made to fail if a command fails that it ends by leaving or awaiting.

    Any other line stays as it is: it may kill a helper of its own on purpose.
    """
    if "&" not in line or "<<" in line or _NOTE_THE_JOB not in (noting := _noting_jobs(line)) + " ":
        return line
    if ends_in_the_background(line):
        return noting + _WAIT_FOR_EACH
    if _LAST_WAIT.search(noting) and not re.search(r"\b(wait|kill)\b.*\bwait\b", noting, re.S):
        return _LAST_WAIT.sub(" :", noting) + _WAIT_FOR_EACH
    return line


def _noting_jobs(line: str) -> str:
    """The line without its comments, and with a note of each pid that it puts in the background."""

    def rewrite(token: re.Match[str]) -> str:
        return "" if token["comment"] else _NOTE_THE_JOB if token["background"] else token[0]

    return _TOKEN.sub(rewrite, line).rstrip()
