"""What a line of shell is for, and whether it would do that if it were run alone."""

import re
import shutil

from admit.sweep.trials.base import Misreading
from admit.util.job_names import default_name
from admit.util.shell import (
    from_the_program,
    ignores_its_background,
    is_whole,
    simple_commands,
    unquoted,
)

_BLOCK = (
    "is no whole command, as in a loop or a block, but each line runs alone",
    "put it on one line, or have the script print its commands for `--file -`",
)
_SETUP = (
    "does nothing for the other lines, since each has a shell of its own",
    "do it before you run admit, or on each line before &&",
)
_VALUES = "has values and no command", "put the program before each line, or use a sweep's --table"
BACKGROUND = (
    "leaves a command in the background, whose failure would count as a success",
    "leave out the &, since the commands run side by side anyway, or end with `wait $!`",
)

_CHANGES_THE_SHELL = re.compile(
    r"(cd|pushd|popd|export|declare|readonly|set|shopt|unset|alias|trap|ulimit|umask|exit|wait"
    r"|(module|ml) (load|add|purge|use)|(conda|mamba|micromamba) (de)?activate|workon|spack load"
    r"""|eval "?\$\(.*|exec [0-9&]?>.*|(source|\.) (\S+$|\S*activate))( .*)?""",
    re.S,
)
_PREPARES = re.compile(r"(mkdir|test|\[\[?|true|fi|done)( .*)?", re.S)
_FUNCTION = re.compile(r"(function +[\w-]+|[\w-]+ *\(\)) *(\(\) *)?\{.*\}[ ;]*")
# An option, a number, an override, a row of a table, or a line of YAML, JSON, TOML or INI.
_NO_PROGRAM = re.compile(
    r"""[-+~][^/]*(\s|$)|-|[-+.\d][\d.e+-]*[\d.](\s|$)|\d(\s|$)|[^\s/$'"]*[=,]|["'][^"']*["'][,:]"""
    r"""|[\w.'"-]+(:(\s|$)| +[=:] )|[{\[]["'\w]"""
)
_HEADINGS = re.compile(r'"?(\w+)[\w."-]*(?:(?:; ?|[\t|])[\w."-]+)+')


def name_of_line(line: str) -> str:
    """The default name of the line's first command that does more than prepare for another."""
    for command in simple_commands(line):
        words = from_the_program(command.words)
        text = " ".join(words)
        if words and not _PREPARES.fullmatch(text) and not _CHANGES_THE_SHELL.fullmatch(text):
            return default_name(list(map(unquoted, words)))
    return "sh"


def first_program_of(line: str) -> str | None:
    """The program that a line begins with, if it is written out and the line can't do without it.

    A later one may be found only once the line has changed its folder or its PATH.
    """
    if "||" in line or "PATH" in line or not (commands := simple_commands(line)):
        return None
    words = from_the_program(first := commands[0].words)
    is_plain = words and re.fullmatch(r"[\w./+-]+", words[0]) and commands[0].operator != "("
    only_assigns = all("=" in word for word in first[: len(first) - len(words)])
    return words[0] if is_plain and only_assigns else None


def misreading_of_line(line: str, is_first: bool) -> Misreading | None:
    commands = simple_commands(line)
    programs = [" ".join(from_the_program(command.words)) for command in commands if command.words]
    is_headings = is_first and (first := _HEADINGS.fullmatch(line)) and not shutil.which(first[1])
    if is_headings or _NO_PROGRAM.match(next(filter(None, programs), "")):
        return _VALUES
    if not is_whole(line):
        return _BLOCK
    if not any(programs) and len(commands[0].words) > 1:
        return _VALUES
    work = [program for program in programs if not _PREPARES.fullmatch(program)]
    is_setup = any(map(_CHANGES_THE_SHELL.fullmatch, work)) or not any(programs)
    if _FUNCTION.fullmatch(line) or (
        is_setup and all(map(_CHANGES_THE_SHELL.fullmatch, filter(None, work)))
    ):
        return _SETUP
    return BACKGROUND if ignores_its_background(commands) else None
