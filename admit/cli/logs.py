import sys

import click

from admit.cli.options import command, complete_id, open_machine
from admit.util.declare import flag, option


@command("Show a submitted job's output.")
@click.argument("job_id", metavar="ID", shell_complete=complete_id)
@flag("-f --follow", "Go on as it is written, until the job ends.")
@option("--sweep", "NAME", "Take ID for the number of a trial of this sweep.")
def logs(job_id: str, follow: bool, sweep: str | None) -> None:
    """Show a submitted job's or a trial's output, from whichever machine ran it.

    \b
    Examples:
      admit logs 3f9c
      admit logs -f train.py
      admit logs --sweep lr 7
    """
    from admit.batch.commands.logs import show_log
    from admit.batch.commands.waiting import find_when_present
    from admit.batch.records.lookup import JobLookup, own

    with open_machine() as machine:
        lookup = JobLookup(machine)
        if sweep is None:
            job = find_when_present(lookup, [job_id])[0] if follow else lookup.find(job_id)
            return show_log(lookup, own(job), sys.stdout.buffer, follow)
        from admit.batch.sweeps.trial_logs import show_trial_log

        return show_trial_log(lookup, sweep, job_id, sys.stdout.buffer, follow)
