"""Telling a job that one of its processes is on a device that it does not hold.

admit can't keep a program from setting CUDA_VISIBLE_DEVICES itself, so this only speaks. The holder
glances at the other devices, often at first and then seldom, and has no hold on the driver between.
"""

import contextlib
import threading
from collections.abc import Sequence

from admit.claims.attribution import attribute
from admit.claims.folder import ClaimFolder
from admit.errors import AdmitError
from admit.gpu.helper_process import HelperFailed, HelperProcess
from admit.gpu.readings import glance_at
from admit.machine.strangers import find_strangers
from admit.model.claim import CONTEXT, Claim
from admit.model.device import Device
from admit.model.readings import Stranger
from admit.settings import Settings
from admit.util.text import Say

FIRST_GLANCE_SECONDS = 5.0
_LONGEST_PAUSE = 300.0


def watch_for_strays(
    settings: Settings, say: Say, claim_id: str, others: Sequence[Device], over: threading.Event
) -> None:
    """Glance at the `others` now and again, until the job has been told once or is over."""
    helper, pause = HelperProcess(settings), FIRST_GLANCE_SECONDS
    with contextlib.closing(ClaimFolder(settings.lock_dir)) as folder:
        while not over.is_set():
            try:
                # The claims are read last, so that each process seen has its lease among them.
                devices = glance_at(others, helper, settings)
                holders = folder.scan(with_waiters=False).held
                if (warning := _warning(claim_id, devices, holders)) and not over.is_set():
                    say(warning)
                    break
            except HelperFailed:
                break  # each helper that a hung card traps may stay until a reboot
            except (AdmitError, ValueError):
                pass  # the next glance may work
            pause = min(pause * 2, _LONGEST_PAUSE)
            over.wait(pause)


def _warning(claim_id: str, devices: Sequence[Device], holders: Sequence[Claim]) -> str | None:
    left_by_workers = {
        pid for claim in holders if claim.kind == CONTEXT for pid in claim.processes.own_pids
    }
    for device in attribute(devices, holders):
        for stranger in find_strangers([device], holders):
            if stranger.strayed_from == claim_id and stranger.pid not in left_by_workers:
                return _sentence(stranger, device, holders)
    return None


def _sentence(stray: Stranger, device: Device, holders: Sequence[Claim]) -> str:
    victim = next((c for c in holders if c.holds_lease and c.covers(device.uuid)), None)
    whose = f"which {victim.who} holds" if victim else "which it does not hold"
    return (
        f"warning: {stray.strayed_from} has a process ({stray.program or 'pid'} {stray.pid}) on "
        f"GPU {device.label}, {whose}; use only the devices that admit puts in "
        "CUDA_VISIBLE_DEVICES, and don't set it yourself"
    )
