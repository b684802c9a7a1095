import click

from admit.cli.options import command, complete_id, live_option, open_machine, quiet_option
from admit.util.declare import option


@command("Change a queued job's priority, time limit or code.")
@click.argument("job_id", metavar="ID", shell_complete=complete_id)
@option("--priority", "low|normal|high", "Its place in the queue.")
@option("--time-limit", "TIME", "End it after this long.")
@live_option
@quiet_option
def update(
    job_id: str, priority: str | None, time_limit: str | None, live: bool, quiet: bool
) -> None:
    """Change a job that is still queued. It keeps its time of arrival.

    \b
    Example:
      admit update 3f9c --priority low --time-limit 12h
    """
    from admit.batch.commands import control
    from admit.batch.records.lookup import JobLookup

    changes = control.parse_changes(priority=priority, time_limit=time_limit, live=live)
    with open_machine(quiet) as machine:
        lookup = JobLookup(machine)
        control.update(lookup, job := lookup.find_own(job_id), changes)
        machine.say(f"changed {job.id}")
