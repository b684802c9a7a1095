"""The changed files that keep work from starting, since it would not get the snapshot's text."""

import contextlib
import os
import re
from collections.abc import Collection, Sequence

from admit.model.code import ALL_CONFIG, CONFIG_NOT_IN, VERSION_PATTERN, some_of
from admit.snapshot.hook.ledger import CONFIG, is_among, status_of
from admit.snapshot.hook.view import WRITTEN, is_marked
from admit.snapshot.invocation import Kind
from admit.snapshot.reach import Reach
from admit.snapshot.reading import Project
from admit.snapshot.store import Files, MissingCode
from admit.snapshot.version import Version


def obstacles(
    version: Version, project: Project, reach: Reach, written: Collection[str] = ()
) -> list[str]:
    """A file that some job has written is no obstacle, since that is not an edit."""
    unled = set(reach.unled)
    for script in reach.scripts:
        folder = os.path.dirname(version.path_of(script.name))
        if script.invocation.kind is Kind.INTERPRETER and not os.access(folder, os.W_OK):
            unled.add(script.name)  # its copy can't be put beside it
    gone = [name for name in reach.needed if not status_of(version.path_of(name))]
    own, store = inherited(version, written), str(version.store.path)
    return [
        name
        for name in sorted({*project.changed(version.files, unled), *gone})
        if not is_among(name, own)
        and not is_marked(store, version.path_of(name), WRITTEN, version.snapshot.taken_at)
    ]


def inherited(version: Version, written: Collection[str]) -> set[str]:
    """The names that earlier work has passed on, with those that stand for several spelt out."""
    names: set[str] = set()
    for name in set(written) - {CONFIG_NOT_IN + version.snapshot.code.id}:
        if name == ALL_CONFIG or re.fullmatch(CONFIG_NOT_IN + VERSION_PATTERN, name):
            watched: Files = {}
            with contextlib.suppress(MissingCode):
                watched = {} if name == ALL_CONFIG else version.store.files(name[-16:])
            names.update(n for n in version.files if n.endswith(CONFIG) and n not in watched)
        else:
            names.add(name)
    return names


def why_it_waits(names: Sequence[str]) -> str:
    has = "has" if len(names) == 1 else "have"
    return f"{some_of(names)} {has} changed, and would not be read as submitted"
