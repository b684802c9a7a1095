"""The host's devices as last read. One broken or hung card does not hide the others."""

import math
import time
from collections.abc import Container
from dataclasses import replace

from admit import records
from admit.device import HUNG, UNIDENTIFIED, Device
from admit.gpu.helper_process import HelperFailed, HelperProcess

# Asking a hung card again costs a whole deadline, so each failure doubles its rest, up to this.
_LONGEST_REST = 300.0


class Probe:
    def __init__(self, helper: HelperProcess) -> None:
        self.helper = helper
        self._gpus: dict[int, list[Device]] = {}
        self._hung: dict[int, tuple[float, float]] = {}
        """By index, when it last failed and for how long it is left alone."""
        self._links: list[list[int]] = []
        self.read_whole_at = -math.inf
        """On the monotonic clock, when a reading last skipped nothing."""

    @property
    def devices(self) -> list[Device]:
        return [device for gpu in self._gpus.values() for device in gpu]

    def read(self, skip: Container[str] = ()) -> list[Device]:
        """Read afresh every GPU that has a device whose UUID is not in `skip`."""
        if not skip or not self._gpus:
            count = self.helper.call("count")
            self._gpus = {index: self._gpus.get(index, []) for index in range(count)}
        hung_now = 0
        for index, known in self._gpus.items():
            if known and all(device.uuid in skip for device in known):
                continue
            failed_at, rest = self._hung.get(index, (0.0, 0.0))
            if (asked_at := time.monotonic()) < failed_at + rest:
                continue
            self.helper.get_ready()  # a driver that hangs at start is no one card's fault
            try:
                self._gpus[index] = self._read_gpu(index)
                self._hung.pop(index, None)
            except HelperFailed:
                hung_now += 1
                if hung_now >= min(2, len(self._gpus)):  # then it is the driver, not a card
                    self._hung.clear()
                    raise
                now = time.monotonic()
                self._hung[index] = now, min(max(2 * rest, now - asked_at, 1), _LONGEST_REST)
                self._gpus[index] = self._broken(index, HUNG)
        self._read_links()
        if not skip:
            self.read_whole_at = time.monotonic()
        return self.devices

    def forget_use(self, uuids: Container[str]) -> None:
        """Drop what was read of jobs that will be long gone by the next reading."""
        for gpu in self._gpus.values():
            gpu[:] = [
                replace(d, memory_used=0, processes=()) if d.uuid in uuids else d for d in gpu
            ]

    def _read_gpu(self, index: int) -> list[Device]:
        readings = self.helper.call("gpu", index)
        if readings[0].get("uuid") is None:
            return self._broken(index, readings[0]["fault"])
        links = self._links[index] if index < len(self._links) else []
        return [records.from_record(Device, reading | {"links": links}) for reading in readings]

    def _broken(self, index: int, fault: str) -> list[Device]:
        """A card that no longer says who it is keeps its last known identity."""
        known = self._gpus[index] or [Device(f"{UNIDENTIFIED}{index}", index)]
        return [device.unread(fault) for device in known]

    def _read_links(self) -> None:
        count = len(self._gpus)
        if len(self._links) == count:
            return
        self._links = [[] for _ in range(count)]
        if count < 3 or self._hung:  # with two cards there is nothing to choose between
            return
        try:
            self._links = self.helper.call("links", count)
        except HelperFailed:
            return  # placement can do without
        for index, gpu in self._gpus.items():
            self._gpus[index] = [replace(d, links=tuple(self._links[index])) for d in gpu]
