"""The catalog: an SQLite file by which a few of a user's many finished jobs are found.

It only says which records to read, and `sources.py` finds what it lacks. Deleting it loses
nothing. A **source** is a place that has jobs' ids: a spool's `closed/`, or Redis. A job is
**settled** once it is over for good. Until then it is **loose**, and every reader reads it.
"""

import contextlib
import hashlib
import os
import re
import time
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from admit.batch.records.folder import JobFolder
from admit.util.files import append_privately

if TYPE_CHECKING:
    import sqlite3

REDIS = "redis"
"""The name of that source. A spool's is its id."""
_LOCK_SECONDS = 5.0
_KEEP_UNUSED_SECONDS = 30 * 86400
_TABLES = """
CREATE TABLE bookmarks (source PRIMARY KEY, bookmark);
CREATE TABLE members (source, id, moment, PRIMARY KEY (source, id)) WITHOUT ROWID;
CREATE INDEX by_moment ON members (source, moment);
CREATE TABLE jobs (
    number INTEGER PRIMARY KEY AUTOINCREMENT, is_loose, id UNIQUE, name, submitted_at, ended_at,
    has_failed, is_on_disk, is_part, retry_of, claim, array, version
);
CREATE INDEX loose ON jobs (id) WHERE is_loose;
CREATE INDEX by_name ON jobs (name, submitted_at, id);
CREATE INDEX by_submission ON jobs (submitted_at, id);
CREATE INDEX by_end ON jobs (ended_at, id);
CREATE INDEX failures ON jobs (ended_at, id) WHERE has_failed;
CREATE INDEX parts ON jobs (submitted_at, id) WHERE is_part;
CREATE INDEX retries ON jobs (retry_of) WHERE retry_of IS NOT NULL;
CREATE INDEX by_claim ON jobs (claim) WHERE claim IS NOT NULL;
CREATE INDEX by_array ON jobs (array) WHERE array IS NOT NULL;
CREATE INDEX by_version ON jobs (version) WHERE version IS NOT NULL
"""
_FORMAT = 1
"""It is in the file's name, so releases with other tables each have their own catalog."""


class Entry(NamedTuple):
    """A settled job's row. Text that a user or another host has written is as `key_of` gives it."""

    id: str
    name: bytes | None
    submitted_at: float
    ended_at: float
    has_failed: bool
    is_on_disk: bool
    is_part: bool
    retry_of: bytes | None
    claim: bytes | None
    array: bytes | None
    version: str | None


def key_of(text: str | None) -> bytes | None:
    """SQLite takes only valid Unicode as text, and a name may be any bytes."""
    return None if text is None else text.encode("utf-8", "surrogatepass")


@dataclass
class Difference:
    """How a source differs from what the catalog has of it."""

    bookmark: str
    """How far the source has been read."""
    came: dict[str, float] = field(default_factory=dict)
    """Each id's moment: when Redis last changed the job, or when its record is next tidied."""
    went: set[str] = field(default_factory=set)


class Unusable(Exception):
    """The catalog is locked, damaged or out of reach, or this Python has no SQLite."""


