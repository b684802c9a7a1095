"""A waiter's dealings with Redis: surveying, showing its wait, and hearing of releases."""

import contextlib
import math
import time
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

from admit.admission.grant import GOING_ON_LOCALLY
from admit.claims.folder import FolderScan
from admit.errors import PasswordRefused, Shortage, StoreDown, StoreError
from admit.machine.machine import Machine, Reconciled
from admit.model.claim import Claim
from admit.planner.usage import held_whole

if TYPE_CHECKING:
    from admit.store.listener import ReleaseListener

SURVEY_SECONDS_WHEN_FULL = 10.0
"""While this host's own jobs hold all that a waiter could use, Redis has no good news for it."""
_AVOID_SECONDS = 1.0


class Presence:
    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self.survey = Reconciled([], [])
        self._survey_again_at = 0.0
        self._listener: ReleaseListener | None = None
        self._shown_at = -math.inf
        self._shown_reason: str | None = None
        self._refused_at: dict[str, float] = {}
        self._avoided_until: dict[str, float] = {}

    @property
    def holders(self) -> list[Claim]:
        """The survey's, with a stranger on each device that Redis keeps refusing."""
        now = time.monotonic()
        avoided = (uuid for uuid, until in self._avoided_until.items() if now < until)
        strangers = (Claim(uuid, user="someone", devices=(uuid,), started_at=0) for uuid in avoided)
        return [*self.survey.holders, *strangers]

    def note_refusal(self, uuid: str) -> None:
        """One refusal is a lost race. A second means that the plan misjudges the device."""
        now = time.monotonic()
        if now - self._refused_at.get(uuid, -math.inf) < 2 * _AVOID_SECONDS:
            self._avoided_until[uuid] = now + _AVOID_SECONDS
        self._refused_at[uuid] = now

    def take_survey(self, claim: Claim, scan: FolderScan) -> Reconciled:
        """Raises StoreDown in an outage, unless the settings say to go on."""
        machine = self._machine
        jobs = [held for held in scan.held if held.until is None]
        full = held_whole(jobs, claim).issuperset(claim.candidates)
        unchanged = scan.held == self.survey.holders
        if full and unchanged and time.monotonic() < self._survey_again_at:
            return self.survey
        survey = self.survey = machine.survey(scan, claim.candidates)
        quiet = not survey.contested and not survey.outage
        self._survey_again_at = time.monotonic() + SURVEY_SECONDS_WHEN_FULL * quiet
        if survey.outage and machine.settings.on_outage != "local":
            raise survey.outage
        machine.note_outage(survey.outage, GOING_ON_LOCALLY)
        # A commit that timed out may have landed since, and would be in its own waiter's way.
        for late in [holder for holder in survey.holders if holder.id == claim.id]:
            survey.holders.remove(late)
            with contextlib.suppress(StoreDown):
                machine.leases.withdraw(replace(late, user=claim.user, token=late.token or late.id))
        return survey

    def check_in(self, claim: Claim, reason: str, at_front: bool) -> str | None:
        """Show the wait: rarely, unless waiters of another folder must see it."""
        contested = self.survey.contested and at_front
        due = time.monotonic() - self._shown_at > claim.ttl or reason != self._shown_reason
        if self._machine.namespace and claim.request.max_wait != 0 and (contested or due):
            with contextlib.suppress(StoreDown, PasswordRefused):
                return self.show(claim, reason, contested)
        return None

    def show(self, claim: Claim, reason: str, contested: bool = False) -> str:
        """Like `check_in`, it returns who has cancelled the wait, if anyone has."""
        self._shown_at, self._shown_reason = time.monotonic(), reason
        return self._machine.leases.wait(replace(claim, reason=reason), 3 * claim.ttl, contested)

    def withdraw(self, claim: Claim) -> None:
        if self._shown_reason is not None:
            with contextlib.suppress(StoreError):
                self._machine.leases.release(claim)

    def listen(self, claim: Claim, ring: Callable[[], None]) -> None:
        if not self._listener:
            from admit.store.listener import ReleaseListener

            with contextlib.suppress(Shortage):  # it still looks once a second
                self._listener = ReleaseListener(self._machine.connection, claim.candidates, ring)
        elif not self._listener.alive:  # the next look starts another
            self.stop_listening()

    def stop_listening(self) -> None:
        if self._listener:
            self._listener.stop()
            self._listener = None
