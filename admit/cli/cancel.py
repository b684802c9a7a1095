import click

from admit.cli.options import complete_id, open_machine, quiet_option, setting_options
from admit.errors import BadRequest

_MOST_LINES = 20


@click.command(short_help="End jobs, waits or a sweep.")
@click.argument("ids", metavar="[ID]...", nargs=-1, shell_complete=complete_id)
@click.option("--mine", is_flag=True, help="All your jobs and sweeps instead.")
@click.option("--queued", is_flag=True, help="With --mine: only the jobs that have not started.")
@click.option("--sweep", metavar="NAME", help="Stop this sweep on every machine instead.")
@click.option("--force", is_flag=True, help="Even if it is someone else's, or its host is silent.")
@quiet_option
@setting_options()
def cancel(
    ids: tuple[str, ...], mine: bool, queued: bool, sweep: str | None, force: bool, quiet: bool
) -> None:
    """End jobs, waits or a sweep, on any machine of the pool.

    A job gets SIGTERM, then SIGKILL after its --kill-after. The first four characters of an id are
    enough, and so is the name of a job of yours. A sweep keeps its results, and running it again
    resumes it.

    \b
    Examples:
      admit cancel 3f9c train.py
      admit cancel --mine --queued
      admit cancel --sweep lr
    """
    if bool(ids) + mine + (sweep is not None) != 1:
        raise BadRequest("say what to cancel", "give ids or names, or --mine, or --sweep NAME")
    if queued and not mine:
        raise BadRequest("--queued goes with --mine", "add that, or leave it out")
    from admit.batch import cancel as cancelling
    from admit.batch.tracker import Tracker
    from admit.sweep.cancel import cancel_sweep

    with open_machine(quiet) as machine:
        tracker = Tracker(machine)
        if sweep is not None:
            said = [cancel_sweep(machine, sweep, force)]
        elif mine:
            said = cancelling.cancel_mine(tracker, queued, force) or ["you have nothing to cancel"]
        else:
            targets = [cancelling.find_target(tracker, typed) for typed in ids]
            said = cancelling.cancel(tracker, targets, force)
        for line in said[:_MOST_LINES]:
            machine.say(line)
        if len(said) > _MOST_LINES:
            machine.say(f"and {len(said) - _MOST_LINES:,} more")
