import click

from admit.cli.options import command, open_machine, quiet_option
from admit.util.declare import flag, option


@command("Retire a host from the pool, and end its alerts.")
@click.argument("host")
@flag("--unlisted", "Take a name that Redis no longer has, of a host silent for over a week.")
@option("--reason", "TEXT", "Why; it is recorded.")
@quiet_option
def forget(host: str, unlisted: bool, reason: str | None, quiet: bool) -> None:
    """Retire a host: drop it from `admit status --all`, and end its drains and its alerts.

    Stop its exporter and its jobs first. Its history stays, and it is back in the pool if it
    reports again. With no Redis, run this on any other host that has an exporter.

    \b
    Examples:
      admit forget gpu2 --reason "sold"
    """
    from admit.manage.forget import forget_host

    with open_machine(quiet) as machine:
        forget_host(machine, host, reason, unlisted)
