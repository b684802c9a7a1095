"""A file's name in its project, and telling code from data by that."""

import os

from admit.snapshot.hook.ledger import CONFIG
from admit.snapshot.hook.programs import COMPILED

MAX_FILE_BYTES = 1 << 20
SHELL_SCRIPTS = ".sh", ".bash", ".zsh", ".sbatch", ".slurm"
OTHER_SCRIPTS = ".r", ".jl", ".lua", ".pl", ".pm", ".rb", ".js", ".m"
MAKEFILES = "Makefile", "makefile", "GNUmakefile"
SCRIPTS = (".py", *SHELL_SCRIPTS, *OTHER_SCRIPTS)
_ENDINGS = (*SCRIPTS, *CONFIG, *COMPILED, ".pyi", ".mk", ".j2", ".jinja", ".libsonnet")
_WHOLE_NAMES = {*MAKEFILES, "CMakeLists.txt", "Snakefile", "Dockerfile"}
COPY_PREFIX = ".admit-"
"""Begins the name of the copy that a script in another language is run from."""


def name_under(root: str, path: str) -> str:
    """A path's name in a project. Links are followed in its folder, and not in its last part."""
    folder, part = os.path.split(path)
    return os.path.join(os.path.realpath(folder), part).removeprefix(f"{root.rstrip('/')}/")


def is_named_as_code(name: str) -> bool:
    return name.lower().endswith(_ENDINGS) or name.rpartition("/")[2] in _WHOLE_NAMES


def may_be_code(name: str) -> bool:
    """Whether it is named as code, or has no ending and so is code if it begins with `#!`."""
    return is_named_as_code(name) or "." not in name.rpartition("/")[2]
