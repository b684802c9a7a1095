"""Guessing, from the names that files mention, which others a program may come to read."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable

from admit.snapshot.kinds import MAKEFILES, OTHER_SCRIPTS, SHELL_SCRIPTS
from admit.snapshot.version import Version

_WORD = re.compile(r"[\w-]+")
_STARTS_PROGRAMS = re.compile(rb"subprocess|os\.(system|popen|exec)")


def reached(version: Version, names: Iterable[str], words: Iterable[str]) -> set[str]:
    """These files, and each whose name or folder is mentioned by the words or by a reached file."""
    by_word = defaultdict(list)
    for name in version.files:
        folder, part = os.path.split(name)
        for word in (part.partition(".")[0], *folder.split("/") * (not name.startswith("/"))):
            by_word[word].append(name)
    by_word.pop("__init__", None)
    first = frozenset({*names, *(n for w in _WORD.findall(" ".join(words)) for n in by_word[w])})
    if first not in version.closures:
        found, unread = set(first), list(first)
        while unread:
            for word in set(_WORD.findall(version.source(unread.pop()))):
                unread += (new := set(by_word.pop(word, ())) - found)
                found |= new
        version.closures[first] = found
    return version.closures[first]


def scripts_called_by(version: Version, name: str) -> set[str]:
    """The scripts in other languages that a Python script names in a string, if it starts any."""
    if not _STARTS_PROGRAMS.search(text := version.text(name)):
        return set()
    if (key := frozenset({"", name})) not in version.closures:
        parts = {os.path.basename(word) for word in " ".join(_strings_in(text)).split()}
        parts.update(MAKEFILES if "make" in parts else ())
        endings = (*SHELL_SCRIPTS, *OTHER_SCRIPTS, "makefile")
        scripts = (other for other in version.files if other.lower().endswith(endings))
        version.closures[key] = {other for other in scripts if os.path.basename(other) in parts}
    return version.closures[key]


def _strings_in(text: bytes) -> list[str]:
    """A program's strings, but for those that only document it."""
    import ast
    import warnings

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            nodes = list(ast.walk(ast.parse(text)))
    except (SyntaxError, ValueError, RecursionError):
        return []
    remarks = {node.value for node in nodes if isinstance(node, ast.Expr)}
    values = (
        node.value for node in nodes if isinstance(node, ast.Constant) and node not in remarks
    )
    return [value for value in values if isinstance(value, str)]
