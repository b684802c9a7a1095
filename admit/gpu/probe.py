"""The host's devices as last read. One broken or hung card does not hide the others.

A real driver is slow, so there are two depths. `identify` asks each card only who it is, and takes
the rest from the inventory. `read` gets the use and health of the devices that a decision needs.
"""

import functools
import math
import time
from collections.abc import Callable, Container, Sequence
from dataclasses import replace

from admit.gpu.helper_process import HelperFailed, HelperProcess
from admit.gpu.hung import HungCards
from admit.gpu.inventory import Inventory, InventoryFile
from admit.gpu.readings import device_from
from admit.gpu.visible import cuda_may_skip_a_card
from admit.model import faults
from admit.model.device import UNIDENTIFIED, Device
from admit.model.faults import Fault
from admit.settings import Settings

_Card = list[Device]
"""A GPU, or its MIG instances."""


class _Renumbered(Exception):
    """A card has left the driver's list or joined it, so earlier indices mean nothing."""


class Probe:
    """This host's devices as last read through one helper. It is for one thread at a time."""

    def __init__(self, helper: HelperProcess, settings: Settings) -> None:
        self.helper, self._settings = helper, settings
        self._cards: list[_Card] = []
        """By index."""
        self._hung = HungCards()
        self._asked_about_reset: set[int] = set()
        """The indices of the cards that have said, since `identify`, whether they need a reset."""
        self._next_to_recheck = 0
        self._seconds_per_card = 0.0
        self.identified_at = -math.inf
        """On the monotonic clock, when every card last said who it is."""

    @property
    def devices(self) -> list[Device]:
        return [device for card in self._cards for device in card]

    @property
    def seconds_to_read(self) -> float:
        """About how long this driver would take to start, and to read every card."""
        return self.helper.start_seconds + self._seconds_per_card * len(self._cards)

    def identify(self) -> list[Device]:
        """List the devices. Those that have never been read have no readings."""
        self._asked_about_reset.clear()
        return self._visit_all(self._identify)

    def read(self, skip: Container[str] = ()) -> list[Device]:
        """Read afresh each device whose UUID is not in `skip`."""
        read = functools.partial(self._read, skip=skip)
        if skip and self._cards:
            try:
                unskipped = (d.index for d in self.devices if d.uuid not in skip)
                self._visit(list(dict.fromkeys(unskipped)), read)
                return self.devices
            except _Renumbered:
                self._start_over(0)
        return self._visit_all(read)

    def recheck(self, seconds: float) -> None:
        """Look for a card that was sliced anew, lost or renumbered, for about this long.

        The next call goes on where this one stopped.
        """
        deadline = time.monotonic() + seconds
        try:
            if self.helper.call("count") != len(self._cards):
                raise _Renumbered
            for _ in self._cards:
                self._next_to_recheck = (self._next_to_recheck + 1) % len(self._cards)
                self._visit([self._next_to_recheck], self._identify)
                self._visit([self._next_to_recheck], self._ask_about_reset)
                if time.monotonic() > deadline:
                    break
        except _Renumbered:
            self._start_over(0)
            self.identify()

    def check_cards_before(self, index: int) -> None:
        """Find any card before this one that needs a reset, since CUDA may not count that one."""
        if cuda_may_skip_a_card(self.devices):
            return  # jobs get UUIDs here in any case
        try:
            self._visit(
                [i for i in range(index) if i not in self._asked_about_reset], self._ask_about_reset
            )
        except _Renumbered:
            self._start_over(0)

    def read_links(self) -> None:
        """Have `Device.links` filled in, for a request that has a choice of cards."""
        count = len(self._cards)
        if count < 3 or self._hung or self._links:  # two cards have only one link
            return
        try:
            links = self.helper.call("links", count, gpus=count // 4 + 1)
        except HelperFailed:
            return  # placement can do without
        self._remember(linked=self._gpus, links=tuple(map(tuple, links)))

    def forget_use(self, uuids: Container[str]) -> None:
        """Drop these devices' readings of use, which will be stale before they are next read."""
        for card in self._cards:
            card[:] = [d.without_use() if d.uuid in uuids else d for d in card]

    @functools.cached_property
    def _file(self) -> InventoryFile:
        return InventoryFile(self._settings)

    @functools.cached_property
    def _inventory(self) -> Inventory:
        return self._file.load()

    @property
    def _gpus(self) -> tuple[str, ...]:
        return tuple(card[0].gpu if card else "" for card in self._cards)

    @property
    def _links(self) -> tuple[tuple[int, ...], ...]:
        return self._inventory.links if self._inventory.linked == self._gpus else ()

    def _start_over(self, count: int) -> None:
        self._cards = [[] for _ in range(count)]
        self._hung, self._asked_about_reset = HungCards(), set()

    def _visit_all(self, ask: Callable[[int], _Card]) -> list[Device]:
        if (count := self.helper.call("count")) != len(self._cards):
            self._start_over(count)
        try:
            self._visit(range(count), ask)
        except _Renumbered:
            self._start_over(count)
            self._visit(range(count), ask)
        self.identified_at = time.monotonic()
        healthy = (device.unread() for device in self.devices if not device.fault)
        self._remember(devices=tuple(replace(d, links=(), max_used=None) for d in healthy))
        return self.devices

    def _visit(self, indices: Sequence[int], ask: Callable[[int], _Card]) -> None:
        """Replace each of these cards by what `ask` returns. Raises once every card has hung."""
        for index in indices:
            if not self._hung.may_ask(index, time.monotonic()):
                continue
            self.helper.get_ready()  # a driver that hangs at start is no one card's fault
            asked_at = time.monotonic()
            try:
                self._cards[index] = ask(index)
                self._hung.note_answer(index)
            except HelperFailed:
                self._hung.note_hang(index, asked_at, time.monotonic())
                if len(self._hung) == len(self._cards):  # the fault is the driver's
                    self._hung = HungCards()
                    raise
                self._cards[index] = self._broken(index, faults.HUNG)

    def _identify(self, index: int) -> _Card:
        """The card from memory or the inventory if its UUIDs match, and else a full reading."""
        known = self._cards[index]
        if not any(device.fault for device in known) and (
            uuids := self.helper.call("identify", index)
        ):
            self._check_index(index, uuids[0])
            if known and _uuids_of(known) == set(uuids):
                return known
            kept = [d for d in self._inventory.devices if d.gpu == uuids[0]]
            if not known and kept and _uuids_of(kept) == set(uuids):
                return [replace(d, index=index, max_used=self._settings.max_used) for d in kept]
        return self._read(index)

    def _ask_about_reset(self, index: int) -> _Card:
        """The card as known or, if the driver wants it reset, a full reading that shows so."""
        known = self._cards[index]
        if not any(d.fault for d in known) and self.helper.call("needs_recovery", index):
            return self._read(index)
        self._asked_about_reset.add(index)
        return known

    def _read(self, index: int, skip: Container[str] = ()) -> _Card:
        """Read one card. Of a card in MIG mode, it reads only the instances not in `skip`."""
        known = self._cards[index]
        wanted = [device for device in known if device.uuid not in skip]
        slots = [d.slot for d in wanted if d.slot is not None and not d.aliases and not d.fault]
        if 0 < len(slots) == len(wanted) < len(known):
            fresh = {device.uuid: device for device in self._ask_for(index, slots)}
            if [(d.uuid, d.name) for d in fresh.values()] == [(d.uuid, d.name) for d in wanted]:
                return [fresh.get(device.uuid, device) for device in known]
        began = time.monotonic()
        card = self._ask_for(index, None)
        self._asked_about_reset.add(index)
        self._seconds_per_card = max(time.monotonic() - began, self._seconds_per_card / 2)
        return card

    def _ask_for(self, index: int, slots: list[int] | None) -> _Card:
        readings = self.helper.call("gpu", index, slots)
        if readings[0].get("uuid") is None:
            if self._cards[index] and self.helper.call("count") != len(self._cards):
                raise _Renumbered
            return self._broken(index, faults.in_reading(readings[0]))
        self._check_index(index, readings[0].get("parent") or readings[0]["uuid"])
        links = {"links": list(self._links[index])} if self._links else {}
        return [device_from(reading | links, self._settings) for reading in readings]

    def _check_index(self, index: int, gpu: str) -> None:
        if self._gpus[index] not in (gpu, "", f"{UNIDENTIFIED}{index}"):
            raise _Renumbered

    def _broken(self, index: int, fault: Fault | None) -> _Card:
        """The card with this fault and no readings, under its last known identity."""
        known = self._cards[index] or [Device(f"{UNIDENTIFIED}{index}", index)]
        return [device.unread(fault) for device in known]

    def _remember(self, **changes: tuple[object, ...]) -> None:
        """Save these fields of the inventory, and copy its links onto the devices."""
        inventory = replace(self._inventory, **changes)  # type: ignore[arg-type]
        if inventory != self._inventory:
            self._inventory = inventory
            self._file.save(inventory)
        for card, links in zip(self._cards, self._links, strict=False):
            card[:] = [d if d.links == links else replace(d, links=links) for d in card]


def _uuids_of(card: _Card) -> set[str]:
    return {uuid for device in card for uuid in (device.gpu, *device.uuids)}
