"""Holding a new counter at 0 until Prometheus has seen it, as `increase()` misses a first value."""

import math
import time
from collections import Counter
from dataclasses import replace

from admit_exporter.accounting.accounts import EndingKey, Totals

_LONGEST_SCRAPE_INTERVAL = 300.0


class FirstZeros:
    """For the counters of endings, since a lease can begin and end between two scrapes.

    Where no Prometheus scrapes, nothing is held, so a script that reads once gets the true count.
    Whichever thread takes a snapshot uses it, under the exporter's lock.
    """

    def __init__(self) -> None:
        self._offered: set[EndingKey] = set()
        self._scraped: set[EndingKey] = set()
        self._scraped_at = -math.inf

    def to_serve(self, totals: Totals) -> Totals:
        self._offered = set(totals.endings)
        self._scraped &= self._offered
        if time.monotonic() - self._scraped_at > _LONGEST_SCRAPE_INTERVAL:
            return totals
        shown = {key: n if key in self._scraped else 0 for key, n in totals.endings.items()}
        return replace(totals, endings=Counter(shown))

    def note_scrape(self) -> None:
        """Prometheus has scraped what `to_serve` last returned."""
        self._scraped, self._scraped_at = set(self._offered), time.monotonic()
