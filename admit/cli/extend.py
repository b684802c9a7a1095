import click

from admit.cli.options import command, complete_id, open_machine, quiet_option
from admit.util.declare import option
from admit.util.parsing import parse_limit
from admit.util.units import format_duration


@command("Add time to a reservation.")
@click.argument("claim_id", metavar="[ID]", required=False, shell_complete=complete_id)
@option("--for seconds", "TIME", "The time to add.", parse_limit, required=True)
@quiet_option
def extend(claim_id: str | None, seconds: float, quiet: bool) -> None:
    """Add time to a reservation: the one named, the one in this shell, or your only one.

    \b
    Example:
      admit extend --for 2h
    """
    from admit.manage import reservations

    with open_machine(quiet) as machine:
        claim = reservations.pick_reservation(machine, claim_id)
        left = reservations.extend(machine, claim, seconds)
        machine.say(f"{claim.id} now has {format_duration(left)} left")
