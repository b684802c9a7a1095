import os
import shlex
from collections.abc import Mapping
from typing import Any

import click

from admit.cli.help import RequestCommand
from admit.cli.options import command, open_machine, request_from, request_options
from admit.util.declare import flag, option
from admit.util.parsing import parse_limit


@command("Hold GPUs for a time, with no command.", cls=RequestCommand)
@option("--for seconds", "TIME", "How long to hold them.  [1h]", parse_limit)
@flag("--export", "Print shell commands that put this shell on them.")
@request_options
def reserve(seconds: float | None, export: bool, quiet: bool, **options: Any) -> None:
    """Hold GPUs for a time, with no command. Prints their numbers, and the id on stderr.

    After --export, `admit run` in that shell draws from the reservation.

    \b
    Examples:
      eval "$(admit reserve -n 2 --for 4h --export)"
      CUDA_VISIBLE_DEVICES=$(admit reserve -n 1-all --for 2m --no-wait) ./start.sh
    """
    from admit.admission.environment import no_gpu_variables
    from admit.admission.fallback import CpuFallback
    from admit.job.signals import Interrupts
    from admit.manage import reservations

    def announce(variables: Mapping[str, str]) -> None:
        interrupts.deferring = True  # once it has been printed, it must stand
        exports = (f"export {name}={shlex.quote(value)};" for name, value in variables.items())
        click.echo("\n".join(exports) if export else variables["CUDA_VISIBLE_DEVICES"])

    request = request_from(options)
    interrupts = Interrupts()
    with open_machine(quiet) as machine:
        with CpuFallback(request, machine.say, "nothing is reserved, so use the CPU"):
            reservations.reserve(machine, request, seconds, lambda held: announce(held.variables))
            return
        announce(no_gpu_variables(os.environ))
