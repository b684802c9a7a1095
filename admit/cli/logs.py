import sys

import click

from admit.batch.commands.tail import parse_line_count
from admit.cli.options import command, complete_id, open_machine
from admit.util.declare import flag, option


@command("Show a submitted job's output.")
@click.argument("job_id", metavar="[ID]", required=False, shell_complete=complete_id)
@flag("-f --follow", "Go on as it is written, until the job ends.")
@option("--tail", "N", "Begin with the last N lines.", parse_line_count)
@flag("--stderr", "The file of an sbatch script's --error instead.")
@option("--sweep", "NAME", "Take ID for the number of a trial of this sweep.")
def logs(
    job_id: str | None, follow: bool, tail: int | None, stderr: bool, sweep: str | None
) -> None:
    """Show a submitted job's or a trial's output, from whichever machine ran it.

    With no ID, it is your newest job, or the sweep's newest trial.

    \b
    Examples:
      admit logs 3f9c
      admit logs -f --tail 20
      admit logs -f train.py
      admit logs --sweep lr 7
    """
    from admit.batch.commands.logs import Wanted, show_log
    from admit.batch.commands.waiting import when_present
    from admit.batch.records.lookup import JobLookup, own

    with open_machine() as machine:
        lookup = JobLookup(machine)
        if sweep is not None:
            from admit.batch.sweeps.trial_logs import show_trial_log

            return show_trial_log(lookup, sweep, job_id, sys.stdout.buffer, Wanted(follow, tail))
        if job_id is None:
            job = lookup.newest()
            machine.say(f"showing {job.id} ({job.summary.name})")
        elif follow:
            job = when_present(lookup, lambda: lookup.find(job_id), None)
        else:
            job = lookup.find(job_id)
        return show_log(lookup, own(job), sys.stdout.buffer, Wanted(follow, tail, stderr))
