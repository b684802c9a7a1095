"""What is known of other programs: which may change a project's code, and which read it."""

from __future__ import annotations

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


OPEN_NO_FILE = _words(
    """: true false echo printf sleep date hostname uname whoami id pwd nproc seq printenv which
    ls stat du df free ps pgrep kill mkdir touch chmod dirname basename realpath readlink mktemp
    expr bc tr uptime lscpu getconf lsb_release ldconfig nvidia-smi wandb-core wandb-xpu
    gpu_stats"""
)
ONLY_READ = _words(
    "cat head tail grep egrep wc cut sort uniq diff cmp awk jq file md5sum sha256sum"
)
BUILDERS = _words("make cmake ninja nvcc cargo")
COMPILED = (".c", ".cc", ".cpp", ".cu", ".cuh", ".h", ".hpp", ".pyx", ".rs", ".go", ".cmake")
_GIT_CHANGES = _words(
    "checkout switch pull merge rebase reset restore stash apply am revert cherry-pick bisect"
)
_GIT_MAY_CHANGE = _words("clean mv rm submodule worktree clone lfs")


def is_python(program: str) -> bool:
    """Whether a program is a Python, by its name."""
    name = os.path.basename(program).rstrip("t").rstrip("0123456789.")
    return name in ("python", "pypy")


def is_python_script(text: bytes) -> bool:
    """Whether a file is run by Python. With a long path, pip puts that in the second line."""
    first, second, *_ = *text[:1024].split(b"\n", 2), b""
    return first.startswith(b"#!") and b"python" in first + second * second.startswith(b"'''exec")


def ignores_the_hook(arguments: Sequence[str]) -> bool:
    """Whether a Python's options keep it from loading `sitecustomize` from PYTHONPATH."""
    words = iter(arguments)
    for word in words:
        if not word.startswith("-") or word == "-":
            break
        for place, letter in enumerate("" if word.startswith("--") else word[1:], 2):
            if letter in "IEScm":
                return letter in "IES"
            if letter in "WX":
                if place == len(word):
                    next(words, None)
                break
    return False


def chooses_the_code(words: Sequence[str]) -> bool:
    """Whether a command says what the whole project is to be, even if it changes no file."""
    program = os.path.basename(words[0])
    return program == "patch" or (program == "git" and not _GIT_CHANGES.isdisjoint(words))


def writes_no_code(words: Sequence[str]) -> bool:
    program = os.path.basename(words[0])
    if program == "git":
        return (_GIT_CHANGES | _GIT_MAY_CHANGE).isdisjoint(words)
    return program in OPEN_NO_FILE or (program in ONLY_READ and not edits_in_place(words))


def edits_in_place(words: Sequence[str]) -> bool:
    """Whether `sed`, `awk`, `sort` or the like has been told to write a file."""
    if os.path.basename(words[0]) == "sort":
        return any(word.startswith(("-o", "--output")) for word in words)
    short = (word[1:].partition(".")[0] for word in words if word.startswith("-"))
    can = os.path.basename(words[0]) in ("sed", "perl", "awk", "yq")
    return can and any(s.startswith("-in") or (s.isalpha() and "i" in s[:3]) for s in short)
