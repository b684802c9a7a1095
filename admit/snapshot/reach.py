"""Reading a command, and the shell scripts that it runs, for how they use the project's code.

It finds the files that would be read where no hook leads to the snapshot, and whether anything but
Python may write code. Nothing is run. In doubt, a program may write and reads the files it names.
"""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from admit.snapshot import mentions
from admit.snapshot.hook import programs
from admit.snapshot.invocation import (
    PROJECT_TOOLS,
    Invocation,
    Kind,
    beginning_on_disk,
    interpreter_in,
    invocation_of,
    is_run_by_uv,
)
from admit.snapshot.kinds import MAKEFILES
from admit.snapshot.shell_words import ShellWords
from admit.snapshot.version import Version
from admit.util.shell import SimpleCommand, simple_commands, unquoted

_DEEPEST, _MOST_SCRIPTS = 8, 1000
_BUILT_IN = {
    *("set", "export", "unset", "local", "declare", "readonly", "shift", "exit", "return", "wait"),
    *("trap", "read", "ulimit", "umask", "shopt", "type", "hash", "break", "continue", "let"),
    *("for", "case", "esac", "fi", "done", "function", "getopts", "module", "ml", "deactivate"),
    *("conda", "mamba", "micromamba", "admit"),
}
_COPIERS = {"cp", "mv", "install", "ln", "rsync", "tar", "zip"}
# These are compiled when they are used, since most submissions have no shell to read.
_REDIRECTION = r"(?s)(\d*|&)(<<<|<<|<&|<|>&|>>|>\||>)(?!\()(.*)"
_SUBSTITUTION = r"[$<>]\(((?!\()(?:[^()]|\([^()]*\))*)\)|`([^`]*)`"
_ASSIGNMENT = re.compile(r"(\w+)\+?=(.*)", re.S)
SETS_THE_PATH = (
    r"""(?m)(?:^|[;&|(]|\b(?:then|do|else|env)\s)\s*(?:(?:export|\w+=\S*)\s+)*"?"""
    r"""PYTHONPATH=(?=[^\s;&|)])(?!""|'')"""
)
"""Ends where the value begins. It passes over the same words as an argument, as of `echo`."""
_RUNS_ITSELF = r"""(?m)(?:^|\b(?:sh|bash|exec|nohup|then|do|xargs .*))\s*"?\$0\b"""
_DEFAULT_FOR_THE_PATH = r"\{PYTHONPATH:?[-=][^}]|-z \W*PYTHONPATH"


class Script(NamedTuple):
    """A script that the command itself names, and that can be run from the snapshot."""

    name: str
    words: Sequence[str]
    """Those of its command."""
    invocation: Invocation
    text_at: int | None
    """The place of the `-c` text that has that command, or None if it is the job's own."""
    as_typed: str
    """In that text, the words from its program to itself."""


@dataclass
class Reach:
    scripts: list[Script] = field(default_factory=list)
    unled: set[str] = field(default_factory=set)
    """The files that would be read as they are."""
    needed: set[str] = field(default_factory=set)
    """The files and folders that may have changed, but must be there."""
    targets: set[str] = field(default_factory=set)
    """The files that it plainly writes. An empty name is the whole project."""
    may_write: bool = False
    """Whether a program other than Python may write code."""
    is_parallel: bool = False
    """Whether such a program may run while a Python does."""
    may_run_python: bool = False
    runs_python: bool = False
    """Whether it plainly runs one that is to have the hook."""
    programs: set[str] = field(default_factory=set)
    """The names of its own program and of its Pythons, where it leaves finding them to PATH."""
    texts: list[int] = field(default_factory=list)
    """The places of the texts that it gives to a shell."""
    settings_of_the_path: list[int] = field(default_factory=list)
    """The places of its own words that set PYTHONPATH, as after `env`."""
    appends_to_path: bool = False
    """Whether it joins something to PYTHONPATH, and so adds the folder if that is unset."""
    can_have_hook: bool = True
    """False if PYTHONPATH can't name the hook, or setting that would override the script's own."""

    @property
    def may_be_held(self) -> bool:
        needs_a_copy = any(script.invocation.kind is Kind.INTERPRETER for script in self.scripts)
        return bool(self.unled or self.needed or needs_a_copy)


def reach_of(
    words: Sequence[str], stdin: str | None, version: Version, environment: Mapping[str, str]
) -> Reach:
    reader = _Reader(version, environment, stdin)
    reader.command(list(words), _Place())
    reach = reader.reach
    if "" in reach.targets:
        reach.unled, reach.needed = set(), set()
    reach.unled -= reach.targets
    return reach


