import click

from admit.cli.options import complete_id, open_machine, setting_options


@click.command(short_help="List your submitted jobs, on every machine of the pool.")
@click.argument("ids", metavar="[ID]...", nargs=-1, shell_complete=complete_id)
@click.option("--failed", is_flag=True, help="Only those that failed, were skipped or were lost.")
@click.option(
    "--since",
    metavar="TIME",
    default="7d",
    help="Leave out what ended before then, or a date.  [7d]",
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@setting_options()
def jobs(ids: tuple[str, ...], failed: bool, since: str, as_json: bool) -> None:
    """List your submitted jobs, oldest first. Given an ID or a name, show that job in full.

    It also restarts the process that holds your queued jobs, if that was killed or rebooted away.

    \b
    Examples:
      admit jobs
      admit jobs train.py
      admit jobs --failed --json | jq -r '.jobs[].id' | xargs admit retry
    """
    from admit.batch.commands.status import list_jobs
    from admit.cli.render.jobs import print_jobs
    from admit.cli.render.watching import print_json
    from admit.util.moments import parse_since
    from admit.util.parsing import named

    moment = named("--since", parse_since, since)
    with open_machine() as machine:
        found = list_jobs(machine, ids, moment, failed)
    if as_json:
        print_json(lambda: {"jobs": found}, 0)
    else:
        print_jobs(found, in_full=bool(ids))
