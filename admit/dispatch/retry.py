"""What a dispatcher does when a trial gets no GPU: use the CPU, try again later, or give up."""

import enum
from dataclasses import replace
from typing import NamedTuple

from admit.admission.fallback import RUNNING_ON_THE_CPU, falls_back
from admit.errors import AdmitError, ConfigError, DriverError, Shortage
from admit.model.request import Request


class Action(enum.Enum):
    USE_THE_CPU = enum.auto()
    TRY_LATER = enum.auto()
    GIVE_UP = enum.auto()


class Response(NamedTuple):
    action: Action
    message: str | None = None
    """What to tell the user. None if it has been said already."""


class RetryPolicy:
    """The rules for one dispatcher's waits. It does no I/O, and one thread changes it.

    `--max-wait` and `--fallback` are for a machine that has no GPU for the trials, not for one that
    could use more. So neither applies to a wait that begins while trials run on GPUs here.
    """

    def __init__(self, request: Request) -> None:
        self._request = request
        self.on_cpu = False
        self._wants_more_gpus = False
        """Whether the present wait began while trials ran on GPUs."""
        self._has_got_going = self._said_short = False
        self._last_cause: str | None = None

    def begin_wait(self, trials_running: bool) -> Request:
        """The request for the next trial. On the CPU it takes a GPU only if one is free now."""
        self._wants_more_gpus = trials_running and not self.on_cpu
        if self.on_cpu:
            return replace(self._request, max_wait=0)
        return replace(self._request, max_wait=None) if self._wants_more_gpus else self._request

    def must_begin_again(self, trials_running: bool) -> bool:
        """Whether the present wait lacks a limit that now applies, as the last trial has ended."""
        return self._wants_more_gpus and not trials_running and self._request.max_wait is not None

    def note_progress(self) -> None:
        """A wait has queued or a trial has started, so a later fault may be a passing one."""
        self._has_got_going = True

    def note_grant(self) -> None:
        self.on_cpu, self._last_cause = False, None

    def respond_to(self, error: AdmitError) -> Response:
        """What to do about a failure to get devices, or to find the means to start a trial."""
        if falls_back(self._request, error) and not self._wants_more_gpus:
            message = None if self.on_cpu else f"{RUNNING_ON_THE_CPU}: {error.cause}"
            self.on_cpu = True
            return Response(Action.USE_THE_CPU, message)
        may_heal = self._has_got_going and isinstance(error, DriverError | ConfigError | Shortage)
        may_wait = self._wants_more_gpus or self._request.max_wait is None
        if not (may_heal and may_wait):
            return Response(Action.GIVE_UP)
        if isinstance(error, Shortage):  # said once, though it comes back with every trial
            message = None if self._said_short else f"{error}; running fewer trials at a time"
            self._said_short = True
        else:
            message = None if error.cause == self._last_cause else f"{error.cause}; trying again"
        self._last_cause = error.cause
        return Response(Action.TRY_LATER, message)