class _Place(NamedTuple):
    """Where a command stands."""

    depth: int = 0
    is_nested: bool = False
    """Whether it is in a script, and not in the job's command or a text of that."""
    is_rewritten: bool = True
    """Whether its text is one that admit can add the hook to, where that sets PYTHONPATH."""
    text_at: int | None = None
    text: str = ""
    arguments: Sequence[str] = ()


class _Reader:
    def __init__(self, version: Version, environment: Mapping[str, str], stdin: str | None) -> None:
        self.reach, self._version, self._environment = Reach(), version, environment
        self._stdin, self._folder = stdin, version.folder
        self._words = ShellWords(version, environment)
        self._scripts_read: dict[tuple[str, ...], bool] = {}
        self._functions: set[str] = set()
        self._has_hook = self.reach.can_have_hook = ":" not in str(version.store.path)
        self._has_run_anything = self._has_its_own_path = False

    def command(self, words: list[str], place: _Place, raw: Sequence[str] = ()) -> bool:
        """Take in one command. Returns whether it may write code by itself."""
        found = invocation_of(words, self._beginning_of)
        before, own = words[: found.program], words[found.program :]
        self._words.is_in_the_jobs_folder &= not found.changes_folder
        if not PROJECT_TOOLS.isdisjoint(map(os.path.basename, before)):
            self._reads("pyproject.toml", "pixi.toml", "uv.toml")
        if place == _Place():
            settings = (at for at, word in enumerate(before) if re.match("PYTHONPATH=.", word))
            self.reach.settings_of_the_path += settings
        had_hook = self._has_hook
        self._note_settings(words if own[:1] in (["export"], ["unset"]) else before, place)
        self._has_its_own_path |= _changes_the_path(before, own)
        if own and not self._has_its_own_path and (found.kind is Kind.PYTHON or not place.depth):
            is_by_first_line = found.script == found.program and "/" in own[0]
            line = interpreter_in(self._beginning_of(own[0])) if is_by_first_line else []
            self.reach.programs.update(line[1:2] if line and line[0].endswith("/env") else own[:1])
        may_write = bool(own) and self._program(words, found, place, raw)
        if own and own[0] not in ("export", "unset"):
            self._has_hook = had_hook
        self._has_run_anything |= may_write or found.kind is not Kind.OTHER
        self.reach.may_write |= may_write
        return may_write

    def _note_settings(self, words: Sequence[str], place: _Place) -> None:
        self._has_hook &= {"-i", "-", "PYTHONPATH"}.isdisjoint(words)
        for name, value in (m.groups() for m in map(_ASSIGNMENT.fullmatch, words) if m):
            if name == "PYTHONPATH":
                self._has_hook &= place.is_rewritten or name in value
            else:
                self._words.assign(name, value)

    def _program(
        self, words: list[str], found: Invocation, place: _Place, raw: Sequence[str]
    ) -> bool:
        own = words[found.program :]
        names = [] if found.script is None else self._words.names(words[found.script])
        is_led = len(names) == 1 and self._lead(names[0], words, found, place, raw)
        if is_run_by_uv(words, found):  # it may list what uv is to install
            self.reach.unled.update(n for n in names if b"# /// script" in self._version.text(n))
        if found.kind is Kind.PYTHON:
            return self._python(own, names, is_led, found)
        if found.kind is Kind.SHELL:
            return self._shell(words, names, is_led, found, place)
        if found.kind is Kind.OTHER:
            return self._other(own, place)
        named = {*names, *self._words.names(*own)}
        if found.kind is Kind.CONTAINER:
            reached = mentions.reached(self._version, named, own)
            self.reach.unled.update(reached or self._version.files)
        else:
            reached = mentions.reached(self._version, named, ())
            self.reach.unled |= reached - ({*names} if is_led else set())
            self.reach.may_run_python = True
        return True

    def _lead(
        self, name: str, words: list[str], found: Invocation, place: _Place, raw: Sequence[str]
    ) -> bool:
        """Add a script to those that are run from the snapshot, if that is sure to be right."""
        assert found.script is not None
        as_typed = " ".join(raw[found.program : found.script + 1])
        is_found = place.text_at is None or (as_typed and place.text.count(as_typed) == 1)
        is_plain = self._words.is_in_the_jobs_folder and not re.search("[$`*?~]", as_typed)
        if place.is_nested or self._has_run_anything or not is_found or not is_plain:
            return False
        if self._version.name_of(words[found.script]) != name or name in self.reach.targets:
            return False
        self.reach.scripts.append(Script(name, words, found, place.text_at, as_typed))
        return True

    def _python(self, own: list[str], names: list[str], is_led: bool, found: Invocation) -> bool:
        self.reach.may_run_python = True
        if not self._has_hook or (
            programs.is_python(own[0]) and programs.ignores_the_hook(own[1:])
        ):
            named = {*names, *self._words.names(*own)}
            self.reach.unled |= mentions.reached(self._version, named, own[1:])
            return True
        self.reach.runs_python = True
        if found.script == found.program and not is_led:
            self.reach.needed.update(names)
        for name in names:
            self.reach.unled |= mentions.scripts_called_by(self._version, name)
        return False

    def _shell(
        self, words: list[str], names: list[str], is_led: bool, found: Invocation, place: _Place
    ) -> bool:
        if found.text is not None:
            is_own = place == _Place()
            self.reach.texts += [found.text] * is_own
            text, is_nested = words[found.text], not is_own
            at, arguments = found.text if is_own else None, words[found.text + 2 :]
            inner = _Place(place.depth + 1, is_nested, place.is_rewritten, at, text, arguments)
            return self._text(text, inner)
        if found.reads_stdin and self._stdin is not None and place == _Place():
            return self._text(self._stdin, _Place(1, is_nested=True, is_rewritten=False))
        if found.script is None or not names:
            self.reach.may_run_python = True
            return True
        inner = _Place(place.depth + 1, True, is_led, arguments=words[found.script + 1 :])
        if not is_led or re.search(_RUNS_ITSELF, self._version.source(names[0])):
            self.reach.unled.update(names)
        return self._scripts(names, inner)

    def _other(self, own: list[str], place: _Place) -> bool:
        program, operands = os.path.basename(own[0]), own[1:]
        paths = [word for word in operands if not word.startswith("-")]
        if program in ("cd", "pushd", "popd"):
            if paths and self._words.is_in_the_jobs_folder and any(self._version.under(paths[0])):
                self.reach.needed.add(self._version.name_of(f"{paths[0]}/"))
            self._words.is_in_the_jobs_folder = False
        elif program in ("for", "read", "getopts"):
            globs = (path for path in paths if "*" in path and "$" not in path)
            self.reach.needed.update(self._words.names(*globs))
            for variable in paths[:1] if program == "for" else paths:
                self._words.assign(variable, None)
        elif program in ("source", "."):
            self.reach.unled.update(names := self._words.names(paths[0]) if paths else [])
            inner = _Place(place.depth + 1, True, False, arguments=place.arguments)
            return self._scripts(names, inner)
        elif program in ("test", "[", "[["):
            self.reach.needed.update(self._words.names(*paths))
        elif program == "eval":
            is_activation = "hook" in own[-1]  # as in `eval "$(conda shell.bash hook)"`
            inner = place._replace(depth=place.depth + 1, is_nested=True)
            return not is_activation and self._text(" ".join(operands), inner)
        elif program == "tee":
            return sum(map(self._writes, paths)) > 0
        elif program not in (*_BUILT_IN, *programs.OPEN_NO_FILE, *self._functions):
            return operands != ["--version"] and self._any_program(own, paths, place)
        return False

    def _any_program(self, own: list[str], paths: list[str], place: _Place) -> bool:
        program, reach = os.path.basename(own[0]), self.reach
        if programs.chooses_the_code(own):
            reach.targets.add("")
        elif programs.edits_in_place(own) or program in ("rm", "mv", "truncate"):
            reach.targets.update(self._words.sure_names(paths))
        elif program in _COPIERS and paths:
            reach.targets.update(self._words.sure_names(paths[-1:]))
        if programs.writes_no_code(own) or (program == "sed" and not programs.edits_in_place(own)):
            self._reads(*paths if program != "git" else ())
            return False
        reach.is_parallel |= program in ("make", "xargs", "parallel")
        if inner := next((at for at, word in enumerate(own) if at and _is_python(word)), 0):
            self.command(own[inner:], place._replace(is_nested=True))
        elif "$" in own[0] and any(word.endswith(".py") or word == "-m" for word in own[1:3]):
            return self.command(["python", *own[1:]], place._replace(is_nested=True))
        elif program in programs.BUILDERS:
            self._builds(own, place)
        elif program not in ("rm", "truncate"):
            self._reads(*own)
        if program in _COPIERS:
            reach.unled.update(name for path in paths[:-1] for name in self._version.under(path))
        reach.may_run_python |= program not in (*_COPIERS, "rm", "sed", "git")
        return True

    def _builds(self, own: list[str], place: _Place) -> None:
        usual = (*MAKEFILES, "*.mk") if own[0].endswith("make") else ()
        makefiles = self._words.names(*usual, *own[1:])
        texts = [self._version.source(name) for name in makefiles if own[0].endswith("make")]
        self.reach.unled.update(makefiles)
        if not texts or any(
            re.search(r"CC|CXX|gcc|g\+\+|nvcc|clang|\.o\b", text) for text in texts
        ):
            built = (*programs.COMPILED, "CMakeLists.txt")
            self.reach.unled.update(name for name in self._version.files if name.endswith(built))
        recipes = "\n".join(
            line for text in texts for line in re.findall(r"(?m)^\t[@-]*(.*)", text)
        )
        self._text(re.sub(r"\$\((\w+)\)", r"$\1", recipes), _Place(place.depth + 1, True, False))

    def _scripts(self, names: Sequence[str], place: _Place) -> bool:
        """Take in some shell scripts, each once, since they may well call each other."""
        keys = [(name, *place.arguments) for name in names]
        for key in keys:
            if key not in self._scripts_read:
                self._scripts_read[key] = False
                is_too_many = len(self._scripts_read) > _MOST_SCRIPTS
                self._scripts_read[key] = is_too_many or self._text(
                    self._version.source(key[0]), place
                )
        return any(self._scripts_read[key] for key in keys)

    def _text(self, text: str, place: _Place) -> bool:
        """Take in some shell. Returns whether it may write code."""
        if place.depth > _DEEPEST:
            return True
        place = place._replace(
            is_rewritten=place.is_rewritten and bool(re.search(SETS_THE_PATH, text))
        )
        joins = re.search(r"\$\{?PYTHONPATH\}?:[^-+=]|:\$\{?PYTHONPATH\b", text)
        self.reach.appends_to_path |= bool(joins) and "PYTHONPATH:+" not in text
        if "PYTHONPATH" not in self._environment and re.search(_DEFAULT_FOR_THE_PATH, text):
            self.reach.can_have_hook = self._has_hook = False
        self._functions.update(re.findall(r"([\w-]+) *\(\)", text))
        self._functions.update(re.findall(r"function +([\w-]+)", text))
        may_write, is_piped = False, False
        for command in simple_commands(text):
            writes = self._simple_command(command, place)
            is_beside = is_piped or command.operator in ("|", "|&")
            is_compound = not command.words or command.words[0] in ("while", "{", "}", "done", "fi")
            self.reach.is_parallel |= command.operator == "&" or (
                is_beside and (writes or is_compound)
            )
            may_write, is_piped = may_write or writes, command.operator in ("|", "|&")
        self.reach.may_write |= may_write
        return may_write

    def _simple_command(self, command: SimpleCommand, place: _Place) -> bool:
        words, raw, may_write = [], [], False
        typed = iter(command.words)
        for word in typed:
            for inner in () if word.startswith("'") else re.finditer(_SUBSTITUTION, word):
                nested = place._replace(depth=place.depth + 1, is_nested=True)
                may_write |= self._text(inner[1] or inner[2] or "", nested)
                self.reach.is_parallel |= may_write and word.startswith(("<(", ">("))
            if joined := re.fullmatch(r"([^<>'\"`(]*[^<>'\"`(\d&])([<>].*)", word):
                words.append(self._words.expanded(joined[1], place.arguments))
                raw.append(joined[1])
                word = joined[2]
            if not (redirection := re.fullmatch(_REDIRECTION, word)):
                is_all = unquoted(word) == "$@" and place.arguments
                words += (
                    place.arguments if is_all else [self._words.expanded(word, place.arguments)]
                )
                raw += [word] * (len(words) - len(raw))
                continue
            path = self._words.expanded(redirection[3] or next(typed, ""), place.arguments)
            if redirection[2] == "<":
                self._reads(path)
            elif redirection[2].startswith(">") and not re.fullmatch(r"\d|-", path):
                may_write |= self._writes(path)
        return self.command(words, place, raw) or may_write

    def _reads(self, *words: str) -> None:
        self.reach.unled.update(self._words.names(*words))

    def _writes(self, path: str) -> bool:
        """Note that a file is written. Returns whether that may be code."""
        self.reach.targets.update(self._words.sure_names([path]))
        return self._words.may_be_code(path)

    def _beginning_of(self, program: str) -> bytes:
        if "/" in program and len(names := self._words.names(program)) == 1:
            return self._version.text(names[0])[:1024]
        is_known = program in (*_BUILT_IN, *programs.OPEN_NO_FILE)
        return b"" if is_known else beginning_on_disk(program, self._folder, self._environment)


def _changes_the_path(before: Sequence[str], own: Sequence[str]) -> bool:
    """Whether a command, or one of its wrappers, chooses an environment."""
    is_activation = own and own[0] in (
        "source",
        ".",
        "conda",
        "mamba",
        "micromamba",
        "module",
        "ml",
    )
    is_assigned = any(word.startswith("PATH=") for word in (*before, *own))
    return bool(is_activation or is_assigned or ("run" in before and "admit" not in before))


def _is_python(word: str) -> bool:
    return programs.is_python(word) or word in ("torchrun", "accelerate", "deepspeed")
