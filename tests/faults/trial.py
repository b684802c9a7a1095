"""A sweep's trial, unseen by NVML. Its arguments are its tag and its seconds.

Unlike `support/job.py` it logs a SIGTERM, since a trial that was superseded may get one.
"""

import json
import os
import signal
import sys
import time


def log(**entry):
    with open(os.environ["TEST_LEDGER"], "a") as ledger:
        ledger.write(json.dumps({"key": os.environ["ADMIT_LEASE"], **entry}) + "\n")


signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
who = {"pid": os.getpid(), "uid": os.getuid(), "lease": os.environ["ADMIT_LEASE"]}
log(start=time.time(), tag=sys.argv[1], uuids=os.environ["ADMIT_GPU_UUIDS"].split(","), **who)
received = signal.sigtimedwait([signal.SIGTERM], float(sys.argv[2]))
log(end=time.time(), terminated=received is not None)
