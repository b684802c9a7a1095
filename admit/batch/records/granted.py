"""The devices of a job's latest attempt on this disk: `attempts/ID.devices`.

It is only for the job's report, so it is not synced, and any failure leaves them unknown.
"""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, replace

from admit.batch.records.folder import JobFolder
from admit.model.device import Device
from admit.model.job import FORMAT
from admit.util import records
from admit.util.files import private_opener


@dataclass(frozen=True)
class _Granted:
    claim: str
    devices: tuple[Device, ...]


def note_devices(folder: JobFolder, job_id: str, claim: str, devices: Sequence[Device]) -> None:
    granted = _Granted(claim, tuple(replace(device.unread(), links=()) for device in devices))
    path = _path(folder, job_id)
    with contextlib.suppress(OSError), open(path, "w", opener=private_opener) as file:
        file.write(records.to_text(granted, format=FORMAT))


def devices_of(folder: JobFolder, job_id: str, claim: str | None) -> tuple[Device, ...]:
    """Those of the attempt that had this claim."""
    with contextlib.suppress(OSError), open(_path(folder, job_id), "rb") as file:
        if (granted := records.from_text(_Granted, file.read())) and granted.claim == claim:
            return granted.devices
    return ()


def _path(folder: JobFolder, job_id: str) -> str:
    return f"{folder.path}/attempts/{job_id}.devices"
