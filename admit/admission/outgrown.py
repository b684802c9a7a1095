"""Telling a share that it uses more memory than it declared, or that a neighbour does.

admit does not enforce a share's size, so this only speaks. Each holder glances at its own devices,
often at first and then seldom, and has no hold on the driver in between.
"""

import contextlib
import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence

from admit.claims.attribution import attribute
from admit.claims.folder import ClaimFolder
from admit.errors import AdmitError
from admit.gpu.helper_process import HelperProcess
from admit.gpu.readings import glance_at
from admit.model.claim import Claim
from admit.model.device import Device
from admit.planner import usage
from admit.settings import Settings
from admit.util.text import Say
from admit.util.units import format_size

_FIRST_PAUSE, _LONGEST_PAUSE = 2.0, 30.0


class ShareWatch:
    """Watches the shares on one share's devices. `run` has its own thread, and any may `wake`."""

    def __init__(
        self, settings: Settings, say: Say, claim_id: str, devices: Sequence[Device]
    ) -> None:
        self._settings, self._say, self._id, self._devices = settings, say, claim_id, devices
        self._folder = ClaimFolder(settings.lock_dir)
        self._helper = HelperProcess(settings)
        self._woken = threading.Event()
        self._told_of: set[str] = set()

    def wake(self) -> None:
        """Have it glance now, or end if the hold is over."""
        self._woken.set()

    def run(self, over: threading.Event) -> None:
        pause = _FIRST_PAUSE
        while not over.is_set():
            woken = self._woken.wait(pause)
            self._woken.clear()
            pause = min(pause * 2, _LONGEST_PAUSE)
            if not over.is_set():
                with contextlib.suppress(AdmitError, ValueError):  # the next glance may work
                    self._glance(rings_neighbours=not woken)

    def _glance(self, rings_neighbours: bool) -> None:
        """Speak of each share that has newly outgrown its size.

        Whoever sees that first rings the others, who may run out of memory before their own glance.
        """
        shares = [c for c in self._folder.scan(with_waiters=False).held if c.share_bytes]
        ids = {share.id for share in shares}
        # The memory of a share that is nested in another counts as that one's.
        shares = [share for share in shares if ids.isdisjoint(share.ancestors)]
        if all(share.id != self._id for share in shares):
            return
        for device in attribute(glance_at(self._devices, self._helper, self._settings), shares):
            here = [share for share in shares if share.covers(device.uuid)]
            for together, used, declared in _outgrown(device, here):
                if not self._told_of.issuperset(share.id for share in together):
                    self._told_of.update(share.id for share in together)
                    for share in here if rings_neighbours else ():
                        if share.id != self._id:
                            self._folder.ring(share.id)
                    self._warn(together, used, declared, device)

    def _warn(self, together: list[Claim], used: int, declared: int, device: Device) -> None:
        uses = (
            f"uses {format_size(used)} of GPU {device.label}, above its share of "
            f"{format_size(declared)}"
        )
        if any(share.id == self._id for share in together):
            self._say(
                f"warning: {self._id} {uses}, so its neighbours may run out of memory; ask for a "
                "larger share, or limit it to $ADMIT_MEMORY_BYTES"
            )
        else:
            self._say(f"warning: {together[0].who} {uses}, so {self._id} may run out of memory")


def _outgrown(device: Device, shares: list[Claim]) -> Iterator[tuple[list[Claim], int, int]]:
    """The shares that use more than they declared, with the bytes that they use and declared.

    One process's shares go together, since its memory can't be divided among them.
    """
    by_process: defaultdict[object, list[Claim]] = defaultdict(list)
    for share in shares:
        by_process[share.processes.pid_namespace, share.processes.pid or share.id].append(share)
    for together in by_process.values():
        used = sum(usage.used_by(share, device) for share in together)
        declared = sum(usage.declared_bytes(share, device) for share in together)
        if used > declared:
            yield together, used, declared
