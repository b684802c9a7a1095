"""A job that NVML can't see during its warm-up, and that logs which devices it used, and when.

Arguments are NAME=VALUE: tag, warm_up, work and idle (seconds), gib, status, and `until`, a file
whose appearance ends the work or, with idle=1, the idleness.

The tests run a thousand, so it imports neither admit nor `json`, which would treble its cost.
"""

import fcntl
import os
import sys
import time
from _json import encode_basestring_ascii

options = dict(argument.split("=", 1) for argument in sys.argv[1:])
key = os.urandom(8).hex()


def as_json(value):
    if isinstance(value, list):
        return f"[{', '.join(map(as_json, value))}]"
    if isinstance(value, str):
        return encode_basestring_ascii(value)
    return "null" if value is None else repr(value)


def log(**entry):
    pairs = (f'"{name}": {as_json(value)}' for name, value in {"key": key, **entry}.items())
    with open(os.environ["TEST_LEDGER"], "a") as ledger:
        ledger.write(f"{{{', '.join(pairs)}}}\n")


def open_context(folder, uuid, memory):
    """Show this process on a device, as `admit.gpu.simulator.contexts` does."""
    umask = os.umask(0)
    for shared in (os.path.dirname(folder), folder, f"{folder}/ended"):
        os.makedirs(shared, 0o1777, exist_ok=True)
    draft = f"{folder}/draft-{key}"
    descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644)
    os.umask(umask)
    os.utime(descriptor, (0, 0))
    fcntl.flock(descriptor, fcntl.LOCK_EX)
    os.rename(draft, f"{folder}/{uuid}.{os.getpid()}.{memory}.97.{time.time_ns()}")
    return descriptor


def spend(seconds, contexts):
    end = time.monotonic() + seconds
    while (left := end - time.monotonic()) > 0:
        for context in contexts:
            os.utime(context)
        time.sleep(min(left, 0.05))


with open(os.environ["TEST_CARDS"]) as cards:
    contexts_folder, *gpus = cards.read().split("\n")
by_index = {str(index): uuid for index, uuid in enumerate(gpus)}
entries = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")
uuids = [by_index.get(entry, entry) for entry in entries if entry]
who = {"pid": os.getpid(), "uid": os.getuid(), "lease": os.environ.get("ADMIT_LEASE")}
log(start=time.time(), tag=options.get("tag", ""), uuids=uuids, **who)
time.sleep(float(options.get("warm_up", 0)))
memory = int(float(options.get("gib", 4)) * 2**30)
contexts = [open_context(contexts_folder, uuid, memory) for uuid in uuids]
spend(float(options.get("work", 0)), contexts)
spend(float(options.get("idle", 0)), [])
while "until" in options and not os.path.exists(options["until"]):
    spend(0.02, [] if "idle" in options else contexts)
log(end=time.time())
os._exit(int(options.get("status", 0)))  # tidying up takes time too
