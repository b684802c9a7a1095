"""The settings `on_start` and `on_end` for a whole sweep: each once a run, on one of its machines.

A run lasts until the sweep finishes, is cancelled, or has been left by its last machine.
"""

from admit.dispatch.dispatcher import Dispatched
from admit.errors import AdmitError
from admit.job.command import original_environment
from admit.job.hooks import Event, start_hook
from admit.model import job
from admit.model.sweep import FAILED
from admit.sweep.options import Part
from admit.sweep.state.journal import sweep_folder
from admit.sweep.worker import SweepWorker


class Hooks:
    """Runs the hooks that fall to a worker which has just joined."""

    def __init__(self, worker: SweepWorker, name: str, part: Part | None) -> None:
        self._worker, self._name, self._part = worker, name, part
        self._settings = settings = worker.machine.settings
        self._are_due = bool(settings.on_start or settings.on_end) and not worker.is_spent()

    def begin(self) -> None:
        is_resumed = self._part and self._part.is_resumed
        if self._are_due and self._worker.take_hook("on_start") and not is_resumed:
            self._start(self._settings.on_start, job.RUNNING, None)

    def end(self, result: Dispatched) -> None:
        worker, command = self._worker, self._settings.on_end
        if not self._are_due or not command or not worker.reported:
            return
        if worker.is_spent():
            state, status = (job.FAILED, 1) if worker.latest.counts[FAILED] else (job.DONE, 0)
        elif worker.ended_by:
            state, status = job.CANCELLED, AdmitError.exit_status
        elif result.signal:
            if self._part and self._part.will_resume():
                return
            state, status = job.CANCELLED, 128 + result.signal
        else:
            state, status = job.FAILED, getattr(result.error, "exit_status", AdmitError.exit_status)
        if worker.take_hook("on_end"):
            self._start(command, state, status)

    def _start(self, command: str | None, state: str, status: int | None) -> None:
        if command:
            event = Event(self._name, self._name, state, status, str(self._worker.logs.folder))
            environment = original_environment() | {"ADMIT_SWEEP": self._name}
            output = sweep_folder(self._settings, self._name) / "hooks.log"
            start_hook(command, event, environment, ".", output)
