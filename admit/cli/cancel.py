from collections.abc import Sequence

import click

from admit.cli.options import command, complete_id, open_machine, quiet_option
from admit.errors import BadRequest
from admit.util.declare import flag, option
from admit.util.speech import say
from admit.util.text import Say

_MOST_LINES = 20


@command("End jobs, waits or a sweep.")
@click.argument("ids", metavar="[ID]...", nargs=-1, shell_complete=complete_id)
@flag("--mine", "All your jobs and sweeps instead.")
@option("--user", "NAME", "All this user's jobs, sweeps and reservations instead.")
@flag("--queued", "With --mine or --user: only the jobs that have not started.")
@option("--sweep", "NAME", "Stop this sweep on every machine instead.")
@flag("--force", "Even if it is someone else's, or its host is silent.")
@quiet_option
def cancel(
    ids: tuple[str, ...],
    mine: bool,
    user: str | None,
    queued: bool,
    sweep: str | None,
    force: bool,
    quiet: bool,
) -> None:
    """End jobs, waits or a sweep, on any machine of the pool.

    A job gets SIGTERM, then SIGKILL after its --kill-after. The first four characters of an id are
    enough, and so is the name of a job of yours. A sweep keeps its results, and running it again
    resumes it. Only the admins may give --user another's name.

    \b
    Examples:
      admit cancel 3f9c train.py
      admit cancel --mine --queued
      admit cancel --user ci
      admit cancel --sweep lr
    """
    if bool(ids) + mine + (user is not None) + (sweep is not None) != 1:
        raise BadRequest(
            "say what to cancel", "give ids or names, or --mine, or --user NAME, or --sweep NAME"
        )
    if queued and not mine and user is None:
        raise BadRequest("--queued goes with --mine or --user", "add one, or leave it out")
    from admit.batch.commands import cancel as cancelling
    from admit.batch.commands.cancel_all import CancelAll
    from admit.batch.records.lookup import JobLookup
    from admit.batch.sweeps.held import cancel_whole_sweep
    from admit.model.policy import parse_user
    from admit.util.users import current_user

    whose = current_user() if user is None else parse_user(user)
    with open_machine(quiet) as machine:
        lookup = JobLookup(machine)
        if sweep is not None:
            machine.say(cancel_whole_sweep(lookup, sweep, force))
        elif ids:
            targets = [cancelling.find_target(lookup, typed) for typed in ids]
            _say_some(machine.say, cancelling.cancel(lookup, targets, force))
        else:
            everything = CancelAll(lookup, whose, queued, force)
            try:
                everything.run(with_reservations=not mine)
            finally:
                _say_some(machine.say, everything.said)
            if failures := everything.failures:
                _say_some(say, list(map(str, failures[:-1])))
                raise failures[-1]
            if not everything.said:
                machine.say(everything.why_nothing())


def _say_some(tell: Say, lines: Sequence[str]) -> None:
    for line in lines[:_MOST_LINES]:
        tell(line)
    if len(lines) > _MOST_LINES:
        tell(f"and {len(lines) - _MOST_LINES:,} more")
