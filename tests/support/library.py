"""Programs that use the library, for `Host.python`."""

import textwrap

PRELUDE = """
import os, subprocess, sys, threading, time
import admit
from admit.gpu.simulator.job import start_cuda

def states():
    return [device.state for device in admit.devices()]

def waiting():
    return [name for name in os.listdir(os.environ["ADMIT_LOCK_DIR"]) if name.endswith(".wait")]

def until(condition):
    while not condition():
        time.sleep(0.01)

def refusal(kind, **options):
    try:
        admit.acquire(**options)
    except kind as error:
        return str(error)
    raise AssertionError("it was granted")
"""


def program(code):
    return PRELUDE + textwrap.dedent(code)
