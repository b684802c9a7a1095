"""What readings of a lease's devices add up to. There is no input or output here.

A card's utilisation is the whole card's, so it is the lease's only while nobody else is on it.
Memory is each process's, so a share is charged its own.
"""

from collections.abc import Sequence

from admit.model.claim import Claim
from admit.model.device import Device, Process, is_overlooked
from admit.planner.usage import IDLE_MEMORY

Sample = tuple[float, float]
"""When one of the driver's samples ended, and the card's utilisation in it."""

_LONGEST_SAMPLE = 1.5
_SAMPLE_UNDER_WAY = 0.2
"""So much of the latest time is in no sample yet."""
_LEAST_COUNTED = 0.9
"""The part of a lease for which its utilisation must be known, for the mean to be given."""
_LEAST_WATCHED = 0.4
"""Likewise for the peak of memory, which a job reaches early and then keeps to."""


class _Card:
    def __init__(self, began: float) -> None:
        self.sampled_to = self.memory_read_at = began
        self.counted_seconds = self.busy_seconds = 0.0
        self.peak_bytes = 0

    def count(self, samples: Sequence[Sample], is_alone: bool) -> None:
        """Where the driver's buffer does not reach back far enough, its mean fills the gap."""
        for ended, ratio in samples:
            seconds, self.sampled_to = ended - self.sampled_to, ended
            if seconds > _LONGEST_SAMPLE:
                ratio = sum(ratio for _, ratio in samples) / len(samples)
            if is_alone:
                self.counted_seconds += seconds
                self.busy_seconds += seconds * ratio


class GpuUse:
    """One lease's use of its devices. The caller gives each time, on any one clock."""

    def __init__(self, claim: Claim, began: float) -> None:
        self._claim, self._began = claim, began
        self._cards = {uuid: _Card(began) for uuid in claim.devices}

    @property
    def sampled_to(self) -> float:
        """The samples after this are wanted."""
        return min(card.sampled_to for card in self._cards.values())

    def add(
        self,
        device: Device,
        samples: Sequence[Sample],
        neighbours: Sequence[Claim],
        now: float,
        has_ended: bool = False,
    ) -> None:
        """Take in a reading of a device whose processes have been attributed.

        `neighbours` are the other leases of that device, less those around or inside this one.
        """
        card, claim = self._cards[device.uuid], self._claim
        at_work = [process for process in device.processes or () if not is_overlooked(process)]
        own = [process for process in at_work if self._owns(process)]
        is_alone = len(own) == len(at_work) and not neighbours
        card.count([s for s in samples if card.sampled_to < s[0] <= now], is_alone)
        # One process's memory can't be divided among its shares.
        if has_ended or any(other.processes.pid == claim.processes.pid for other in neighbours):
            return
        if (size := self._memory_on(device, own, is_alone)) is not None:
            card.peak_bytes, card.memory_read_at = max(card.peak_bytes, size), now

    def utilization(self, now: float) -> float | None:
        """The mean over its time and its cards."""
        cards, needed = (
            self._cards.values(),
            (now - self._began - _SAMPLE_UNDER_WAY) * _LEAST_COUNTED,
        )
        if not all(card.counted_seconds > max(needed, 0) for card in cards):
            return None
        return sum(card.busy_seconds / card.counted_seconds for card in cards) / len(cards)

    def peak_bytes(self, now: float) -> int | None:
        """The most that it was seen to have on any one card."""
        needed = self._began + (now - self._began) * _LEAST_WATCHED
        if not all(card.memory_read_at > needed for card in self._cards.values()):
            return None
        if peak := max(card.peak_bytes for card in self._cards.values()):
            return peak
        # If it has worked, it had memory between two readings.
        load = self.utilization(now)
        return 0 if load is not None and load < 0.005 else None

    def _owns(self, process: Process) -> bool:
        """On a device of its own, that includes a process that can't be traced, as in Docker."""
        if process.claim or self._claim.share_bytes:
            return process.claim == self._claim.id
        return process.is_untraceable or process.is_in_container

    def _memory_on(self, device: Device, own: Sequence[Process], is_alone: bool) -> int | None:
        sizes = [process.memory for process in own]
        if sizes and None not in sizes:
            return sum(filter(None, sizes))
        # Some drivers give no process's memory, or leave out those of another container.
        began_empty = not self._claim.share_bytes and self._claim.request.max_used is None
        has_no_other = is_alone and len(own) == len(device.processes or ())
        tells_all = began_empty and has_no_other and not device.untraced_memory
        if tells_all and device.memory_reserved is not None:
            used = device.memory_used or 0
            return used if own or used > IDLE_MEMORY else 0
        return None if own or device.processes is None else 0
