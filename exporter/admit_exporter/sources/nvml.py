"""The `nvml` source: every card, through a helper process. One card's trouble is its own."""

import contextlib
import logging
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from admit.errors import DriverError
from admit.gpu.helper_process import HelperFailed, HelperProcess
from admit.gpu.hung import HungCards
from admit.gpu.readings import device_from
from admit.model import faults
from admit.model.device import UNIDENTIFIED, Device
from admit.model.faults import Fault
from admit.settings import Settings
from admit_exporter.accounting.activity import Span, extended, spans_of
from admit_exporter.options import Options

_log = logging.getLogger(__name__)
# An old NVML client can go on listing MIG instances that have been deleted.
HELPER_LIFETIME = 900.0


@dataclass(frozen=True)
class Card:
    """A physical GPU."""

    devices: tuple[Device, ...]
    """Itself, or its MIG instances."""
    up: bool = False
    read_at: float | None = None
    """When it last answered."""
    values: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    """Its telemetry, and that of its instances, by UUID."""
    work: Mapping[str, tuple[Span, ...]] = field(default_factory=dict)
    """The recent past of each device, by UUID."""

    @property
    def uuid(self) -> str:
        return self.devices[0].gpu

    @property
    def name(self) -> str:
        return (self.devices[0].name or "").partition(" MIG ")[0]

    @property
    def own(self) -> Mapping[str, float]:
        return self.values.get(self.uuid, {})

    def with_activity(self) -> Iterator[Device]:
        """Its devices, with engine activity as a MIG instance's utilisation, which NVML lacks."""
        for device in self.devices:
            activity = self.values.get(device.uuid, {}).get("activity_ratio:engine")
            yield replace(device, utilization=activity) if device.kind == "mig" else device

    def down(self, fault: Fault) -> "Card":
        devices = tuple(device.unread(fault) for device in self.devices)
        return Card(devices, read_at=self.read_at, work=self.work)


@dataclass(frozen=True)
class Gpus:
    """One reading of the `nvml` source."""

    cards: tuple[Card, ...] = ()
    driver_version: str = ""
    began_at: float = 0.0
    vanished: tuple[Card, ...] = ()
    """Those that raised an XID and then left the driver's list."""

    @property
    def devices(self) -> list[Device]:
        return [device for card in self.cards for device in card.devices]

    def outdated(self) -> "Gpus":
        """The same cards with no readings, to serve while the driver can't be read."""
        cards = tuple(card.down(faults.NO_DRIVER) for card in self.cards)
        return replace(self, cards=cards, began_at=time.time())


class XidCount(NamedTuple):
    times: int
    last_at: float


