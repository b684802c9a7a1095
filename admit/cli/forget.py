import click

from admit.cli.options import open_machine, quiet_option, setting_options


@click.command(short_help="Retire a host from the pool, and end its alerts.")
@click.argument("host")
@click.option(
    "--unlisted",
    is_flag=True,
    help="Take a name that Redis no longer has, of a host silent for over a week.",
)
@click.option("--reason", metavar="TEXT", help="Why; it is recorded.")
@quiet_option
@setting_options()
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
