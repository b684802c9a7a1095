import math
import os
import shlex
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import click

from admit.cli.help import RequestCommand
from admit.cli.options import command, open_machine, refuse_together, request_from, request_options
from admit.errors import BadRequest
from admit.util.declare import flag, option, repeatable
from admit.util.moments import Begin, format_in_full, parse_begin
from admit.util.parsing import parse_limit

if TYPE_CHECKING:
    from admit.machine.machine import Machine
    from admit.model.request import Request


@command("Hold GPUs for a time, or book them for later.", cls=RequestCommand)
@option("--for seconds", "TIME", "How long to hold them.  [1h]", parse_limit)
@option("--begin", "WHEN", "Book them from then: 'fri 09:00', 'tomorrow 5pm', +2h.", parse_begin)
@repeatable("--on", "HOSTS", "Book on one of these hosts: node2, or any.  [this one]")
@option("--user", "NAME", "Book for this user; for admins.")
@flag("--export", "Print shell commands that put this shell on them.")
@request_options
def reserve(
    seconds: float | None,
    begin: Begin | None,
    on: tuple[str, ...],
    user: str | None,
    export: bool,
    quiet: bool,
    **options: Any,
) -> None:
    """Hold GPUs for a time, with no command. Prints their numbers, and the id on stderr.

    After --export, `admit run` in that shell draws from the reservation.

    With --begin it books them for later, and prints the id. Jobs submitted --in it wait for that.

    \b
    Examples:
      eval "$(admit reserve -n 2 --for 4h --export)"
      CUDA_VISIBLE_DEVICES=$(admit reserve -n 1-all --for 2m --no-wait) ./start.sh
      admit reserve -n 8 --begin 'fri 09:00' --for 12h --on any
    """
    refuse_together(begin=begin, export=export)
    if not begin and (on or user is not None):
        cause = f"{'--on' if on else '--user'} is for a booking"
        raise BadRequest(cause, "add --begin, as in --begin 'fri 09:00' or --begin now")
    request = request_from(options)
    with open_machine(quiet) as machine:
        if begin:
            _book(machine, request, seconds, begin, on, user)
        else:
            _hold(machine, request, seconds, export)


def _hold(machine: "Machine", request: "Request", seconds: float | None, export: bool) -> None:
    from admit.admission.environment import no_gpu_variables
    from admit.admission.fallback import CpuFallback
    from admit.job.signals import Interrupts
    from admit.manage import reservations

    def announce(variables: Mapping[str, str]) -> None:
        interrupts.deferring = True  # once it has been printed, it must stand
        exports = (f"export {name}={shlex.quote(value)};" for name, value in variables.items())
        click.echo("\n".join(exports) if export else variables["CUDA_VISIBLE_DEVICES"])

    interrupts = Interrupts()
    with CpuFallback(request, machine.say, "nothing is reserved, so use the CPU"):
        reservations.reserve(machine, request, seconds, lambda held: announce(held.variables))
        return
    announce(no_gpu_variables(os.environ))


def _book(
    machine: "Machine",
    request: "Request",
    seconds: float | None,
    begin: Begin,
    on: tuple[str, ...],
    user: str | None,
) -> None:
    from admit.batch.commands.submission import hosts_meant, require_redis
    from admit.batch.hosts.booking import book_on
    from admit.manage import bookings
    from admit.model.policy import parse_user
    from admit.util.ids import new_id
    from admit.util.users import current_user

    bookings.check_options(request)
    begins_at = math.floor(begin.at) if begin.delay == 0 else math.ceil(begin.at)
    whose = current_user() if user is None else parse_user(user)
    wish = bookings.Wish(new_id(), whose, request, begins_at, seconds)
    if addresses := hosts_meant(machine.settings, on) if on else ():
        require_redis(machine)
    made = book_on(machine, wish, addresses) if addresses else bookings.book(machine, wish)
    booking = made.booking
    click.echo(booking.id)
    machine.say(
        f"{booking.id} books GPU {','.join(booking.request.devices or ())} of {booking.host}"
        + f" for {booking.user}" * (booking.user != current_user())
        + f" from {format_in_full(booking.since)} until {format_in_full(booking.until or 0)};"
        + f" queue work for it with `admit submit --in {booking.id}`"
    )
    for lease in made.blockers:
        limit = (
            f"can run until {format_in_full(lease.ends_by)}" if lease.ends_by else "has no limit"
        )
        machine.say(f"{lease.who} may still be there: {lease.job or lease.id} {limit}")
