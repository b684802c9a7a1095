"""Telling a card that a job has just left from one that is in use.

A driver can go on showing a job's memory and utilisation for a second or two after its end. Taken
for outside use, that would refuse `--no-wait`, and let small jobs pass a large one for ever.
"""

import math
from collections.abc import Container, Sequence
from dataclasses import replace

from admit.model.claim import Claim
from admit.model.device import Device
from admit.model.timings import GRACE_SECONDS, VICTIMS_GRACE_SECONDS
from admit.planner.usage import may_be_left_over


class Grace:
    """One waiter's memory of when it first saw each card busy with no process to show for it."""

    def __init__(self) -> None:
        self._first_seen: dict[str, float] = {}
        self.nothing_released = False
        """Set if no claim ended just before the first reading, which then gets no grace."""

    def mark(
        self, devices: Sequence[Device], claim: Claim, held: Container[str], read_at: float
    ) -> list[Device]:
        """The devices, with `clearing` set on those that are still in their grace."""
        since = -math.inf if self.nothing_released else read_at
        self._first_seen = {
            device.uuid: self._first_seen.get(device.uuid, since)
            for device in devices
            if device.uuid not in held
            and may_be_left_over(device, claim.request, claim.processes.own_pids)
        }
        self.nothing_released = False
        seconds = VICTIMS_GRACE_SECONDS if claim.wait.victims else GRACE_SECONDS
        recent = {u for u, first in self._first_seen.items() if read_at - first < seconds}
        return [replace(d, clearing=True) if d.uuid in recent else d for d in devices]

    def forget(self) -> None:
        """Start afresh, for a waiter that stops reading while other jobs come and go."""
        self._first_seen = {}
