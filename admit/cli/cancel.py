import click

from admit.cli.options import complete_id, open_machine, quiet_option, setting_options


@click.command(short_help="End a wait or a job.")
@click.argument("claim_id", metavar="ID", shell_complete=complete_id)
@click.option("--force", is_flag=True, help="End it even if it is someone else's.")
@quiet_option
@setting_options()
def cancel(claim_id: str, force: bool, quiet: bool) -> None:
    """End a wait or a job, on any machine of the pool.

    Its holder does the ending: SIGTERM, then SIGKILL after the job's --kill-after. The first four
    characters of an id from `admit status` are enough.

    \b
    Example:
      admit cancel 3f9c
    """
    from admit import control

    with open_machine(quiet) as machine:
        machine.say(control.end(machine, control.find_claim(machine, claim_id), force))
