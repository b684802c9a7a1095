import click

from admit.cli.options import command, complete_id, open_machine, quiet_option
from admit.util.declare import option
from admit.util.moments import format_in_full
from admit.util.parsing import parse_limit
from admit.util.units import format_duration


@command("Add time to a reservation, a booking, or a running job's limit.")
@click.argument("typed", metavar="[ID]", required=False, shell_complete=complete_id)
@option("--for seconds", "TIME", "The time to add.", parse_limit, required=True)
@quiet_option
def extend(typed: str | None, seconds: float, quiet: bool) -> None:
    """Add time to a running job's limit, unless that would delay a request that has cards kept.

    Or add it to a booking, or a reservation: the one named, the one in this shell, or your only
    one. Nothing is extended into someone's booking.

    \b
    Examples:
      admit extend train.py --for 2h
      admit extend --for 2h
    """
    from admit.batch.commands import extending
    from admit.batch.commands.cancel import Target, find_target
    from admit.batch.hosts.booking import extend_anywhere
    from admit.batch.records.lookup import JobLookup
    from admit.manage import reservations
    from admit.model.claim import Claim

    with open_machine(quiet) as machine:
        lookup = JobLookup(machine)
        target: Target
        if typed is None:
            target = reservations.pick_reservation(machine, None)
        else:
            target = find_target(lookup, typed)
        if isinstance(target, Claim) and target.is_booking:
            until = extend_anywhere(lookup, target, seconds).until
            machine.say(f"{target.id} now lasts until {format_in_full(until or 0)}")
        elif isinstance(target, Claim) and not target.has_process:
            left = reservations.extend(machine, target, seconds)
            machine.say(f"{target.id} now has {format_duration(left)} left")
        else:
            machine.say(extending.extend(lookup, target, seconds))
