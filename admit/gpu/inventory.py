"""What is fixed about this host's cards until a reboot, kept so that a start need not ask again.

It is only a cache. A card's entry is used once the driver has given the same UUIDs, and the live
check reads a granted card in full.
"""

import contextlib
import os
from urllib.parse import quote

from admit.errors import ConfigError
from admit.model.device import Device
from admit.settings import Settings
from admit.util import records
from admit.util.clock import boot_id
from admit.util.data import Frozen
from admit.util.files import read_small_text, write_private


class Inventory(Frozen):
    boot: str = ""
    devices: tuple[Device, ...] = ()
    """The healthy ones, with no readings."""
    linked: tuple[str, ...] = ()
    """The GPUs that `links` is about, by index."""
    links: tuple[tuple[int, ...], ...] = ()


class InventoryFile:
    """One user's cache of this host's cards, under `state_dir`. Any failure is a cache miss."""

    def __init__(self, settings: Settings) -> None:
        self._path = settings.state_dir / f"gpus-{quote(settings.host, safe='')[:200]}.json"
        self.boot = boot_id()
        """The value of `Inventory.boot` that is current."""
        if settings.simulate:  # a simulated card can change its model and keep its UUID
            self.boot += f" {settings.simulate}"
            with contextlib.suppress(OSError, ValueError):
                self.boot += f" {os.stat(settings.simulate).st_mtime_ns}"

    def load(self) -> Inventory:
        found = self._read()
        return found if found.boot == self.boot else Inventory(self.boot)

    def uuids_in_any_boot(self) -> set[str]:
        return {device.uuid for device in self._read().devices}

    def save(self, inventory: Inventory) -> None:
        with contextlib.suppress(ConfigError, OSError):
            nearest = next(folder for folder in self._path.parents if folder.exists())
            if nearest.stat().st_uid == os.geteuid():  # under sudo, it would lock its owner out
                write_private(self._path, records.to_text(inventory))

    def _read(self) -> Inventory:
        with contextlib.suppress(ConfigError):
            return records.from_text(Inventory, read_small_text(self._path)) or Inventory()
        return Inventory()
