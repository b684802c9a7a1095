"""Telling a waiting `admit run` of quicker ways: its user's own reservation, or another host."""

import contextlib
import threading
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from admit.claims.folder import ClaimFolder
from admit.errors import AdmitError, Shortage
from admit.machine.machine import Machine
from admit.model.claim import Claim
from admit.model.request import Request
from admit.util.text import say_nothing
from admit.util.threads import start_thread

FIRST_AFTER = 1.0
"""A shorter wait gets no hint, and pays nothing for one."""
EVERY = 60.0
_IGNORED = (AdmitError, OSError)  # a hint is not worth a complaint


class Hints:
    """The hints for one wait. It ends with the `with` block.

    They are worked out on a thread of their own, so that a slow Redis never delays the grant.
    That thread and the waiting one share only `_is_over`, and `_hosts`, which is replaced whole.
    """

    def __init__(self, machine: Machine, request: Request) -> None:
        self._machine, self._request = machine, request
        self._is_over = threading.Event()
        self._has_begun = False
        self._hosts: Sequence[str] = ()

    def __enter__(self) -> "Hints":
        return self

    def __exit__(self, *error: object) -> None:
        self._is_over.set()

    def begin(self, claim: Claim) -> None:
        """Start to give hints for a claim that has had to wait. Later calls do nothing."""
        if not self._has_begun and self._machine.say is not say_nothing:
            self._has_begun = True
            with contextlib.suppress(Shortage):
                start_thread("hints", lambda: self._keep_telling(claim))

    def best(self, claim: Claim) -> str:
        """One hint for a claim that gives up, or an empty string."""
        with contextlib.suppress(*_IGNORED):
            if not claim.parent:
                return self._reservation(claim, self._machine.folder) or self._elsewhere(claim)
        return ""

    def _keep_telling(self, claim: Claim) -> None:
        settings = self._machine.settings
        folder = ClaimFolder(
            settings.lock_dir, settings.lasting_folder
        )  # the machine's is for one thread
        finders = partial(self._reservation, claim, folder), partial(self._elsewhere, claim)
        last, pause = [""] * len(finders), FIRST_AFTER
        # A nested request was meant for its enclosing lease's devices, and no others.
        while not claim.parent and not self._is_over.wait(pause):
            pause = EVERY
            for number, find in enumerate(finders):
                with contextlib.suppress(*_IGNORED):
                    hint = find()
                    if hint and hint != last[number] and not self._is_over.is_set():
                        self._machine.say(hint)
                    last[number] = hint

    def _reservation(self, claim: Claim, folder: ClaimFolder) -> str:
        from admit.views.elsewhere import own_reservation, usable_of

        scan, machine = folder.scan(), self._machine
        holders = scan.held
        if machine.has_redis:  # a reboot clears the folder, and a reservation outlasts it in Redis
            with contextlib.suppress(AdmitError):
                known = [*scan.holders, *scan.dead]
                holders += machine.leases.look(claim.host, claim.wait.candidates, known, ()).claims
        if not (reservation := own_reservation(claim, holders)):
            return ""
        release = f"end it with `admit release {reservation.id}`"
        if usable_of(reservation, claim) < (claim.request.fewest or len(claim.wait.candidates)):
            return f"your own reservation {reservation.id} holds some of those devices: {release}"
        return (
            f"your own reservation {reservation.id} has devices for this: "
            f"run in it with `--in {reservation.id}`, or {release}"
        )

    def _elsewhere(self, claim: Claim) -> str:
        from admit.views.elsewhere import hosts_with_room

        if not self._machine.has_redis:
            return ""
        # The request as typed, since the claim's has this host's `max_used` filled in.
        asked = replace(claim, request=self._request)
        self._hosts = hosts = hosts_with_room(self._machine, asked, self._hosts)
        if not hosts:
            return ""
        return (
            f"suitable devices are free on {', '.join(hosts)}: "
            f"to run there, add `--on {','.join(hosts)}`"
        )
