"""Working out which of a project's files a shell's word may mean, without running the shell."""

import fnmatch
import os
import re
from collections.abc import Iterable, Mapping, Sequence

from admit.snapshot.version import Version
from admit.util.shell import unquoted

_VARIABLE = re.compile(r"\$(?:(\w+)|\{(\w+)\})")
_UNKNOWN = re.compile(r"\$\{[^}]*\}|\$\(.*\)|`.*`|\$[\w@*]+|\{[^}]*\}|^~")
_LONGEST = 1000


class ShellWords:
    """What is known of a shell's variables and folder, as its commands are read in order."""

    def __init__(self, version: Version, environment: Mapping[str, str]) -> None:
        self._version, self._environment = version, environment
        self._variables: dict[str, str | None] = {"PYTHONPATH": None}
        self.is_in_the_jobs_folder = True

    def assign(self, name: str, value: str | None) -> None:
        """A variable that is given several values has none that can be relied on."""
        is_reliable = value and len(value) < _LONGEST and self._variables.get(name, value) == value
        self._variables[name] = value if is_reliable else None

    def expanded(self, word: str, arguments: Sequence[str]) -> str:
        """A word without its quotes, and with the variables that are known filled in."""

        def value_of(match: re.Match[str]) -> str:
            name = match[1] or match[2]
            if name.isdecimal() and 0 < int(name) <= len(arguments):
                return arguments[int(name) - 1]
            return self._variables.get(name, self._environment.get(name)) or match[0]

        plain = unquoted(word) if re.search(r"""['"\\]""", word) else word
        return plain if word.startswith("'") else _VARIABLE.sub(value_of, plain)

    def names(self, *words: str) -> list[str]:
        """The files that these words may mean. A word that is all unknown means none."""
        found = []
        for word in words:
            pattern = _UNKNOWN.sub("*", word.rpartition("=")[2])
            if self.is_in_the_jobs_folder and not re.search(r"[*?[]", pattern):
                found += self.sure_names([word])
            elif os.path.basename(pattern).strip("*"):
                found += self._ending_in(re.sub(r"^(\*/|\.\.?/)+", "", pattern))
        return found

    def sure_names(self, words: Iterable[str]) -> list[str]:
        names = (self._version.name_of(word.rpartition("=")[2]) for word in words)
        return [n for n in names if self.is_in_the_jobs_folder and n in self._version.files]

    def may_be_code(self, path: str) -> bool:
        return bool(self._ending_in(os.path.basename(_UNKNOWN.sub("*", path))))

    def _ending_in(self, pattern: str) -> list[str]:
        paths = self._version.slashed if len(pattern) < _LONGEST else []
        return [path[1:] for path in fnmatch.filter(paths, f"*/{pattern}")]
