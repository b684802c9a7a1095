"""What a waiter reads from the driver, and when. It reads only what its next decision needs."""

import contextlib
import time
from collections.abc import Callable, Sequence

from admit.admission.grace import Grace
from admit.errors import Impossible
from admit.machine.machine import Machine
from admit.model.claim import Claim
from admit.model.device import Device
from admit.model.timings import IDENTITIES_LAST, RECHECK_SECONDS
from admit.planner.holdings import is_drained_by
from admit.planner.preemption import may_end
from admit.planner.usage import held_whole
from admit.util.clock import Clock


class DeviceReader:
    """Reads the driver for one waiter, on that waiter's thread.

    `choose` picks the request's candidates from the host's devices, or raises Impossible.
    """

    def __init__(
        self, machine: Machine, choose: Callable[[list[Device]], list[Device]], clock: Clock
    ) -> None:
        self._probe, self._choose, self._clock = machine.probe, choose, clock
        self._layout: list[tuple[str, str | None]] = []
        self.grace = Grace()

    def first_candidates(self, claim: Claim) -> tuple[str, ...]:
        """The UUIDs that the request may wait for.

        It first tries what is cached of the cards. Before it raises Impossible it reads them all,
        so that no request is refused on old facts.
        """
        if time.monotonic() - self._probe.identified_at > IDENTITIES_LAST:
            self._probe.identify()
        with contextlib.suppress(Impossible):
            if not claim.request.share:  # a card's compute mode can change at any time
                return self._candidates(claim)
        self._probe.read()
        return self._candidates(claim)

    def new_candidates(self, claim: Claim) -> tuple[str, ...] | None:
        """The candidates, if the host's devices have changed since they were chosen."""
        if self._layout == _layout_of(self._probe.devices):
            return None
        try:
            return self._candidates(claim)
        except Impossible:
            if any(device.fault for device in self._probe.read()):
                return None  # the card may be in the middle of being sliced anew
            return self._candidates(claim)

    def read(self, claim: Claim, holders: Sequence[Claim], recheck: bool) -> list[Device]:
        """The devices, with fresh readings of those that the claim might get."""
        began, held = self._clock.monotonic(), held_whole(holders, claim.ancestors)
        closed = [drain for drain in holders if drain.is_drain and not claim.parent]
        in_service = {
            device.uuid
            for device in self._probe.devices
            if device.uuid in claim.wait.candidates
            and not any(is_drained_by(device, c) for c in closed)
        }
        if recheck and (in_service or not closed):
            self._probe.recheck(RECHECK_SECONDS)
        everything = {device.uuid for device in self._probe.devices}
        # A job is not worth ending if someone outside admit is on its card too.
        yielding = {uuid for holder in holders if may_end(claim, holder) for uuid in holder.devices}
        devices = self._probe.read(skip=everything - (in_service - (held - yielding)))
        return self.grace.mark(devices, claim, held, began)

    def _candidates(self, claim: Claim) -> tuple[str, ...]:
        found = self._choose(self._probe.devices)
        whole = [device for device in found if device.kind == "gpu"]
        if claim.request.order == "topology" and len(whole) > (claim.request.most or len(whole)):
            self._probe.read_links()
        self._layout = _layout_of(self._probe.devices)
        return tuple(device.uuid for device in found)


def any_free_card_will_do(claim: Claim) -> bool:
    """Whether the claim's cards can be picked with no reading, leaving that to the live check."""
    request = claim.request
    compares_readings = request.share or request.order == "memory" or request.max_util is not None
    prefers_contexts = claim.parent or claim.processes.own_pids or claim.processes.workers_of
    exact = request.fewest is not None and request.fewest == request.most
    return exact and not compares_readings and not prefers_contexts


def _layout_of(devices: Sequence[Device]) -> list[tuple[str, str | None]]:
    return [(device.uuid, device.name) for device in devices]
