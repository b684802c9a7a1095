"""A training job in miniature, for simulated GPUs: `python -m admit.gpu.simulator.job --help`."""

import argparse
import os
import sys
import time

from admit.errors import AdmitError, ConfigError
from admit.gpu.simulator.contexts import note_spell, open_context
from admit.gpu.simulator.machine import SimulatedMachine, address_of
from admit.settings import load_settings
from admit.util.units import GIB, parse_duration, parse_ratio, parse_size


def start_cuda(memory: int = GIB, utilization: float = 0.97) -> list[int]:
    """Put a context on each visible device. Returns their descriptors, for `work`."""
    folder = _machine().contexts
    return [open_context(folder, uuid, memory, utilization) for uuid in visible_uuids()]


def visible_uuids() -> list[str]:
    uuids = {str(gpu.index): gpu.uuid for gpu in _machine().gpus}
    entries = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")
    return [uuids.get(entry, entry) for entry in entries if entry]


def _machine() -> SimulatedMachine:
    settings = load_settings()
    if not settings.simulate:
        raise ConfigError("this job runs only on simulated GPUs", "set ADMIT_SIMULATE")
    return SimulatedMachine(address_of(settings))


def work(contexts: list[int], seconds: float) -> None:
    end = time.monotonic() + seconds
    for context in contexts if seconds else ():
        note_spell(context, seconds)
    while (left := end - time.monotonic()) > 0:
        for context in contexts:
            os.utime(context)
        time.sleep(min(left, 0.25))


def main() -> None:
    parser = argparse.ArgumentParser("python -m admit.gpu.simulator.job")
    parser.add_argument("--warm-up", default="0", help="time unseen by NVML at the start")
    parser.add_argument("--work", default="1s", help="time spent working")
    parser.add_argument("--idle", default="0", help="time holding memory afterwards")
    parser.add_argument("--memory", default="4G", help="memory on each device")
    parser.add_argument("--utilization", default="97%", help="of each device, while it works")
    options = parser.parse_args()
    try:
        time.sleep(parse_duration(options.warm_up))
        contexts = start_cuda(
            parse_size(options.memory).bytes_of(0), parse_ratio(options.utilization)
        )
        work(contexts, parse_duration(options.work))
        time.sleep(parse_duration(options.idle))
    except AdmitError as error:
        sys.exit(f"simulated job: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
