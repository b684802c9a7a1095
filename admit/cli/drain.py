from collections.abc import Callable
from typing import Any

import click

from admit.cli.options import open_machine, quiet_option, setting_options


def target_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """What `drain` and `undrain` share."""
    for option in (
        setting_options(),
        quiet_option,
        click.option("--reason", metavar="TEXT", help="Why; others see it, and it is recorded."),
        click.option("--host", metavar="NAME", help="Another machine of the pool.  [this one]"),
        click.option(
            "--devices",
            metavar="LIST",
            multiple=True,
            help="By nvidia-smi index or UUID: 0,2-3.  [the whole host]",
        ),
    ):
        command = option(command)
    return command


@click.command(short_help="Take devices or a host out of service.")
@target_options
def drain(devices: tuple[str, ...], host: str | None, reason: str | None, quiet: bool) -> None:
    """Take devices or a whole host out of service. Running jobs finish, and no new one starts.

    \b
    Examples:
      admit drain --devices 3 --reason "fan failing"
      admit drain --host gpu2 --reason "driver upgrade on Friday"
    """
    from admit.manage.drain_commands import Target, take_out

    with open_machine(quiet) as machine:
        take_out(machine, Target.parse(machine, host, devices, reason))
