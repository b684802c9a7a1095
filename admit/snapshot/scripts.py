"""Rewriting a command so that the script that it names is the snapshot's. Python's needs none.

A shell reads its script as it goes, so it always gets a copy. It starts in a private folder, where
the copy has the path that was typed, and the copy begins by changing to the job's folder. So `$0`
and `BASH_SOURCE` are as ever, and lead to the files beside the real script.
"""

import os
import re
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path

from admit.snapshot.hook.programs import is_python
from admit.snapshot.invocation import Kind, interpreter_in, is_run_by_uv
from admit.snapshot.kinds import COPY_PREFIX
from admit.snapshot.reach import SETS_THE_PATH, Script
from admit.snapshot.version import Version
from admit.util.files import private_opener
from admit.util.shell import as_saved_on_unix

_OWN_SOURCE = re.compile(r"(\$\{?)BASH_SOURCE(\[0\])?(?![\w\[])")


def with_hook(text: str, hook: str) -> str:
    """Some shell, with the hook first wherever it sets PYTHONPATH."""
    return re.sub(SETS_THE_PATH, lambda match: f"{match[0]}{shlex.quote(hook)}:", text)


def replaced(words: Sequence[str], script: Script, new: Sequence[str]) -> list[str]:
    """The job's command, with new words in place of those from a script's program to itself."""
    found, result = script.invocation, list(words)
    assert found.script is not None
    if script.text_at is None:
        result[found.program : found.script + 1] = new
    else:
        result[script.text_at] = words[script.text_at].replace(script.as_typed, shlex.join(new))
    return result


class Copies:
    """The copies of scripts that one attempt runs. `made` are those outside `private`."""

    def __init__(
        self, version: Version, private: Path, hook: str, environment: Mapping[str, str]
    ) -> None:
        self._version, self._private = version, private
        self._hook, self._environment = hook, environment
        self.made: list[Path] = []

    def words_for(self, script: Script, is_changed: bool) -> list[str] | None:
        """What runs the snapshot's text of a script. None if the command will do as it is."""
        found, text = script.invocation, self._version.text(script.name)
        assert found.script is not None
        *interpreter, path = script.words[found.program : found.script + 1]
        if found.kind is Kind.SHELL:
            return self._for_shell(interpreter or interpreter_in(text), path, text, is_changed)
        if is_changed and found.kind is Kind.PYTHON and is_run_by_uv(script.words, found):
            return ["python", path]
        if not is_changed or (found.kind is Kind.PYTHON and (interpreter or text[:2] != b"#!")):
            return None
        interpreter = interpreter or interpreter_in(text)
        if any(map(is_python, interpreter)) or found.kind is Kind.PYTHON:
            return [*interpreter, path]
        # These find their neighbours by their real path, so the copy must be among those.
        folder, part = os.path.split(path)
        path = os.path.join(folder or ".", f"{COPY_PREFIX}{os.urandom(4).hex()}-{part}")
        self.made.append(Path(self._version.folder, path))
        _write(self.made[-1], text)
        return [*interpreter, path]

    def _for_shell(
        self, shell: list[str], path: str, text: bytes, is_changed: bool
    ) -> list[str] | None:
        source = os.fsdecode(as_saved_on_unix(text))
        source = with_hook(source, self._hook) if self._hook else source
        if is_changed and re.search(r"\$\{?0|BASH_SOURCE", source):
            # If its folder has gone, `cd "$(dirname "$0")"` would leave it somewhere else.
            Path(self._version.folder, path).parent.mkdir(parents=True, exist_ok=True)
        if os.path.isabs(path):
            return self._by_eval(shell, path, source, is_changed or source != os.fsdecode(text))
        start = self._private.joinpath(*["_"] * path.split("/").count(".."))
        start.mkdir(0o700, parents=True, exist_ok=True)
        (start / path).parent.mkdir(parents=True, exist_ok=True)
        earlier = self._environment.get("OLDPWD")
        back = "unset OLDPWD" if earlier is None else f"OLDPWD={shlex.quote(earlier)}"
        # It is all on the script's first line, so that the numbers of lines stay.
        beginning = f"cd -- {shlex.quote(self._version.folder)} || exit; {back}; "
        _write(start / path, os.fsencode(beginning + source))
        plain = [word for word in shell if not word.startswith(("-", "+"))]
        plain = plain[: 1 + plain[0].endswith("env")]
        return [*plain, "-c", 'cd -- "$0" && exec "$@"', str(start), *shell, path]

    def _by_eval(self, shell: list[str], path: str, source: str, must: bool) -> list[str] | None:
        """No other file can have a whole path, so the shell is told that path as its `$0`."""
        if not must and re.search(r"BASH_SOURCE|(?m:^\s*(source|\.) )", source):
            return None  # it may ask for `BASH_SOURCE` in a way that can't be rewritten
        self._private.mkdir(0o700, parents=True, exist_ok=True)
        _write(copy := self._private / "script", os.fsencode(_OWN_SOURCE.sub(r"\g<1>0", source)))
        return [*shell, "-c", f'eval "$(cat {shlex.quote(str(copy))})"', path]


def _write(path: Path, text: bytes) -> None:
    with open(path, "wb", opener=private_opener) as file:
        file.write(text)
