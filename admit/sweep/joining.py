"""Joining a sweep's state: to run trials, or only to settle what a submission asks for."""

import contextlib
import os
import time

from admit.errors import AdmitError
from admit.machine.machine import Machine
from admit.model.sweep import PENDING, RUNNING, Changed, Counts, Identity, OtherCode, Ticket
from admit.settings import Settings
from admit.sweep.continuity import Continuity
from admit.sweep.definition import Definition
from admit.sweep.options import SweepOptions
from admit.sweep.saved import Run, SavedSweep
from admit.sweep.state.base import SweepState
from admit.sweep.state.journal import Journal
from admit.sweep.state.notice import notice_of
from admit.util.portable_text import native
from admit.util.text import counted, quoted
from admit.util.users import current_user

_TAKEN_UP_WITHIN = 30.0


def as_saved(
    machine: Machine, name: str, typed: Definition, options: SweepOptions
) -> tuple[Definition, int]:
    """The typed trials under the numbers that the saved sweep gives them, and how many it has.

    With `--extend`, new ones follow. Whether the result is the sweep's is for `join` to find out.
    """
    files = SavedSweep(machine.settings, name)
    if options.restart or not (header := files.header()):
        return typed, 0
    if header.digest.partition(":")[0] == typed.digest:
        return Definition(typed.source, typed.trials, header.order, header.earlier), typed.total
    if options.extend and (saved := files.definition()):
        from admit.sweep.extension import extended

        if grown := extended(saved.definition, typed):
            return grown, saved.definition.total
    return typed, 0


def check_folder(settings: Settings, name: str) -> None:
    """Refuse a name that was last used in another folder of this host.

    Two projects can have the same command, and one's results would pass for the other's.
    """
    run, here = SavedSweep(settings, name).own_run(), Run.here({}).folder
    if run and run.folder and here != run.folder:
        with contextlib.suppress(OSError):
            if os.path.samefile(native(run.folder), "."):
                return
        raise AdmitError(
            f"sweep {quoted(name)} belongs to another folder, {native(run.folder)}",
            "choose another --name, or add --restart to forget its results; if it has moved "
            "here, add --literal",
        )


def hand_to_running(
    machine: Machine, name: str, definition: Definition, continuity: Continuity
) -> bool:
    """With no Redis, pass an extension on to the one runner that a sweep may have, if it runs."""
    files, user = SavedSweep(machine.settings, name), current_user()
    if machine.has_redis or not definition.earlier or not (header := files.header()):
        return False
    deadline, before = time.monotonic() + _TAKEN_UP_WITHIN, None
    while (notice := notice_of(machine.folder, user, name)) and notice.alive:
        if notice.total == definition.total and before:
            added = counted(notice.total - before, "trial")
            machine.say(f"sweep {quoted(name)} is running, and has taken up {added} more")
            return True
        if notice.total == definition.total or time.monotonic() > deadline:
            break
        if not before:
            continuity.terms(definition)
            continuity.keep(header.epoch)
        before = notice.total
        files.save_if_it_extends(definition, header.epoch)
        time.sleep(0.1)
    return False


def join(
    state: SweepState,
    files: SavedSweep,
    name: str,
    definition: Definition,
    options: SweepOptions,
    continuity: Continuity,
    ticket: Ticket | None = None,
) -> tuple[Definition, int]:
    """Join a sweep, and save its definition. Returns that as the sweep has it, and the epoch."""
    wanted = identity_of(name, definition)

    def try_once() -> int:
        code = continuity.terms(definition)
        return state.join(wanted, options.restart, ticket, definition.earlier, code)

    try:
        try:
            epoch = try_once()
        except OtherCode:  # as when it is begun on several machines at once
            epoch = try_once()
    except Changed as change:
        typed = definition.as_typed()
        if definition.order and change.digest == typed.digest:  # it was restarted elsewhere
            return join(state, files, name, typed, options, continuity, ticket)
        raise _explained(change, files, name, typed, options) from None
    continuity.keep(epoch)
    files.save(definition, epoch)
    return definition, epoch


def _explained(
    change: Changed, files: SavedSweep, name: str, typed: Definition, options: SweepOptions
) -> AdmitError:
    from admit.sweep.extension import refusal

    if (saved := files.definition()) and saved.header.digest == change.digest:
        return refusal(name, saved.definition, typed)
    if change.digest.partition(":")[0] == typed.digest:
        return AdmitError(
            f"sweep {quoted(name)} was extended on another machine, which has its trials' numbers",
            "there, run `admit sweep --resume NAME --on HOST` with this machine's name",
        )
    if options.extend:
        return AdmitError(
            f"this machine has no copy of sweep {quoted(name)} as it now is, to compare with",
            "run its present command here once, and then this one",
        )
    return change


def identity_of(name: str, definition: Definition) -> Identity:
    return Identity(current_user(), name, definition.digest, definition.total, epoch=0)


def choose_state(machine: Machine, journal: Journal, options: SweepOptions) -> SweepState:
    if machine.has_redis:
        from admit.sweep.state.shared import SharedState

        return SharedState(machine, journal, options.requeue_after)
    from admit.sweep.state.local import LocalState

    return LocalState(machine, journal)


def settle(
    machine: Machine,
    name: str,
    definition: Definition,
    options: SweepOptions,
    run: Run,
    continuity: Continuity,
) -> tuple[Definition, Ticket, Counts]:
    """Join as a runner would, with `--restart`, `--extend` and `--retry-failed`, and leave at once.

    So these happen once, and are refused in the terminal where they were typed.
    """
    files = SavedSweep(machine.settings, name)
    with contextlib.closing(Journal(machine.settings, name)) as journal:
        state = choose_state(machine, journal, options)
        definition, _ = join(state, files, name, definition, options, continuity)
        if options.retry_failed:
            state.report()
            state.reopen_failed()
        counts = state.report(leaving=True).counts
        journal.flush()
        if counts[PENDING] or counts[RUNNING]:
            files.save_run(run)
        return definition, state.issue_ticket(), counts
