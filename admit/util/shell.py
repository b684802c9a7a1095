"""Reading shell text, to check it. Nothing here changes or runs it.

`shlex` won't do: it drops the quotes that tell the word `'&'` from the operator.
"""

import functools
import itertools
import re
from collections.abc import Mapping, Sequence

from admit.util.data import Frozen

SHELLS = {"sh", "ash", "bash", "busybox", "csh", "dash", "fish", "ksh", "mksh", "tcsh", "zsh"}
BYTE_ORDER_MARK = b"\xef\xbb\xbf"
# These are compiled when they are used, since most submissions have no shell to read.
_PART_OF_A_WORD = (
    r"""'[^']*'|"(?:[^"\\]|\\.)*"|`[^`]*`|\\.|\$\{[^{}]*\}|\(\([^()]*\)\)"""
    r"|[$=<>]\((?:[^()]|\([^()]*\))*\)|[<>]&|&>|[^\s;&|()]"
)
_TOKEN = rf"#.*|(?P<word>(?s:{_PART_OF_A_WORD})+)|(?P<operator>&&|\|[|&]|[;&|()\n])"
_HERE_DOCUMENT = r"""(?m)<<-?[ \t]*["']?(\w+)["']?.*\n(?s:.*?)^\s*\1$"""
_BEFORE_THE_PROGRAM = re.compile(r"[A-Za-z_]\w*\+?=.*|if|then|else|elif|do|while|until|[!{}]", re.S)
_SYNTAX = (
    r"\b(?:if|then|elif|else|fi|for|select|while|until|do|done|case|in|esac|function)\b"
    r"""|<<|[<>]$|\[\[|\]\]|[(){}`'"\\]|^[|&;]|[|&;]+\s*(?:[|&;]+|$)"""
)
_PLAIN_QUOTES = r"""\\.|'[^']*'|"[^"`$\\]*"|\$?\{\w+\}"""
_whole_shapes: set[tuple[str, ...]] = set()


class SimpleCommand(Frozen):
    words: list[str]
    """As typed, with their quotes."""
    operator: str
    """What follows it, such as `&&`. Empty at the end of the text."""


def simple_commands(text: str) -> list[SimpleCommand]:
    commands: list[SimpleCommand] = []
    words: list[str] = []
    for token in re.finditer(_TOKEN, re.sub(_HERE_DOCUMENT, "<<_", text).replace("\\\n", "")):
        if token["word"]:
            words.append(token["word"])
        elif token["operator"]:
            commands.append(SimpleCommand(words, token["operator"]))
            words = []
    return [*commands, SimpleCommand(words, "")] if words else commands


def comments(text: str) -> list[str]:
    """The comments that have a line to themselves, in some shell with no here-document."""
    pairs = itertools.pairwise(token[0] for token in re.finditer(_TOKEN, f"\n{text}"))
    return [token for before, token in pairs if before == "\n" and token.startswith("#")]


def as_saved_on_unix(script: bytes) -> bytes:
    """A script without the byte-order mark and the line endings that an editor on Windows gives it.

    A carriage return that only some lines have may be meant, so it stays unless one is a comment.
    """
    script = script.removeprefix(BYTE_ORDER_MARK)
    is_from_windows = b"\r" in script and re.search(rb"(?m)(\A|^#).*\r$", script)
    return script.replace(b"\r\n", b"\n") if is_from_windows else script


def from_the_program(words: Sequence[str]) -> Sequence[str]:
    """A simple command's words, less the keywords and assignments that it begins with."""
    programs = (at for at, word in enumerate(words) if not _BEFORE_THE_PROGRAM.fullmatch(word))
    return words[next(programs, len(words)) :]


def unquoted(word: str) -> str:
    if not re.search(r"""['"\\\s]""", word):  # most words, for which `shlex` is slow
        return word
    import shlex

    try:
        return " ".join(shlex.split(word))
    except ValueError:
        return word


def script_given(words: Sequence[str]) -> str | None:
    """The text that a command gives a shell to run, as in `nohup bash -lc TEXT`."""
    is_shell = False
    for word, following in itertools.pairwise(words):
        if is_shell and re.fullmatch(r"-[a-z]*c[a-z]*", word):
            return following
        is_option = word.startswith("-") or word == "pipefail"
        is_shell = word.rpartition("/")[2] in SHELLS or (is_shell and is_option)
    return None


def ignores_its_background(commands: Sequence[SimpleCommand]) -> bool:
    """Whether the text ends in `&` or in a bare `wait`, and so exits with 0 whatever has failed."""
    if not any(command.operator == "&" for command in commands):
        return False
    *earlier, last = (command for command in commands if command.words or command.operator == "&")
    # Text that waits for a job by its id, or kills a helper of its own, knows what it does.
    is_tended = any(list(from_the_program(c.words)[:1]) in (["kill"], ["wait"]) for c in earlier)
    return last.operator == "&" or (last.words == ["wait"] and not is_tended)


@functools.cache
def usual_shell() -> str:
    import shutil

    return shutil.which("bash") or "/bin/sh"


def shell_knows(name: str, environment: Mapping[str, str], folder: str) -> bool:
    """Whether the shell can run this name. It may be a built-in, or a function as `module` is."""
    import subprocess

    words, nothing = [usual_shell(), "-c", 'command -v -- "$0"', name], subprocess.DEVNULL
    return "/" not in name and not subprocess.call(
        words, env=environment, cwd=folder, stdin=nothing, stdout=nothing, stderr=nothing
    )


def is_whole(line: str) -> bool:
    """Whether the shell can parse a line alone. It is asked once for all lines of one shape."""
    shape = tuple(re.findall(_SYNTAX, re.sub(_PLAIN_QUOTES, "_", line)))
    if shape and shape not in _whole_shapes:
        import subprocess

        words = [usual_shell().encode(), b"-n", b"-c", b"--", line.encode()]
        parsed = subprocess.run(words, stdin=subprocess.DEVNULL, capture_output=True)
        if parsed.returncode or b"here-document" in parsed.stderr:
            return False
        _whole_shapes.add(shape)
    return True
