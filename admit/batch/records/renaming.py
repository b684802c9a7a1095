"""Knowing this host's spools again once the host, or its container, has another name."""

import contextlib
import functools
from collections.abc import Collection
from dataclasses import replace

from admit.batch.records.folder import JobFolder
from admit.batch.records.spool import OPEN, Spool
from admit.errors import AdmitError
from admit.gpu.inventory import InventoryFile
from admit.machine.machine import Machine
from admit.settings import Settings, as_variables


def adopt_renamed(folder: JobFolder, even_if_idle: bool = False) -> None:
    """Make each spool this host's that has jobs and no runner, and was made on this machine."""
    settings = folder.settings
    for spool in folder.spools:
        is_wanted = spool.runs_on != settings.host and (even_if_idle or spool.ids(OPEN))
        if is_wanted and not spool.has_runner and _was_made_here(folder, spool):
            with contextlib.suppress(AdmitError):
                spool.rename_host(settings.host)


def spools_made_here(folder: JobFolder, hosts: Collection[str]) -> list[Spool]:
    """This host's spools, with any for these names whose runner is from before a new name."""
    return [
        spool
        for spool in folder.spools
        if spool.runs_on == folder.settings.host
        or (spool.host in hosts and spool.bell.exists() and _was_made_here(folder, spool))
    ]


def _was_made_here(folder: JobFolder, spool: Spool) -> bool:
    """On a shared disk only the same cards prove that. On a local one, other cards disprove it."""
    settings, own = folder.settings, as_variables(folder.settings)
    if any(spool.variables.get(name) != own[name] for name in ("ADMIT_LOCK_DIR", "ADMIT_SIMULATE")):
        return False
    if settings.simulate and not folder.may_be_shared:
        return True  # simulated cards are named after their host
    then = InventoryFile(replace(settings, host=spool.runs_on)).uuids_in_any_boot()
    if then and (now := _present_cards(settings)):
        return not then.isdisjoint(now)
    return not then and not folder.may_be_shared


@functools.cache
def _present_cards(settings: Settings) -> frozenset[str]:
    devices = list(InventoryFile(settings).load().devices)
    with contextlib.suppress(AdmitError), Machine(settings) as machine:
        devices = devices or machine.probe.identify()
    return frozenset(device.uuid for device in devices)
