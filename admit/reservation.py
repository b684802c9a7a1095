"""Reservations: devices held until a deadline, with no process.

One with an idle timeout needs something to watch it, so this module is also that small program.
"""

import contextlib
import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable

from admit.arrival import Asker, check_reservation
from admit.claim import RESERVATION, current_user
from admit.control import read_policy
from admit.errors import AdmitError
from admit.holding import Holding
from admit.idle import watch_for_idleness
from admit.machine import Machine
from admit.request import Request
from admit.settings import as_variables, load_settings
from admit.speech import speaker
from admit.text import printable
from admit.threads import start_thread
from admit.units import format_duration
from admit.waiter import Waiter

DEFAULT_SECONDS = 3600.0


def reserve(
    machine: Machine, request: Request, seconds: float | None, announce: Callable[[Holding], None]
) -> None:
    """Wait for devices and reserve them. If `announce` fails, nothing stays reserved."""
    machine.warm_up()
    policy = read_policy(machine)
    asked = [limit for limit in (seconds, request.time_limit) if limit]
    usual = min(DEFAULT_SECONDS, policy.max_reserve(current_user()) or DEFAULT_SECONDS)
    seconds = min(asked, default=usual)
    check_reservation(seconds, policy)
    with Waiter(machine, request, Asker(kind=RESERVATION)) as waiter:
        holding = waiter.wait()
        holding.set_deadline(seconds)  # first, since a blocked stdout must not hold it for ever
        announce(holding)
        holding.abandon()
    claim_id = holding.claim.id
    machine.say(f"{claim_id} reserves {holding.describe()} for {format_duration(seconds)}")
    if holding.idle_timeout:
        subprocess.Popen(
            [sys.executable, "-m", __name__, claim_id, str(holding.idle_timeout)],
            env=os.environ | as_variables(machine.settings),
            cwd="/",
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            # A pipe left open would keep `$(admit reserve 2>&1)` waiting.
            stderr=None if os.isatty(2) else subprocess.DEVNULL,
            start_new_session=True,
        )


def _release_when_idle(machine: Machine, claim_id: str, timeout: float) -> None:
    folder, over = machine.folder, threading.Event()
    if not (posted := folder.scan().holders.get(claim_id)):
        return
    devices = [device for device in machine.probe.read() if posted.claim.covers(device.uuid)]
    machine.helper.close()
    machine.helper.reap()

    def say(message: str) -> None:
        line = f"admit: reservation {claim_id}: {printable(message)}\n"
        speaker.speak(lambda: os.write(2, line.encode(errors="backslashreplace")))

    def warn(warning: str | None) -> None:
        with contextlib.suppress(AdmitError, ValueError):
            folder.amend(posted, reason=warning)  # `admit status` shows it
        if warning:
            say(warning)

    def end(ending: str, why: str) -> None:
        with contextlib.suppress(AdmitError, ValueError):
            folder.amend(posted, ended=ending, ended_at=time.time())
            say(f"{why}; released")

    watcher = start_thread(
        "idle", lambda: watch_for_idleness(machine.settings, devices, timeout, over, warn, end)
    )
    while watcher.is_alive() and claim_id in folder.scan().holders:
        watcher.join(1.0)
    over.set()
    watcher.join()
    machine.tidy(folder.scan())
    folder.ring_front()


if __name__ == "__main__":
    with contextlib.suppress(AdmitError), Machine(load_settings()) as watched:
        _release_when_idle(watched, sys.argv[1], float(sys.argv[2]))
