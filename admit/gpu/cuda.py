"""What CUDA has already fixed in this process. It reads `CUDA_VISIBLE_DEVICES` only once."""

import ctypes
import os
from collections.abc import Sequence
from dataclasses import dataclass

from admit.gpu.visible import VISIBLE, visible_devices
from admit.model.device import Device, is_overlooked
from admit.settings import Settings


@dataclass(frozen=True)
class StartedCuda:
    """What a process can no longer change once it has started CUDA."""

    ordinals: dict[str, int]
    """For each UUID that this process can reach, the N of `cuda:N`."""
    own_pids: tuple[int, ...]
    """This process, as NVML numbers it."""


def is_started() -> bool:
    return visible_to_cuda() is not None


def may_have_started(settings: Settings) -> bool:
    """Whether CUDA may have started in this process, so that `started_cuda` needs readings.

    Under the simulator only a reading can tell.
    """
    return bool(settings.simulate) or is_started()


def started_cuda(devices: Sequence[Device], last_set: str | None) -> StartedCuda | None:
    """None unless CUDA has started here. `last_set` is the visible list of the previous lease."""
    pid = os.getpid()
    with_context = [d for d in devices if any(p.pid == pid for p in d.processes or ())]
    if (reachable := visible_to_cuda()) is None:
        if not with_context:
            return None
        # A context with no CUDA library to ask, as under the simulator.
        lists = [visible_devices(value, devices) for value in (last_set, os.environ.get(VISIBLE))]
        fitting = (found for found in lists if all(device in found for device in with_context))
        in_order = next(fitting, with_context)
        return StartedCuda({d.uuid: ordinal for ordinal, d in enumerate(in_order)}, (pid,))

    ordinals, own_pids = {}, {pid}
    for ordinal, (digits, has_context) in enumerate(reachable):
        for device in devices:
            if any(uuid.replace("-", "").endswith(digits) for uuid in device.uuids):
                ordinals[device.uuid] = ordinal
                workers = [p for p in device.processes or () if not is_overlooked(p)]
                # In a container, older drivers list this process under its pid on the host.
                if has_context and len(workers) == 1 and not with_context:
                    own_pids.add(workers[0].pid)
    return StartedCuda(ordinals, tuple(sorted(own_pids)))


def visible_to_cuda() -> list[tuple[str, bool]] | None:
    """By ordinal, each device's UUID in hex and whether it has a context. It starts nothing."""
    try:
        cuda = ctypes.CDLL("libcuda.so.1", mode=os.RTLD_NOLOAD | os.RTLD_LAZY)
    except OSError:
        return None
    count = ctypes.c_int()
    if cuda.cuDeviceGetCount(ctypes.byref(count)):  # it fails until cuInit has been called
        return None
    # Only the second version gives a MIG instance's own UUID.
    get_uuid = getattr(cuda, "cuDeviceGetUuid_v2", None) or cuda.cuDeviceGetUuid
    found = []
    for ordinal in range(count.value):
        device, flags, active = ctypes.c_int(), ctypes.c_uint(), ctypes.c_int()
        uuid = ctypes.create_string_buffer(16)
        cuda.cuDeviceGet(ctypes.byref(device), ordinal)
        get_uuid(uuid, device)
        cuda.cuDevicePrimaryCtxGetState(device, ctypes.byref(flags), ctypes.byref(active))
        found.append((uuid.raw.hex(), bool(active.value)))
    return found
