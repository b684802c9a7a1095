"""A program that opens a CUDA context as a job would, for `admit doctor --self-test`.

It prints one JSON line, with the `uuids` that CUDA shows it or an `error`. Then it keeps the
context until its input ends.
"""

import ctypes
import json
import os
import sys

from admit.errors import DriverError
from admit.gpu.cuda import visible_to_cuda
from admit.util.units import GIB

# Enough for admit to call the device busy until the driver has cleared it.
_MOST_MEMORY = GIB


def open_context() -> list[str]:
    """Take some memory on the first visible device. Returns each visible one's UUID, in hex."""
    try:
        cuda = ctypes.CDLL("libcuda.so.1")
    except OSError:
        raise DriverError(
            "libcuda.so.1 is missing",
            "install the driver's compute libraries, or give the container the compute capability",
        ) from None

    def call(function: str, *arguments: object) -> None:
        if code := getattr(cuda, function)(*arguments):
            raise DriverError(f"{function} failed with CUDA error {code}", "tell an admin")

    device, context = ctypes.c_int(), ctypes.c_void_p()
    call("cuInit", 0)
    call("cuDeviceGet", ctypes.byref(device), 0)
    call("cuDevicePrimaryCtxRetain", ctypes.byref(context), device)
    call("cuCtxSetCurrent", context)
    # A small device may refuse this, and the context alone is test enough.
    cuda.cuMemAlloc_v2(ctypes.byref(ctypes.c_uint64()), ctypes.c_size_t(_MOST_MEMORY))
    return [digits for digits, _ in visible_to_cuda() or ()]


def _open_simulated_context() -> list[str]:
    from admit.gpu.simulator.job import start_cuda, visible_uuids

    start_cuda(_MOST_MEMORY)
    return [uuid.replace("-", "")[-32:] for uuid in visible_uuids()]


def main() -> None:
    answer: dict[str, object]
    try:
        simulated = os.environ.get("ADMIT_SIMULATE")
        answer = {"uuids": _open_simulated_context() if simulated else open_context()}
    except DriverError as error:
        answer = {"error": [error.cause, error.fix]}
    print(json.dumps(answer), flush=True)
    sys.stdin.read()
