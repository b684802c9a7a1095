import os

import click

from admit.cli.options import command, complete_id, open_machine, quiet_option
from admit.errors import BadRequest
from admit.util.declare import flag


@command("End a reservation or a booking.")
@click.argument("claim_id", metavar="[ID]", required=False, shell_complete=complete_id)
@flag("--all everything", "End all of yours on this host.")
@flag("--force", "End it even if it is someone else's.")
@quiet_option
def release(claim_id: str | None, everything: bool, force: bool, quiet: bool) -> None:
    """End a reservation: the one named, the one in this shell, or your only one.

    A booking that has not begun is ended only by its id or its name.

    \b
    Examples:
      admit release
      admit release 3f9c
      admit release --all
    """
    from admit.manage.cancel import end
    from admit.manage.reservations import listed, my_bookings, my_reservations, pick_reservation
    from admit.model.claim import LEASE

    if everything and claim_id:
        raise BadRequest("--all and an ID contradict each other", "give one")
    with open_machine(quiet) as machine:
        if not everything:
            claims = [pick_reservation(machine, claim_id)]
        elif not (claims := my_reservations(machine)):
            machine.say(f"you have no reservation on {machine.settings.host}")
        for claim in claims:
            machine.say(end(machine, claim, force))
            if claim.id == os.environ.get(LEASE):
                machine.say(f"this shell still names it; run `unset {LEASE} CUDA_VISIBLE_DEVICES`")
        if everything and (booked := listed(my_bookings(machine))):
            machine.say(f"your bookings stay until you release them by id: {booked}")
