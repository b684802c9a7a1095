import click

from admit.cli.options import complete_id, open_machine, quiet_option, setting_options


@click.command(short_help="Add time to a reservation.")
@click.argument("claim_id", metavar="[ID]", required=False, shell_complete=complete_id)
@click.option("--for", "duration", metavar="TIME", required=True, help="The time to add.")
@quiet_option
@setting_options()
def extend(claim_id: str | None, duration: str, quiet: bool) -> None:
    """Add time to a reservation: the one named, the one in this shell, or your only one.

    \b
    Example:
      admit extend --for 2h
    """
    from admit.manage import reservations
    from admit.util.parsing import named, parse_limit
    from admit.util.units import format_duration

    seconds = named("--for", parse_limit, duration)
    with open_machine(quiet) as machine:
        claim = reservations.pick_reservation(machine, claim_id)
        left = reservations.extend(machine, claim, seconds)
        machine.say(f"{claim.id} now has {format_duration(left)} left")
