import click

from admit.cli.options import complete_id, open_machine, quiet_option, setting_options
from admit.errors import BadRequest


@click.command(short_help="End a wait, a job or a sweep.")
@click.argument("claim_id", metavar="[ID]", required=False, shell_complete=complete_id)
@click.option("--sweep", metavar="NAME", help="Stop this sweep on every machine instead.")
@click.option("--force", is_flag=True, help="End it even if it is someone else's.")
@quiet_option
@setting_options()
def cancel(claim_id: str | None, sweep: str | None, force: bool, quiet: bool) -> None:
    """End a wait, a job or a sweep, on any machine of the pool.

    Its holder does the ending: SIGTERM, then SIGKILL after the job's --kill-after. The first four
    characters of an id from `admit status` are enough. A sweep keeps its results, and running it
    again resumes it.

    \b
    Examples:
      admit cancel 3f9c
      admit cancel --sweep lr
    """
    with open_machine(quiet) as machine:
        if claim_id is not None and sweep is None:
            from admit.manage.cancel import end, find_claim

            machine.say(end(machine, find_claim(machine, claim_id), force))
        elif sweep is not None and claim_id is None:
            from admit.sweep.cancel import cancel_sweep

            machine.say(cancel_sweep(machine, sweep, force))
        else:
            raise BadRequest(
                "say what to cancel", "give an id from `admit status`, or --sweep NAME"
            )
