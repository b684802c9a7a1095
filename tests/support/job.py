"""A job that NVML can't see during its warm-up, and that logs which devices it used, and when.

Arguments are NAME=VALUE: tag, warm_up, work and idle (seconds), gib, status, and `until`, a file
whose appearance ends the work or, with idle=1, the idleness.
"""

import json
import os
import sys
import time

sys.path.insert(0, os.path.join(os.path.dirname(__file__), "..", ".."))

from admit.gpu.simulator.contexts import open_context
from admit.gpu.simulator.machine import SimulatedMachine

options = dict(argument.split("=", 1) for argument in sys.argv[1:])
key = os.urandom(8).hex()


def log(**entry):
    with open(os.environ["TEST_LEDGER"], "a") as ledger:
        ledger.write(json.dumps({"key": key, **entry}) + "\n")


def spend(seconds, contexts):
    end = time.monotonic() + seconds
    while (left := end - time.monotonic()) > 0:
        for context in contexts:
            os.utime(context)
        time.sleep(min(left, 0.05))


machine = SimulatedMachine(os.environ["TEST_MACHINE"])
by_index = {str(gpu.index): gpu.uuid for gpu in machine.gpus}
entries = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")
uuids = [by_index.get(entry, entry) for entry in entries if entry]
who = {"pid": os.getpid(), "uid": os.getuid(), "lease": os.environ.get("ADMIT_LEASE")}
log(start=time.time(), tag=options.get("tag", ""), uuids=uuids, **who)
time.sleep(float(options.get("warm_up", 0)))
memory = int(float(options.get("gib", 4)) * 2**30)
contexts = [open_context(machine.contexts, uuid, memory) for uuid in uuids]
spend(float(options.get("work", 0)), contexts)
spend(float(options.get("idle", 0)), [])
while "until" in options and not os.path.exists(options["until"]):
    spend(0.02, [] if "idle" in options else contexts)
log(end=time.time())
os._exit(int(options.get("status", 0)))  # the tests run a thousand, and tidying up takes time
