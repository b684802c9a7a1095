"""Running this machine's share of a sweep, from joining it to its exit status."""

from admit.dispatch.dispatcher import Dispatched
from admit.errors import Cancelled
from admit.model.request import Request
from admit.model.sweep import FAILED
from admit.settings import Settings
from admit.sweep.audience import Audience, Shown
from admit.sweep.continuity import Continuity
from admit.sweep.definition import Definition
from admit.sweep.hooks import Hooks
from admit.sweep.options import Part, SweepOptions
from admit.sweep.saved import Run
from admit.sweep.worker import SweepWorker
from admit.util.speech import say_last


def run_here(
    settings: Settings,
    request: Request,
    definition: Definition,
    options: SweepOptions,
    run: Run,
    continuity: Continuity,
    audience: Audience,
    part: Part | None = None,
) -> int:
    """Join a sweep, and run trials until none is left. Returns as `exit_status` does."""
    ticket = part.ticket if part else None
    worker = SweepWorker(settings, request, definition, options, audience, run, continuity, ticket)
    worker.join()
    hooks = Hooks(worker, request.name, part)
    audience.begin(worker, request.name, f"logs are in {worker.logs.folder}")
    hooks.begin()
    try:
        result = worker.run()
    finally:
        audience.end()
    hooks.end(result)
    if bad := worker.recorder.bad_cards.bad:
        say_last(f"it went on without GPU {', '.join(bad)} of {settings.host}; tell an admin")
    audience.sum_up(result)
    if worker.ended_by and not result.signal and not result.error:
        raise Cancelled(worker.ended_by)
    return exit_status(result, worker)


def exit_status(result: Dispatched, sweep: Shown) -> int:
    """A sweep's exit status: negative for a signal. Raises the error that ended it, if any."""
    if result.signal:
        return -result.signal
    if result.error:
        raise result.error
    return int(sweep.latest.counts[FAILED] > 0)
