"""Finding a project, and those of its files that may be code. A name is as in `hook/view.py`."""

import contextlib
import os
import subprocess
from collections import defaultdict, deque
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field

from admit.snapshot.kinds import COPY_PREFIX, SCRIPTS, is_named_as_code, may_be_code
from admit.util.spawning import spawn

MOST_ENTRIES = 100_000
"""A folder outside git is too large to be a project if a search of it meets more."""
_MOST_WITHOUT_CODE = 2_000
"""After so many files in a row with no code among them, the rest of a folder is taken for data."""
_CONFIG_FOLDERS = {"conf", "confs", "config", "configs", "cfg", "cfgs", "hparams", "settings"}
_OUTPUT_FOLDERS = {
    *("outputs", "output", "out", "multirun", "wandb", "mlruns", "lightning_logs", "logs"),
    *("runs", "results", "checkpoints", "build", "dist"),
}
_NEVER_CODE = {"__pycache__", "node_modules", "site-packages", "dist-packages"}
_SIGNS_OF_AN_ENVIRONMENT = "pyvenv.cfg", "conda-meta"
_SUBMODULE = "160000"


@dataclass
class Listing:
    root: str
    tracked: set[str] = field(default_factory=set)
    new: set[str] = field(default_factory=set)
    commit: str | None = None
    differing: set[str] = field(default_factory=set)
    """The tracked files that differ from the commit's, those that have gone included."""


def root_around(folder: str) -> str:
    """The git work tree around a folder, or else that folder. A home's tree is no project's."""
    above = folder
    while not os.path.lexists(f"{above}/.git") and above != "/":
        above = os.path.dirname(above)
    return folder if _is_shared(above) else above


def list_project(root: str, skipped: Collection[str]) -> Listing | None:
    """None if the folder is a home, or too large to be a project. No search enters `skipped`."""
    if _is_shared(root):
        return None
    if not (os.path.lexists(f"{root}/.git") and (listing := _from_git(root))):
        if (found := _search(root, skipped)) is None:
            return None
        listing = Listing(root, new=found)
    listing.new = set(_new_code(root, listing.new, listing.tracked))
    listing.tracked = set(filter(may_be_code, listing.tracked))
    return listing


def modules_in(first: Iterable[str]) -> Iterator[str]:
    """The paths of the modules in some folders, and in their packages."""
    folders = list(set(first))
    for folder in folders:
        with contextlib.suppress(OSError), os.scandir(folder) as entries:
            for _, entry in zip(range(MOST_ENTRIES), entries, strict=False):
                if entry.name.endswith(".py"):
                    yield entry.path
                elif entry.is_dir(follow_symlinks=False):
                    folders += [entry.path] * os.path.exists(f"{entry.path}/__init__.py")


def _is_shared(folder: str) -> bool:
    """Whether a folder has many projects in it: a home, one above a home, or one like /tmp."""
    home = os.path.realpath(os.path.expanduser("~"))
    with contextlib.suppress(OSError):
        if os.stat(folder).st_mode & 0o1002 == 0o1002:
            return True
    return f"{home}/".startswith(f"{folder.rstrip('/')}/")


def _from_git(root: str) -> Listing | None:
    """None if there is no git, or it can't read this tree."""
    status = "status", "--porcelain=v2", "--branch", "--no-renames", "--no-ahead-behind", "-uall"
    questions = ("ls-files", "--stage"), (*status, "--ignore-submodules=dirty")
    if not (answers := _ask_git(root, questions)):
        return None
    listing = Listing(root)
    inner: list[str] = []
    for line in answers[0]:
        name = line.partition("\t")[2]
        inner.append(name) if line.startswith(_SUBMODULE) else listing.tracked.add(name)
    for line in answers[1]:
        if line.startswith("# branch.oid ") and "(initial)" not in line:
            listing.commit = line.split()[2]
        elif line.startswith("? "):
            inner.append(line[2:-1]) if line.endswith("/") else listing.new.add(line[2:])
        elif line.startswith(("1 ", "u ")):
            listing.differing.add(line.split(" ", 8 if line.startswith("1") else 10)[-1])
    for folder in inner:  # a submodule, or another repository that has been cloned here
        if os.path.lexists(f"{root}/{folder}/.git") and (found := _from_git(f"{root}/{folder}")):
            listing.tracked.update(f"{folder}/{name}" for name in found.tracked)
            listing.new.update(f"{folder}/{name}" for name in found.new)
            listing.differing.update(f"{folder}/{name}" for name in found.differing)
    return listing


