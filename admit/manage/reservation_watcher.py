"""The program that releases an idle reservation, which has no holder to do so."""

import contextlib
import sys
import threading
import time

from admit.admission.limits import watch_for_idleness
from admit.errors import AdmitError
from admit.machine.machine import Machine
from admit.machine.reconcile import clean_up
from admit.settings import load_settings
from admit.util.speech import say
from admit.util.threads import start_thread


def _release_when_idle(machine: Machine, claim_id: str, timeout: float) -> None:
    folder, over = machine.folder, threading.Event()
    if not (posted := folder.scan().holders.get(claim_id)):
        return
    devices = [device for device in machine.probe.read() if posted.claim.covers(device.uuid)]
    machine.helper.close()
    machine.helper.reap()

    def warn(warning: str | None) -> None:
        with contextlib.suppress(AdmitError, ValueError):
            folder.amend(posted, reason=warning)  # `admit status` shows it
        if warning:
            say(f"reservation {claim_id}: {warning}")

    def end(ending: str, why: str) -> None:
        with contextlib.suppress(AdmitError, ValueError):
            folder.amend(posted, ended=ending, ended_at=time.time())
            say(f"reservation {claim_id}: {why}; released")

    watcher = start_thread(
        "idle", lambda: watch_for_idleness(machine.settings, devices, timeout, over, warn, end)
    )
    while watcher.is_alive() and claim_id in folder.scan().holders:
        watcher.join(1.0)
    over.set()
    watcher.join()
    clean_up(machine, folder.scan())
    folder.ring_front()


def main() -> None:
    with contextlib.suppress(AdmitError), Machine(load_settings()) as watched:
        _release_when_idle(watched, sys.argv[1], float(sys.argv[2]))
