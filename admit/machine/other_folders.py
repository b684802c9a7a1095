"""Knowing which devices are also reached from another claim folder, as from another container.

Only Redis keeps two folders' jobs apart, so a request for such a device waits out an outage. Each
folder learns of the other through Redis, and keeps that in a notice, `KEY.contested`.
"""

import contextlib
import math
import os
import time
from collections.abc import Collection

from admit.claims import notices
from admit.claims.standings import own_key
from admit.errors import StoreDown
from admit.machine.machine import Machine
from admit.util.data import Frozen
from admit.util.records import observed

_KIND = "contested"
_KEPT_SECONDS = 7 * 86400


class _Notice(Frozen):
    id: str
    devices: tuple[str, ...] = ()
    user: str = ""
    silent_seconds: float = observed(0.0)


def look_for_other_folders(machine: Machine, uuids: tuple[str, ...], even_if_recent: bool) -> None:
    """Tell Redis that this folder asks for these devices, and note those that another has.

    It also has the host's cards counted, for the capacity in reports.
    A process that asks again and again does so once a minute, to keep it out of each hand-over.
    """
    from admit.store.cards import note_cards

    now = time.monotonic()
    if now - machine.folders_sought_at.get(uuids, -math.inf) < 60 and not even_if_recent:
        return
    machine.folders_sought_at[uuids] = now
    # A reboot or a deletion gives a folder a new identity, but leaves it in the same place.
    identity, place = machine.folder.identity, _place_of(machine.folder.path)
    with contextlib.suppress(StoreDown):
        earlier = machine.leases.note_folder(uuids, f"{identity} {place}", _KEPT_SECONDS)
        contested = []
        for uuid, text in zip(uuids, earlier, strict=True):
            its_identity, _, its_place = text.partition(" ")
            if text and its_identity != identity and its_place != place:
                contested.append(uuid)
        _note_contested(machine, contested)
        note_cards(machine.connection, machine.settings.host, machine.gpus())


def _note_contested(machine: Machine, uuids: Collection[str]) -> None:
    if uuids and not _contested_devices(machine, _KEPT_SECONDS / 7).issuperset(uuids):
        devices = tuple(sorted({*uuids, *_contested_devices(machine)}))
        notices.post(machine.folder, _KIND, _Notice(own_key(), devices))


def _contested_devices(machine: Machine, within: float = _KEPT_SECONDS) -> set[str]:
    found = notices.read_all(machine.folder, _KIND, _Notice)
    return {uuid for notice in found if notice.silent_seconds < within for uuid in notice.devices}


def goes_on_in_an_outage(machine: Machine, uuids: Collection[str]) -> bool:
    """Whether a request for these devices may start by this folder's claims alone."""
    return machine.settings.on_outage == "local" and _contested_devices(machine).isdisjoint(uuids)


def _place_of(path: str) -> str:
    mounts = 0
    with contextlib.suppress(OSError):
        mounts = os.stat("/proc/self/ns/mnt").st_ino
    return f"{os.uname().nodename}:{mounts}:{path!a}"
