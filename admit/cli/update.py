from typing import Any

import click

from admit.cli.options import (
    change_options,
    changes_from,
    command,
    complete_id,
    live_option,
    open_machine,
)
from admit.util.declare import option
from admit.util.moments import Begin, parse_begin


@command("Change what a queued job asks for, or when it begins.")
@click.argument("job_id", metavar="ID", shell_complete=complete_id)
@option("--begin", "TIME", "Not before: 22:00, 'fri 9am', 2027-01-07, +2h, or now.", parse_begin)
@live_option
@change_options
def update(job_id: str, begin: Begin | None, live: bool, quiet: bool, **options: Any) -> None:
    """Change a job that is still queued. Only what you type changes.

    It keeps its place in the queue, unless it now asks for more devices or for other ones.

    \b
    Examples:
      admit update 3f9c --priority low --time-limit 12h
      admit update train.py -n 1 --unset model --begin now
    """
    from admit.batch.commands import control
    from admit.batch.records.lookup import JobLookup

    wanted = control.Update.of(changes_from(options), live, begin)
    with open_machine(quiet) as machine:
        lookup = JobLookup(machine)
        machine.say(control.update(lookup, lookup.find_own(job_id), wanted))
