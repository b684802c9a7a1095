"""A submitted job for the sites whose hosts reboot. It logs how each of its runs ends.

Its arguments are its tag, its seconds, how many of its first attempts fail, and `saves` if it
answers SIGTERM by saving and exiting with 0. It fails at once on a host's bad card.
"""

import os
import signal
import sys
import time

_, tag, seconds, failing_attempts, way = sys.argv
lease, uuids = os.environ["ADMIT_LEASE"], os.environ["ADMIT_GPU_UUIDS"].split(",")


def log(fields):
    with open(os.environ["TEST_LEDGER"], "a") as ledger:
        ledger.write(f'{{"key": "{lease}", {fields}}}\n')


def is_on_a_bad_card():
    return any(os.path.exists(f"{os.environ['TEST_LEDGER']}.bad-{uuid}") for uuid in uuids)


if way == "saves":
    signal.signal(signal.SIGTERM, lambda *_: None)
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
who = f'"pid": {os.getpid()}, "uid": {os.getuid()}, "lease": "{lease}"'
listed = str(uuids).replace("'", '"')  # loading `json` would double its cost
log(f'"start": {time.time()}, "tag": "{tag}", "uuids": {listed}, {who}')
if is_on_a_bad_card() or int(os.environ["ADMIT_ATTEMPT"]) <= int(failing_attempts):
    ending, status = "failed", 1
elif signal.sigtimedwait([signal.SIGTERM], float(seconds)):
    time.sleep(1.5 * (way == "saves"))
    ending, status = "terminated", 0 if way == "saves" else 143
else:
    ending, status = "finished", 0
log(f'"end": {time.time()}, "ending": "{ending}"')
os._exit(status)
