import click

from admit.cli.options import command, live_option, open_machine, quiet_option, refuse_together
from admit.cli.unkillable import in_own_session
from admit.job.signals import Interrupts
from admit.util.declare import flag


@command("Submit finished jobs again, and print the new ids.")
@click.argument("ids", metavar="ID...", nargs=-1, required=True)
@flag("--same-code", "Run the code that it was submitted with, and not the present code.")
@live_option
@quiet_option
def retry(ids: tuple[str, ...], same_code: bool, live: bool, quiet: bool) -> int:
    """Submit each job again with the present code, and its command, folder, environment and hosts.

    Each is a new job, with no --begin. It waits for the retries of the jobs that it waited for, and
    for any of those that has not succeeded.

    \b
    Example:
      admit retry 3f9c
    """
    from admit.batch.commands import retrying
    from admit.batch.records.lookup import JobLookup

    refuse_together(same_code=same_code, live=live)
    with open_machine(quiet) as machine:
        lookup = JobLookup(machine)
        jobs = list(map(lookup.find_own, ids))

        def send(interrupts: Interrupts) -> None:
            for job in retrying.retry(lookup, jobs, same_code, live):
                interrupts.deferring = True
                click.echo(job.id)

        return in_own_session(send) or 0