class GpuReader:
    """Reads every card, on its source's thread. Other threads read `xids` and set `let_go`."""

    def __init__(self, settings: Settings, options: Options) -> None:
        self._settings, self._options = settings, options
        self._helper = HelperProcess(settings)
        self._helper_since = time.monotonic()
        # The scout retries hung cards. That may kill it, which must not lose the helper's XIDs.
        self._scout = HelperProcess(settings)
        self._spare = HelperProcess(settings)
        self._cards: dict[int, Card] = {}
        self._vanished: dict[str, Card] = {}
        """By UUID, the cards that have left the driver's list."""
        self.let_go = False
        """Whether to keep no hold on the driver between readings, so that it allows a reset."""
        self._hung = HungCards()
        self._started_at = time.time()
        self._closed = False
        self.xids: Mapping[tuple[str, int], XidCount] = {}
        """By UUID and XID. It outlasts a failed reading, since an XID may be why that failed."""

    def read(self) -> Gpus:
        began_at = time.time()
        with contextlib.suppress(HelperFailed):
            self._count(self._helper.call("xids") if self._helper.running else ())
        indices = range(self._helper.call("count"))
        version = self._helper.call("driver_version") or ""
        earlier = self._vanished | {card.uuid: card for card in self._cards.values()}
        if len(indices) != len(self._cards):  # the rest are renumbered
            self._cards, self._hung = {}, HungCards()
        self._retry_hung()
        self._cards = {index: self._read_card(index, earlier) for index in indices}
        # Keep a card that vanished after an XID, since its series tell what happened.
        struck = {uuid for uuid, _ in self.xids} - {card.uuid for card in self._cards.values()}
        self._vanished = {u: earlier[u].down(faults.OFF_THE_BUS) for u in struck if u in earlier}
        if self.let_go:
            self._helper.close()
            self._helper.reap()
        elif time.monotonic() - self._helper_since > HELPER_LIFETIME:
            self._replace_helper()
        return Gpus(tuple(self._cards.values()), version, began_at, tuple(self._vanished.values()))

    def close(self) -> None:
        """End the helpers. Another thread may call this, even during a reading."""
        self._closed = True
        for helper in (self._helper, self._scout, self._spare):
            helper.close()
            helper.reap()

    def _read_card(self, index: int, earlier: Mapping[str, Card]) -> Card:
        known = self._cards.get(index) or Card((Device(f"{UNIDENTIFIED}{index}", index),))
        if index in self._hung or self._closed:
            return known.down(faults.HUNG)
        self._helper.get_ready()  # a driver that hangs at start is no one card's fault
        since = max(known.read_at or self._started_at, time.time() - self._options.fresh_for)
        asked_at = time.monotonic()
        try:
            answer = self._helper.call("inspect", index, since)
        except HelperFailed:
            _log.error("GPU %d is %s", index, faults.HUNG.text)
            self._hung.note_hang(index, asked_at, time.monotonic())
            return known.down(faults.HUNG)
        first = answer["devices"][0]
        if (uuid := first.get("parent") or first.get("uuid")) not in (None, known.uuid):
            known = earlier.get(uuid) or Card((device_from(first, self._settings),))
            known = replace(known, devices=tuple(replace(d, index=index) for d in known.devices))
            since = max(known.read_at or since, since)
        if "values" in answer:
            return self._card_from(answer, known, since)
        return known.down(faults.in_reading(first) or faults.NOT_FOUND)

    def _card_from(self, answer: dict[str, Any], known: Card, since: float) -> Card:
        now, values = time.time(), answer["values"]
        devices = tuple(device_from(record, self._settings) for record in answer["devices"])
        work = {}
        for device in devices:
            spans = spans_of(device, values.get(device.uuid, {}), answer["samples"], since, now)
            if device.uuid not in known.work:  # activity takes two readings
                spans = [span for span in spans if span.working is not None]
            oldest = now - 2 * self._options.fresh_for
            work[device.uuid] = extended(known.work.get(device.uuid, ()), spans, oldest)
        card = Card(devices, True, now, values, work)
        before, after = _nvlink_bytes(known), _nvlink_bytes(card)
        if known.read_at and known.read_at < now and before is not None and after is not None:
            rate = max(after - before, 0) / (now - known.read_at)
            values[card.uuid]["nvlink_bytes_per_second"] = rate
        return card

    def _retry_hung(self) -> None:
        """Ask again the hung cards that are due.

        It stops at the first that still hangs, so that a reading waits for one deadline at most.
        """
        for index in self._hung.due(time.monotonic()):
            asked_at = time.monotonic()
            try:
                self._scout.call("inspect", index, time.time())
            except DriverError:
                self._hung.note_hang(index, asked_at, time.monotonic())
                break
            _log.info("GPU %d answers again", index)
            self._hung.note_answer(index)
        self._scout.close()
        self._scout.reap(0)

    def _replace_helper(self) -> None:
        """Change to a new helper. The two overlap, so that no XID or activity is missed."""
        self._helper_since = time.monotonic()
        with contextlib.suppress(DriverError):
            for index in self._cards:
                if index not in self._hung:
                    self._spare.call("inspect", index, time.time())
            self._helper, self._spare = self._spare, self._helper
            older, newer = (
                Counter(map(tuple, h.call("xids"))) for h in (self._spare, self._helper)
            )
            self._count((older | newer).elements())
        self._spare.close()
        self._spare.reap()

    def _count(self, events: Iterable[Sequence[Any]]) -> None:
        xids = dict(self.xids)
        for uuid, xid in events:
            before = xids.get((uuid, xid))
            xids[uuid, xid] = XidCount(before.times + 1 if before else 1, time.time())
        self.xids = xids


def _nvlink_bytes(card: Card) -> float | None:
    counters = [value for name, value in card.own.items() if name.startswith("nvlink_bytes_total")]
    return sum(counters) if counters else None
