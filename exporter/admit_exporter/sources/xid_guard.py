"""Taking a GPU out of service after a critical XID, and putting it back once it has recovered."""

import logging
from collections.abc import Collection, Mapping, Sequence

from admit.errors import AdmitError
from admit.machine.machine import Machine
from admit.manage import drains
from admit.model import faults
from admit.model.claim import Claim
from admit.util.clock import boot_id, booted_at
from admit_exporter.sources.nvml import Card, Gpus, XidCount

_log = logging.getLogger(__name__)
_MEANINGS = {
    48: "a double-bit memory error",
    62: "a microcontroller halted",
    64: "memory could not be retired",
    74: "an NVLink error",
    79: "it fell off the bus",
    95: "an uncontained memory error",
    119: "its GSP firmware timed out",
    120: "a GSP firmware error",
    140: "an unrecoverable memory error",
}
# An unknown error is left out: it can pass by itself.
_CURED_BY_A_RESET = faults.OFF_THE_BUS, faults.NEEDS_RESET, faults.NEEDS_REBOOT


class XidGuard:
    """Makes and ends the drains for critical XIDs, on the `claims` source's thread.

    An XID is the number of an error event that the driver reports.
    """

    def __init__(self, machine: Machine, critical: Collection[int]) -> None:
        self._machine, self._critical = machine, critical
        self._handled: dict[tuple[str, int], int] = {}
        self._energy: dict[str, float] = {}
        self._seen_broken: set[str] = set()
        """The ids of drains whose card the driver has since called broken."""
        self._complaint = ""

    def act(
        self, gpus: Gpus, xids: Mapping[tuple[str, int], XidCount], holders: Sequence[Claim]
    ) -> bool:
        """Drain or undrain cards as needed, and return whether any drain changed.

        What fails is tried again at the next call.
        """
        earlier = {
            uuid: claim
            for claim in holders
            if claim.is_drain and claim.hardware.fault
            for uuid in claim.request.devices or ()
        }
        self._seen_broken &= {claim.id for claim in earlier.values()}
        standing = dict(earlier)
        try:
            for card in gpus.cards:
                if (drain := earlier.get(card.uuid)) and (how := self._recovery(card, drain)):
                    drains.undrain(self._machine, drain, how)
                    _log.info("%s is back in service: %s", card.uuid, how)
                    del standing[card.uuid]
            for (uuid, xid), count in xids.items():
                if xid in self._critical and self._handled.get((uuid, xid)) != count.times:
                    standing[uuid] = standing.get(uuid) or self._drain(uuid, xid)
                    self._handled[uuid, xid] = count.times
        except AdmitError as error:
            if self._complaint != str(error):
                self._complaint = str(error)
                _log.error("can't act on a critical XID: %s", error)
        for card in gpus.cards:
            if energy := card.own.get("energy_joules_total"):
                self._energy[card.uuid] = energy
        return standing != earlier

    def _drain(self, uuid: str, xid: int) -> Claim:
        reason = f"XID {xid}: {_MEANINGS[xid]}" if xid in _MEANINGS else f"XID {xid}"
        machine, energy, host = self._machine, self._energy.get(uuid), self._machine.settings.host
        drain = drains.drain(
            machine, host, uuid, reason, fault=True, gpus=machine.gpus(), energy=energy
        )
        _log.error("%s is out of service after %s", uuid, reason)
        return drain

    def _recovery(self, card: Card, drain: Claim) -> str | None:
        """A sentence that says how the card is known to have been reset, or None.

        Looking healthy is no proof, since many XIDs leave no other trace.
        """
        if card.devices[0].fault:
            if card.devices[0].has_fault(*_CURED_BY_A_RESET):
                self._seen_broken.add(drain.id)
            return None
        if _is_from_before_a_reboot(drain):
            return "the host has restarted"
        if drain.id in self._seen_broken:
            return "the driver no longer reports a fault"
        energy = card.own.get("energy_joules_total")
        # The drain has the counter too, because the exporter may have been stopped for the reset.
        if energy is not None and energy < max(
            self._energy.get(card.uuid, 0), drain.hardware.energy or 0
        ):
            return "the driver has restarted it"
        return None


def _is_from_before_a_reboot(drain: Claim) -> bool:
    """Whether the host has restarted since the drain was made.

    Release 0.1's drains name no boot, so for those it goes by the clock, which a step can deceive.
    """
    if drain.hardware.boot is not None:
        return drain.hardware.boot != boot_id()
    return drain.since < booted_at()
