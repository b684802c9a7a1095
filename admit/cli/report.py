import time

import click

from admit.cli.options import command, open_machine, refuse_together
from admit.errors import BadRequest
from admit.util.declare import flag, option, repeatable


def _complete_grouping(context: click.Context, option: click.Parameter, typed: str) -> list[str]:
    from admit.views.report import GROUPINGS

    before, comma, last = typed.rpartition(",")
    return [before + comma + key for key in GROUPINGS if key.startswith(last)]


@command("Show who used the GPUs, and how well.")
@option("--since", "TIME", "How far back, a month or a date.  [7d, or 12 months by month]")
@option("--until", "TIME", "Up to, but not including, this.  [now]")
@repeatable(
    "--by",
    "KEYS",
    "Any of user,group,project,host,name,month.  [user]",
    shell_complete=_complete_grouping,
)
@flag("--leases", "List each lease.")
@flag("--events", "List who cancelled, drained or changed policy.")
@flag("--json as_json", "Print JSON, with the events.")
@flag("--csv as_csv", "Print CSV.")
def report(
    since: str | None,
    until: str | None,
    by: tuple[str, ...],
    leases: bool,
    events: bool,
    as_json: bool,
    as_csv: bool,
) -> None:
    """Show GPU-hours leased and active, mean utilisation, waits, and how leases ended, pool-wide.

    USED is the part of the pool's capacity that was leased, and ACTIVE and UTIL say how hard.
    Leased hours include preemptible ones, which also have a column if there are any.
    Active hours are known only for hosts that run admit-exporter. History goes back as far as the
    policy keep_history says.

    \b
    Examples:
      admit report --since 30d --by host
      admit report --since 2026-01 --until 2026-02 --by project,user --csv > january.csv
      admit report --by month,group
      admit report --by user,name
      admit report --since 1d --leases
      admit report --events
    """
    from admit.cli.render import report as formats
    from admit.views.period import period_between
    from admit.views.report import MONTH, make_report, parse_groupings

    refuse_together(json=as_json, csv=as_csv)
    if leases and events and not as_json:
        raise BadRequest("--leases and --events are two lists", "give one, or add --json")
    groupings = parse_groupings(by or ["user"])
    period_between(since, until, time.time())  # a slip is told even where Redis is away
    with open_machine() as machine:
        now = machine.connection.now()
        period = period_between(since, until, now, in_months=MONTH in groupings)
        result = make_report(machine, period, groupings, now)
    if as_json:
        formats.print_json(result, leases)
    elif as_csv:
        formats.print_csv(result, events, leases)
        for note in formats.notes(result, is_by_rows=not (events or leases)):
            machine.say(note)
    else:
        formats.print_tables(result, events, leases)
