import sys

import click

from admit.cli.options import complete_id, open_machine, setting_options


@click.command(short_help="Show a submitted job's output.")
@click.argument("job_id", metavar="ID", shell_complete=complete_id)
@click.option("-f", "--follow", is_flag=True, help="Go on as it is written, until the job ends.")
@setting_options()
def logs(job_id: str, follow: bool) -> None:
    """Show a submitted job's output, from whichever machine ran it.

    \b
    Examples:
      admit logs 3f9c
      admit logs -f train.py
    """
    from admit.batch.logs import show_log
    from admit.batch.tracker import Tracker

    with open_machine() as machine:
        tracker = Tracker(machine)
        show_log(tracker, tracker.find_own(job_id), sys.stdout.buffer, follow)
