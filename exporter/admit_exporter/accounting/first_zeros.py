"""Holding a new counter at 0 until it has been scraped, since `increase()` misses a first value."""

from collections import Counter
from dataclasses import replace

from admit_exporter.accounting.accounts import EndingKey, Totals


class FirstZeros:
    """For the counters of endings, since a lease can begin and end between two scrapes.

    Whichever thread takes a snapshot uses it, under the exporter's lock.
    """

    def __init__(self) -> None:
        self._offered: set[EndingKey] = set()
        self._scraped: set[EndingKey] = set()

    def to_serve(self, totals: Totals) -> Totals:
        self._offered = set(totals.endings)
        self._scraped &= self._offered
        shown = {key: n if key in self._scraped else 0 for key, n in totals.endings.items()}
        return replace(totals, endings=Counter(shown))

    def note_scrape(self) -> None:
        """What `to_serve` last returned has been scraped."""
        self._scraped = set(self._offered)
