"""Joining a sweep's state: to run trials, or only to settle what a submission asks for."""

import contextlib

from admit.machine.machine import Machine
from admit.model.sweep import Counts, Identity, Ticket
from admit.sweep.definition import Definition
from admit.sweep.options import SweepOptions
from admit.sweep.state.base import SweepState
from admit.sweep.state.journal import Journal
from admit.util.users import current_user


def identity_of(name: str, definition: Definition) -> Identity:
    return Identity(current_user(), name, definition.digest, definition.total, epoch=0)


def choose_state(machine: Machine, journal: Journal, options: SweepOptions) -> SweepState:
    if machine.has_redis:
        from admit.sweep.state.shared import SharedState

        return SharedState(machine, journal, options.requeue_after)
    from admit.sweep.state.local import LocalState

    return LocalState(machine, journal)


def settle(
    machine: Machine, name: str, definition: Definition, options: SweepOptions
) -> tuple[Ticket, Counts]:
    """Join as a runner would, with `--restart` and `--retry-failed`, and leave at once.

    So these happen once, and are refused in the terminal where they were typed.
    """
    with contextlib.closing(Journal(machine.settings, name)) as journal:
        state = choose_state(machine, journal, options)
        state.join(identity_of(name, definition), options.restart)
        if options.retry_failed:
            state.report()
            state.reopen_failed()
        counts = state.report(leaving=True).counts
        journal.flush()
        return state.issue_ticket(), counts
