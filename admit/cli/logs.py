import sys

import click

from admit.cli.options import complete_id, open_machine, setting_options


@click.command(short_help="Show a submitted job's output.")
@click.argument("job_id", metavar="ID", shell_complete=complete_id)
@click.option("-f", "--follow", is_flag=True, help="Go on as it is written, until the job ends.")
@click.option("--sweep", metavar="NAME", help="Take ID for the number of a trial of this sweep.")
@setting_options()
def logs(job_id: str, follow: bool, sweep: str | None) -> None:
    """Show a submitted job's or a trial's output, from whichever machine ran it.

    \b
    Examples:
      admit logs 3f9c
      admit logs -f train.py
      admit logs --sweep lr 7
    """
    from admit.batch.commands.logs import show_log
    from admit.batch.records.lookup import JobLookup

    with open_machine() as machine:
        lookup = JobLookup(machine)
        if sweep is None:
            return show_log(lookup, lookup.find_own(job_id), sys.stdout.buffer, follow)
        from admit.batch.sweeps.trial_logs import show_trial_log

        return show_trial_log(lookup, sweep, job_id, sys.stdout.buffer, follow)
