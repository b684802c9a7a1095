"""Stands for a user's training code. Like CUDA, it fixes its devices on first use, for good."""

import functools
import json
import os
import time

from admit.gpu.simulator.contexts import open_context
from admit.gpu.simulator.machine import SimulatedMachine

machine = SimulatedMachine(os.environ["TEST_MACHINE"])


@functools.cache
def reachable():
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    uuids = [gpu.uuid for gpu in machine.gpus]
    return uuids if visible is None else [uuids[int(index)] for index in visible.split(",")]


@functools.cache
def context_on(uuid):
    return open_context(machine.contexts, uuid, 1 << 30)


def train(lr, device):
    uuid, key = reachable()[int(device.partition(":")[2] or 0)], os.urandom(8).hex()
    who = {"pid": os.getpid(), "uid": os.getuid(), "lease": os.environ.get("ADMIT_LEASE")}
    log(key=key, start=time.time(), tag=str(lr), uuids=[uuid], **who)
    time.sleep(0.2)  # unseen by NVML, like a framework that is starting
    os.utime(context_on(uuid))
    while os.path.exists("gate") and not os.path.exists(f"{lr}.done"):
        time.sleep(0.02)
    log(key=key, end=time.time())
    return lr * 2


def log(**entry):
    with open(os.environ["TEST_LEDGER"], "a") as ledger:
        ledger.write(json.dumps(entry) + "\n")
