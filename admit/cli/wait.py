import click

from admit.cli.options import command, complete_id, open_machine, quiet_option
from admit.util.declare import option
from admit.util.units import parse_duration


@command("Wait for submitted jobs to end, and exit as they did.")
@click.argument("ids", metavar="ID...", nargs=-1, required=True, shell_complete=complete_id)
@option("--max-wait", "TIME", "Give up after this long, with exit status 75.", parse_duration)
@quiet_option
def wait(ids: tuple[str, ...], max_wait: float | None, quiet: bool) -> int:
    """Wait until all these jobs have ended.

    The exit status is 0 if all succeeded, and else that of the first that did not: its own, or 125
    if it was cancelled, skipped or lost.

    \b
    Example:
      admit wait $train $evaluate && ./publish.sh
    """
    from admit.batch.commands.waiting import find_when_present
    from admit.batch.records.lookup import JobLookup
    from admit.cli.render.jobs import wait_and_tell

    with open_machine(quiet) as machine:
        lookup = JobLookup(machine)
        return wait_and_tell(lookup, find_when_present(lookup, ids, max_wait), max_wait)
