import click

from admit.cli.options import open_machine, setting_options
from admit.errors import BadRequest


@click.command(short_help="Show who used the GPUs, and how well.")
@click.option("--since", metavar="TIME", default="7d", help="How far back, or a date.  [7d]")
@click.option(
    "--by",
    type=click.Choice(["user", "host", "name"], case_sensitive=False),
    default="user",
    help="What a row is.  [user]",
)
@click.option("--events", is_flag=True, help="List who cancelled, drained or changed policy.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with the events.")
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV.")
@setting_options()
def report(since: str, by: str, events: bool, as_json: bool, as_csv: bool) -> None:
    """Show GPU-hours leased and active, waits, and how leases ended, across the pool.

    Leased hours include preemptible ones, which also have a column if there are any.
    Active hours are known only for hosts that run admit-exporter. History goes back 90 days.

    \b
    Examples:
      admit report --since 30d --by host
      admit report --since 2026-01-01 --csv > usage.csv
      admit report --events
    """
    from admit.cli.render import report as formats
    from admit.util.moments import parse_since
    from admit.util.parsing import named
    from admit.views.report import make_report

    if as_json and as_csv:
        raise BadRequest("--json and --csv contradict each other", "give one")
    moment = named("--since", parse_since, since)
    with open_machine() as machine:
        result = make_report(machine, moment, by)
    if as_json:
        formats.print_json(result)
    elif as_csv:
        formats.print_csv(result, events)
    else:
        formats.print_tables(result, events)
