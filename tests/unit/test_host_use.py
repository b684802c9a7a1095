"""The memory of a job whose workers share their pages."""

import subprocess
import sys

import pytest

from admit.admission.host_use import HostUse
from admit.util.units import MIB

WORKER = """
import os
ballast = bytearray(200 << 20)
if not os.fork():
    input("shared\\n")
    for at in range(0, len(ballast), 4096):
        ballast[at] = 1
    input("copied\\n")
    os._exit(0)
os.wait()
"""


def test_shared_pages_count_once_until_a_worker_writes_to_them():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen([sys.executable, "-c", WORKER], **pipes) as job:
        use = HostUse(job.pid)
        for mebibytes in 210, 410:
            job.stdout.readline()
            use.look()
            assert use.peak_bytes == pytest.approx(mebibytes * MIB, rel=0.05)
            job.stdin.write(b"\n")
