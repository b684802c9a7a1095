import click

from admit.cli.options import command, complete_id, open_machine
from admit.util.declare import flag, option
from admit.util.moments import parse_since

_MOST_ENDED = 50


@command("List your submitted jobs, on every machine of the pool.")
@click.argument("ids", metavar="[ID]...", nargs=-1, shell_complete=complete_id)
@flag("--failed", "Only those that failed, were skipped or were lost, and have no retry.")
@option("--since", "TIME", "All that ended then or later, however many.  [7d]", parse_since)
@flag("--json as_json", "Print JSON.")
def jobs(ids: tuple[str, ...], failed: bool, since: float | None, as_json: bool) -> None:
    """List your unfinished jobs and the 50 that ended last, oldest first. With --since, --failed or
    --json, the list has no such limit. Given an ID or a name, show that job in full: what it asked
    for, got and used, why it ended, its result, and what to change.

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

    most = _MOST_ENDED if since is None and not as_json else None
    since = parse_since("7d") if since is None else since
    with open_machine() as machine:
        found = list_jobs(machine, ids, since, failed, may_be_polled=as_json, most_ended=most)
    if as_json:
        print_json(lambda: {"jobs": found}, 0)
    else:
        print_jobs(found, in_full=bool(ids))
