"""A whole sweep as something to wait for, told as the attempt of a job.

`JobLookup.read` takes the id of such a wait, so runners, `admit wait` and `admit retry` need no
second way to wait. The sweep's own counts decide. A part shows only that the sweep may go on, since
one host's part can fail while the others finish the trials.
"""

import math
from typing import TYPE_CHECKING

from admit.model import sweep as trials
from admit.model.job import CANCELLED, DONE, FAILED, LOST, RUNNING, Attempt, part_name
from admit.util.ids import new_id

if TYPE_CHECKING:
    from admit.sweep.status import SweepStatus

PATIENCE_SECONDS = 30.0
"""After an outage every sweep looks silent or unknown, until its machines have reported again."""
_LONGEST_GAP_SECONDS = 10.0
_PREFIX = part_name("")


def wait_id(name: str) -> str:
    """An id for one wait for a sweep, `sweep/NAME/WORD`.

    A runner remembers an ending by its id, and a sweep that has ended can be run again.
    """
    return f"{part_name(name)}/{new_id()[:6]}"


def sweep_in(text: str) -> str | None:
    """The sweep's name in the id of a wait, or in `sweep/NAME`. None for the id of a job."""
    name = text.removeprefix(_PREFIX).partition("/")[0]
    return name if name and text.startswith(_PREFIX) else None


def as_shown(awaited_id: str) -> str:
    """The id of a job, or `sweep/NAME`."""
    return part_name(name) if (name := sweep_in(awaited_id)) else awaited_id


def is_at_rest(sweep: "SweepStatus | None") -> bool:
    """Whether trials may be left, and no machine is heard. The sweep's parts then decide."""
    if not sweep:
        return True
    is_heard = any(host.active for host in sweep.hosts)
    return _has_trials_left(sweep) and not is_heard and sweep.state != "cancelled"


def is_silent(sweep: "SweepStatus | None") -> bool:
    """Whether it is unknown, or a machine has gone without saying so."""
    return not sweep or any(host.silent_seconds is not None for host in sweep.hosts)


def as_attempt(sweep: "SweepStatus | None", may_go_on: bool, host: str, now: float) -> Attempt:
    """How a sweep stands. `may_go_on` is for one that is at rest.

    The attempt has no `written`, so the work that follows reads all config as it is.
    """

    def ended(state: str, reason: str | None = None, exit_status: int | None = None) -> Attempt:
        return Attempt(
            1, state, host, started_at=now, ended_at=now, reason=reason, exit_status=exit_status
        )

    if sweep and not _has_trials_left(sweep):
        return (
            ended(FAILED, "not every trial succeeded", 1) if sweep.counts[FAILED] else ended(DONE)
        )
    if is_at_rest(sweep) and not may_go_on:
        if not sweep:
            return ended(LOST, "there is no record of it any more")
        if is_silent(sweep):
            return ended(LOST, "its machines have fallen silent")
        return ended(FAILED, "it has stopped, and trials are left")
    if sweep and sweep.state == "cancelled" and not any(one.active for one in sweep.hosts):
        return ended(CANCELLED)
    return Attempt(1, RUNNING, host, started_at=now)


class Sighting:
    """What this process has lately seen of one sweep."""

    def __init__(self) -> None:
        self.parts: dict[str, tuple[str, ...]] = {}
        """The hosts of each unfinished part. To look for parts is to read all the user's jobs."""
        self._silent_since = self._silent_at = -math.inf

    def note_silence(self, now: float) -> bool:
        """Returns whether it has been seen silent for long enough, with no break, to be lost."""
        if now - self._silent_at > _LONGEST_GAP_SECONDS:
            self._silent_since = now
        self._silent_at = now
        return now - self._silent_since >= PATIENCE_SECONDS

    def forget_silence(self) -> None:
        self._silent_at = -math.inf


def _has_trials_left(sweep: "SweepStatus") -> bool:
    return bool(sweep.counts[trials.PENDING] or sweep.counts[trials.RUNNING])
