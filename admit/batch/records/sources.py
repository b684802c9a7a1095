"""What the catalog lacks: how each source has changed since the catalog was last saved.

Nobody who writes a record writes to the catalog. A reader asks each spool's `closings`, and the
user's news in Redis. Both also show what an earlier release, a crash or a restore has done.
"""

import contextlib
from collections.abc import Callable, Collection, Sequence
from typing import TYPE_CHECKING, TypeVar

from admit.batch.records.catalog import REDIS, Catalog, Difference, Entry, Unusable, catalog_path
from admit.batch.records.folder import JobFolder
from admit.batch.records.spool import CLOSED, OPEN, Spool
from admit.errors import StoreDown

if TYPE_CHECKING:
    from admit.store.jobs import JobStore

WORTH_SAVING = 32
"""To read fewer jobs than this again costs less than a write to the disk."""
_Answer = TypeVar("_Answer")


class Sources:
    """The catalog, with all that it lacked when this was made. With no `store`, Redis is left out.

    `is_thorough` lists every folder, whatever its `closings` say.
    """

    def __init__(
        self, folder: JobFolder, store: "JobStore | None" = None, is_thorough: bool = False
    ) -> None:
        self._folder, self._store, self._is_thorough = folder, store, is_thorough
        # The open jobs come first, so that one which is being closed is not missed.
        self.open_ids = {job_id for spool in folder.spools for job_id in spool.ids(OPEN)}
        self.outage: StoreDown | None = None
        self.catalog = Catalog(catalog_path(folder))
        self._unsaved: dict[str, Difference] = {}
        self._has_failed_to_save = False
        self._most_read = 0
        """The most ids that it has had to read from one source."""
        try:
            self.catalog.open()
            self._compare()
        except Unusable:
            self._do_without_catalog()

    @property
    def changed_ids(self) -> set[str]:
        return {i for one in self._unsaved.values() for i in (*one.came, *one.went)}

    def ask(self, question: Callable[[], _Answer]) -> _Answer:
        """Put a question to the catalog. If that fails, it is put again with every id unsaved."""
        try:
            return question()
        except Unusable:
            self._do_without_catalog()
            return question()

    def save(
        self, settled: Sequence[Entry] = (), missing: Collection[str] = (), even_few: bool = False
    ) -> bool:
        """Bring the catalog up to date, if that is worth while and can be done now."""
        is_worth_it = max(self._most_read, len(settled) + len(missing)) >= WORTH_SAVING
        is_worth_it |= bool(even_few and self.catalog.edition)
        if not is_worth_it or self._has_failed_to_save:  # each try may wait for a lock
            return False
        self._has_failed_to_save = True
        with contextlib.suppress(Unusable):
            if self.catalog.save(self._unsaved, settled, missing):
                self._unsaved, self._most_read, self._has_failed_to_save = {}, 0, False
        return not self._has_failed_to_save

    def has_record_between(self, least: str, beyond: str) -> bool:
        """Whether this disk may have a job whose id is from `least` on, and before `beyond`."""
        query = "SELECT id FROM members WHERE source = ? AND id >= ? AND id < ?"
        terms = [(spool.id, least, beyond) for spool in self._folder.spools]
        saved = self.ask(lambda: self.catalog.rows_for_each(query, terms))
        return bool(saved) or any(least <= i < beyond for i in self.open_ids | self.changed_ids)

    def due_for_tidying(self, spool: Spool, now: float) -> set[str]:
        query = "SELECT id FROM members WHERE source = ? AND moment <= ?"
        saved = self.ask(lambda: self.catalog.ids(query, spool.id, now))
        unsaved = self._unsaved.get(spool.id, Difference(""))
        return {*saved, *unsaved.came} - unsaved.went

    def _do_without_catalog(self) -> None:
        self.catalog = Catalog(None)
        self._compare()

    def _compare(self) -> None:
        self._unsaved = {spool.id: self._in_spool(spool) for spool in self._folder.spools}
        for deleted in self.catalog.bookmarks.keys() - self._unsaved.keys() - {REDIS}:
            self._unsaved[deleted] = Difference("", went=set(self.catalog.members(deleted)))
        if self._store:
            try:
                self._unsaved[REDIS] = self._in_redis(self._store)
            except StoreDown as outage:
                self.outage = outage

    def _in_spool(self, spool: Spool) -> Difference:
        bookmark, is_there = spool.closings.since(self.catalog.bookmarks.get(spool.id, ""))
        if is_there is None or self._is_thorough:
            known, present = self.catalog.members(spool.id).keys(), set(spool.ids(CLOSED))
        else:
            known = self.catalog.members(spool.id, among=is_there).keys()
            present = {job_id for job_id, is_so in is_there.items() if is_so}
        self._most_read = max(self._most_read, len(known), len(present), len(is_there or ()))
        return Difference(bookmark, dict.fromkeys(present - known, 0.0), known - present)

    def _in_redis(self, store: "JobStore") -> Difference:
        """Its bookmark is `EPOCH TIME COUNT`.

        A wipe, a restore or a clock that is set back may leave no news, but changes the count.
        """
        epoch, time, count = self.catalog.bookmarks.get(REDIS, "- 0 0").split()
        news = store.changed_since(int(time))
        known = self.catalog.members(REDIS, among=news.times)
        query = "SELECT id FROM members WHERE source = ? AND moment < ?"
        went = set(self.catalog.ids(query, REDIS, news.oldest)) - news.times.keys()
        expected = int(count) + len(news.times) - len(known) - len(went)
        if int(time) and (news.epoch, news.total) != (epoch, expected):
            news, known = store.changed_since(0), self.catalog.members(REDIS)
            went = known.keys() - news.times.keys()
            self._most_read, expected = max(self._most_read, len(known)), len(news.times)
        self._most_read = max(self._most_read, len(news.times), len(went))
        # A job may change again in the very millisecond in which it was read.
        came = {i: at for i, at in news.times.items() if at != known.get(i) or at == int(time)}
        return Difference(f"{news.epoch} {news.now} {expected}", came, went)