class Catalog:
    """The file as it was first found. With no file, it is empty. Any method may raise Unusable."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self.edition = 0
        """A random number that tells this file from one that replaces it. 0 for no file."""
        self.bookmarks: dict[str, str] = {}
        self.last_number = 0
        """Jobs are numbered in the order in which the catalog has heard of them."""

    def open(self) -> None:
        if self._path and os.path.exists(self._path):
            with self._connection() as database:
                self.edition, self.bookmarks = _state_of(database)
                if self.edition:
                    (last,) = database.execute("SELECT max(number) FROM jobs").fetchone()
                    self.last_number = last or 0

    @contextlib.contextmanager
    def cursor(self, query: str, *terms: object) -> Iterator[Iterable[Any]]:
        if not self.edition:
            yield ()
            return
        with self._connection() as database, contextlib.closing(database.cursor()) as cursor:
            yield cursor.execute(query, terms)

    def ids(self, query: str, *terms: object) -> list[str]:
        return [found for (found,) in self.rows_for_each(query, [terms])]

    def members(self, source: str, among: Collection[str] | None = None) -> dict[str, float]:
        """The moment of each id that a source has, or of those `among` some."""
        query = "SELECT id, moment FROM members WHERE source = ?"
        if among is None:
            return dict(self.rows_for_each(query, [(source,)]))
        return dict(self.rows_for_each(f"{query} AND id = ?", [(source, i) for i in among]))

    def rows_for_each(self, query: str, terms: Sequence[Sequence[object]]) -> list[Any]:
        if not self.edition or not terms:
            return []
        with self._connection() as database:
            return [row for each in terms for row in database.execute(query, each)]

    def save(
        self, changes: Mapping[str, Difference], settled: Sequence[Entry], missing: Collection[str]
    ) -> bool:
        """Store all of this, or nothing if another process has stored changes since `open`."""
        with self._connection(to_write=True) as database:
            if _state_of(database) != (self.edition, self.bookmarks):
                return False
            if not (edition := self.edition):
                for statement in _TABLES.split(";"):
                    database.execute(statement)
                edition = 1 + int.from_bytes(os.urandom(3), "big")
                database.execute(f"PRAGMA user_version = {edition}")
            bookmarks = self.bookmarks | {name: one.bookmark for name, one in changes.items()}
            database.executemany("REPLACE INTO bookmarks VALUES (?, ?)", bookmarks.items())
            _store_members(database, changes)
            # A job keeps its number, and a loose one keeps its row for those who are reading.
            columns, marks = ", ".join(Entry._fields), ", ".join("?" * len(Entry._fields))
            update = ", ".join(f"{name} = excluded.{name}" for name in Entry._fields[1:])
            database.executemany(
                f"INSERT INTO jobs (is_loose, {columns}) VALUES (0, {marks}) "
                f"ON CONFLICT (id) DO UPDATE SET is_loose = 0, {update}",
                settled,
            )
            changed = {i for one in changes.values() for i in (*one.came, *one.went)}
            database.executemany(
                "INSERT INTO jobs (is_loose, id) VALUES (1, ?) "
                "ON CONFLICT (id) DO UPDATE SET is_loose = 1",
                zip(changed.difference(entry.id for entry in settled)),
            )
            # A record that can't be read stays loose, since it may only be half copied.
            went = (job_id for one in changes.values() for job_id in one.went)
            database.executemany(
                "DELETE FROM jobs WHERE id = :id AND NOT EXISTS (SELECT 1 FROM members WHERE "
                "source IN (SELECT source FROM bookmarks WHERE source != :besides) AND id = :id)",
                [
                    *({"id": job_id, "besides": ""} for job_id in went),
                    *({"id": job_id, "besides": REDIS} for job_id in missing),
                ],
            )
        self.edition, self.bookmarks = edition, bookmarks
        return True

    def set_moments(self, source: str, moments: Mapping[str, float]) -> None:
        """It never raises. If it fails, those jobs are only read again."""
        if self.edition and moments:
            with contextlib.suppress(Unusable), self._connection(to_write=True) as database:
                terms = ((moment, source, job_id) for job_id, moment in moments.items())
                database.executemany(
                    "UPDATE members SET moment = ? WHERE source = ? AND id = ?", terms
                )

    @contextlib.contextmanager
    def _connection(self, to_write: bool = False) -> "Iterator[sqlite3.Connection]":
        """One transaction. No lock outlasts it, so a stopped command seldom holds another up."""
        try:
            import sqlite3
        except ImportError:  # pyenv builds a Python without it where the headers are missing
            raise Unusable from None
        if not self._path:
            raise Unusable
        try:
            if to_write and not self.edition:
                self._path.parent.parent.mkdir(0o700, parents=True, exist_ok=True)
                self._path.parent.mkdir(0o700, exist_ok=True)
                if not self._path.exists():
                    append_privately(self._path).close()
            address = f"{self._path.absolute().as_uri()}?mode=rw"
            database = sqlite3.connect(
                address, timeout=_LOCK_SECONDS, isolation_level=None, uri=True
            )
            with contextlib.closing(database):
                database.execute("BEGIN IMMEDIATE" if to_write else "BEGIN")
                if self.edition not in (0, _edition_of(database)):
                    raise Unusable
                yield database
                database.execute("COMMIT")
        except (OSError, sqlite3.Error) as error:
            if (
                type(error) is sqlite3.DatabaseError
            ):  # it is damaged, so the next reader starts anew
                with contextlib.suppress(OSError):
                    self._path.unlink()
            raise Unusable from error


def catalog_path(folder: JobFolder) -> Path:
    """Each pool has its own, and so has each host where locks may not reach the others."""
    settings = folder.settings
    pool = re.sub(r"//.*@|\?.*", "", settings.redis_url or ""), settings.namespace
    host = settings.host if folder.may_be_shared else ""
    digest = hashlib.sha256(ascii((pool, host)).encode()).hexdigest()[:12]
    return folder.path / "catalogs" / f"{digest}.{_FORMAT}"


def delete_unused_catalogs(folder: JobFolder) -> None:
    """Those of an earlier pool, host name or release."""
    own = catalog_path(folder)
    for path in own.parent.glob("*"):
        with contextlib.suppress(OSError):
            is_unused = time.time() - path.stat().st_mtime > _KEEP_UNUSED_SECONDS
            if is_unused and not path.name.startswith(own.name):
                path.unlink()


def _edition_of(database: "sqlite3.Connection") -> int:
    return int(database.execute("PRAGMA user_version").fetchone()[0])


def _state_of(database: "sqlite3.Connection") -> tuple[int, dict[str, str]]:
    edition = _edition_of(database)
    return edition, dict(database.execute("SELECT * FROM bookmarks") if edition else ())


def _store_members(database: "sqlite3.Connection", changes: Mapping[str, Difference]) -> None:
    for source, one in changes.items():
        came = ((source, job_id, moment) for job_id, moment in sorted(one.came.items()))
        database.executemany("REPLACE INTO members VALUES (?, ?, ?)", came)
        went = ((source, job_id) for job_id in one.went)
        database.executemany("DELETE FROM members WHERE source = ? AND id = ?", went)
