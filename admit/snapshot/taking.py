"""Taking a snapshot of the code around a job's folder."""

import contextlib
import os
import time
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace

from admit.errors import AdmitError
from admit.model.code import MOST_NAMES, Code, Snapshot, some_of
from admit.settings import Settings, user_config
from admit.snapshot.hook.ledger import CONFIG, status_of
from admit.snapshot.kinds import is_named_as_code
from admit.snapshot.listing import Listing, list_project, modules_in, root_around
from admit.snapshot.reading import Project
from admit.snapshot.store import CodeStore, Files, hash_of, id_of
from admit.snapshot.variables import LEDGER
from admit.util import records
from admit.util.units import format_size

MAX_FILES, MAX_BYTES = 20_000, 100 << 20
_TRIES = 5
_INSTALLED = {"site-packages", "dist-packages"}


class _Changed(Exception):
    """A file, which it names, has changed since it was last looked at."""


def take_snapshot(
    settings: Settings,
    folder: str,
    scripts: Iterable[str] = (),
    data: Iterable[str] = (),
    live: str = "--live",
) -> Snapshot:
    """Store the code around a folder, with these scripts and without these data files.

    Inside a job it is the job's own snapshot, with what the job has written. `live` is how the
    caller's user does without one.
    """
    store, folder = CodeStore(settings), os.path.realpath(folder)
    scripts, data = ([os.path.join(folder, path) for path in paths] for paths in (scripts, data))
    for _ in range(_TRIES):
        try:
            return _of_this_job(settings, store, folder, scripts) or _afresh(
                settings, store, folder, scripts, data, live
            )
        except _Changed as changed:
            name = str(changed)
            time.sleep(0.05)
    raise AdmitError(
        f"{some_of([name])} keeps changing while it is read",
        f"wait for what writes it, have git ignore it, or add {live}",
    )


def differences(old: Files, new: Files) -> list[str]:
    return sorted(name for name in {*old, *new} if old.get(name) != new.get(name))


def _afresh(
    settings: Settings,
    store: CodeStore,
    folder: str,
    scripts: list[str],
    data: list[str],
    live: str,
) -> Snapshot:
    taken_at, root = time.time(), root_around(folder)
    project = Project(settings, store, root)
    own = settings.state_dir, settings.lock_dir, user_config().parent
    # The root's own name is empty: a project may be one of those folders, and is still taken.
    own_folders = tuple(filter(None, (project.name_of(f"{path.absolute()}/") for path in own)))
    listing = list_project(root, own_folders) or Listing(root)
    names = listing.tracked | listing.new
    named = _scripts_among(project, scripts)
    unlisted = (project.path_of(script) for script in named - names if script.endswith(".py"))
    names.update(map(project.name_of, modules_in(map(os.path.dirname, unlisted))))
    not_code = {project.name_of(os.path.abspath(p)) for p in (*data, settings.simulate or "/")}
    names = {name for name in names - not_code if not name.startswith(own_folders)}
    statuses = project.statuses(_without_links_out(project, names) | named)
    _check_size(statuses, root, live)
    files = project.entries(statuses, named)
    version = _store(store, project, files, statuses)
    untracked = [name for name in listing.new & files.keys() if name.endswith(CONFIG)]
    is_edited = any(name in files or is_named_as_code(name) for name in listing.differing)
    is_clean = listing.commit and not is_edited and listing.new.isdisjoint(files)
    return Snapshot(
        Code(version, listing.commit, not is_clean),
        os.path.relpath(root, folder),
        taken_at,
        tuple(sorted(untracked)) if len(untracked) <= MOST_NAMES else ("",),
    )


def _of_this_job(
    settings: Settings, store: CodeStore, folder: str, scripts: list[str]
) -> Snapshot | None:
    """The project as the job around this process sees it. None outside that job's project."""
    if LEDGER not in os.environ:
        return None
    from admit.snapshot.hook.view import View

    try:
        view = View(os.environ[LEDGER])
    except (OSError, ValueError):
        return None
    own = records.from_text(Snapshot, view.ledger.header[-1])
    inside, around = f"{view.root.rstrip('/')}/", root_around(folder)
    is_another_project = around.startswith(inside) and os.path.lexists(f"{around}/.git")
    if not own or not f"{folder}/".startswith(inside) or is_another_project:
        return None
    if view.store != str(store.path):
        return None
    project = Project(settings, store, view.root)
    named = _scripts_among(project, scripts)
    changed = project.changed(view.files, view.files)
    written = {name for name in changed if view.may_be_own(name, status_of(view.path_of(name)))}
    statuses = project.statuses(written | (named - view.files.keys()))
    files = {name: entry for name, entry in view.files.items() if name not in written}
    files.update(project.entries(statuses, statuses))
    version = _store(store, project, files, statuses)
    code = replace(own.code, id=version, dirty=own.code.dirty or version != own.code.id)
    return replace(own, code=code, root=os.path.relpath(view.root, folder))


def _store(
    store: CodeStore, project: Project, files: Files, statuses: Mapping[str, os.stat_result]
) -> str:
    """Store a version, and return its id. Raises _Changed if a file is not as its status says."""
    if store.has(version := id_of(files)):
        return version
    lacking = store.lacking(files)

    def texts() -> Iterator[bytes]:
        for name, entry in files.items():
            if entry[:-1] in lacking:
                text, status = project.read(name) or (b"", None)
                before = statuses.get(name)
                is_same = status and before and status.st_ctime_ns == before.st_ctime_ns
                if not is_same or hash_of(text) != entry[:-1]:
                    raise _Changed(name)
                yield text

    store.add_texts(texts())
    store.add_version(files)
    return version


def _scripts_among(project: Project, paths: Iterable[str]) -> set[str]:
    """The names of these scripts, less those that are installed programs."""
    names = set()
    for path in filter(os.path.isfile, paths):
        parts = os.path.realpath(path).split("/")
        is_program = parts[-2] in ("bin", "sbin") and not is_named_as_code(path)
        if not is_program and _INSTALLED.isdisjoint(parts) and parts[1] not in ("proc", "dev"):
            with contextlib.suppress(OSError), open(path, "rb") as file:
                names.update([project.name_of(path)] * (b"\0" not in file.read(1024)))
    return names


def _without_links_out(project: Project, names: Collection[str]) -> set[str]:
    """Leave out links to what is outside the project: it may be secret, or differ by host."""
    links = (name for name in names if os.path.islink(project.path_of(name)))
    targets = {name: project.name_of(os.path.realpath(project.path_of(name))) for name in links}
    return {name for name in names if not targets.get(name, "").startswith("/")}


def _check_size(statuses: Mapping[str, os.stat_result], root: str, live: str) -> None:
    sizes = {name: status.st_size for name, status in statuses.items() if is_named_as_code(name)}
    if len(sizes) <= MAX_FILES and sum(sizes.values()) <= MAX_BYTES:
        return
    by_count, weights = len(sizes) > MAX_FILES, Counter[str]()
    for name, size in sizes.items():
        weights["/".join(name.split("/")[:-1][:2]) or "."] += 1 if by_count else size
    shown = "{:,} files".format if by_count else format_size
    largest = some_of([f"{folder} ({shown(weight)})" for folder, weight in weights.most_common(3)])
    limit = shown(MAX_FILES if by_count else MAX_BYTES)
    raise AdmitError(
        f"{root} has more code than the {limit} that a snapshot takes, most of it in {largest}",
        f"have git ignore what is not code, or add {live} to run the files as they then are",
    )