def _ask_git(root: str, questions: Iterable[Iterable[str]]) -> list[list[str]] | None:
    """The lines of each answer. The questions are asked at once, and git writes nothing."""
    about_a_tree = "GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE"
    environment = {k: v for k, v in os.environ.items() if k not in about_a_tree}
    quiet = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with contextlib.suppress(OSError), contextlib.ExitStack() as processes:
        commands = (["git", "--no-optional-locks", *words, "-z"] for words in questions)
        asked = [
            processes.enter_context(spawn(words, cwd=root, env=environment, **quiet))
            for words in commands
        ]
        answers = [os.fsdecode(git.communicate()[0]).split("\0")[:-1] for git in asked]
        return None if any(git.returncode for git in asked) else answers
    return None


def _search(root: str, skipped: Collection[str]) -> set[str] | None:
    """The files that may be code, in a folder that git doesn't know. None if it is too large."""
    found, folders, count = set(), deque([""]), 0
    while folders:
        folder, since_code, inner = folders.popleft(), 0, list[str]()
        with contextlib.suppress(OSError), os.scandir(f"{root}/{folder}") as entries:
            for entry in entries:
                count, since_code = count + 1, since_code + 1
                if is_named_as_code(entry.name) and not entry.name.endswith(".json"):
                    since_code = 0
                if folder and since_code > _MOST_WITHOUT_CODE:
                    inner.clear()
                    break
                if count > MOST_ENTRIES:
                    return None
                if entry.is_dir(follow_symlinks=False):
                    inner.append(folder + entry.name)
                elif may_be_code(entry.name):
                    found.add(folder + entry.name)
        folders += (f"{n}/" for n in inner if f"{n}/" not in skipped and not _has_no_code(root, n))
    return found


def _has_no_code(root: str, folder: str) -> bool:
    """Whether a folder with no tracked file is hidden, an environment, or output."""
    part = os.path.basename(folder)
    if part.startswith(".") or part in _NEVER_CODE:
        return True
    if part in _OUTPUT_FOLDERS and _CONFIG_FOLDERS.isdisjoint(folder.split("/")):
        return not os.path.exists(f"{root}/{folder}/__init__.py")
    return any(os.path.exists(f"{root}/{folder}/{sign}") for sign in _SIGNS_OF_AN_ENVIRONMENT)


def _new_code(root: str, new: Iterable[str], tracked: Collection[str]) -> Iterator[str]:
    """Those of the untracked files that are in a folder of code. Programs write YAML too."""
    by_folder = defaultdict(list)
    for name in new:
        folder, _, part = name.rpartition("/")
        if may_be_code(part) and not part.endswith(".json") and not part.startswith(COPY_PREFIX):
            by_folder[folder].append(name)
    with_tracked = {name.rpartition("/")[0] for name in tracked} if by_folder else set()
    is_excluded = {"": False}
    for folder in with_tracked:
        while folder not in is_excluded:
            is_excluded[folder], folder = False, os.path.dirname(folder)

    def excludes(folder: str) -> bool:
        if folder not in is_excluded:
            is_excluded[folder] = excludes(os.path.dirname(folder)) or _has_no_code(root, folder)
        return is_excluded[folder]

    for folder, names in by_folder.items():
        has_code = folder in with_tracked or any(name.lower().endswith(SCRIPTS) for name in names)
        is_config = not _CONFIG_FOLDERS.isdisjoint(folder.split("/"))
        if (not folder or has_code or is_config) and not excludes(folder):
            yield from names
