"""The bids of one user's runners, by which they agree on who keeps devices for a job on offer."""

from collections.abc import Mapping

from admit.model.job import FORMAT, Bids
from admit.model.runner_notice import SILENT_AFTER
from admit.store.connection import Connection
from admit.util import records

BidsByKind = Mapping[str, Mapping[str, int]]
"""By the digest of a request, each host's bid."""
_EXCHANGES_PER_FULL_READING = 600
"""A quick failover can lose a change and give its number to another, which no runner could tell."""


class BidExchange:
    """One runner's copy of everyone's bids. Redis sends it only those that have changed."""

    def __init__(self, connection: Connection, user: str) -> None:
        self._redis, self._key = connection, connection.keys.job_bids(user)
        self._by_runner: dict[str, Bids | None] = {}
        self._by_kind: BidsByKind = {}
        self._last_change, self._exchanges = "0", 0

    def exchange(self, runner_id: str, own: Bids) -> BidsByKind:
        """Post a runner's bids, and return those of all the user's runners that are alive."""
        known = self._last_change if self._exchanges % _EXCHANGES_PER_FULL_READING else "0"
        terms = runner_id, records.to_text(own, format=FORMAT), round(SILENT_AFTER * 1000), known
        self._last_change, is_all, *flat = self._redis.run("job_bids", [self._key], *terms)
        self._exchanges += 1
        if is_all:
            self._by_runner.clear()
        for changed, text in zip(flat[::2], flat[1::2], strict=True):
            self._by_runner[changed] = records.from_text(Bids, text)
        if flat:
            self._by_kind = self._lowest_of_each_host()
        return self._by_kind

    def _lowest_of_each_host(self) -> BidsByKind:
        """A host has several runners if its jobs were submitted with different settings."""
        found: dict[str, dict[str, int]] = {}
        for bids in filter(None, self._by_runner.values()):
            for bid in bids.bids:
                by_host = found.setdefault(bid.kind, {})
                by_host[bids.host] = min(bid.obstacles, by_host.get(bids.host, bid.obstacles))
        return found
