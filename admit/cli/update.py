import click

from admit.cli.options import complete_id, open_machine, quiet_option, setting_options


@click.command(short_help="Change a queued job's priority or time limit.")
@click.argument("job_id", metavar="ID", shell_complete=complete_id)
@click.option("--priority", metavar="low|normal|high", help="Its place in the queue.")
@click.option("--time-limit", metavar="TIME", help="End it after this long.")
@quiet_option
@setting_options()
def update(job_id: str, priority: str | None, time_limit: str | None, quiet: bool) -> None:
    """Change a job that is still queued. It keeps its time of arrival.

    \b
    Example:
      admit update 3f9c --priority low --time-limit 12h
    """
    from admit.batch.commands import control
    from admit.batch.records.lookup import JobLookup

    changes = control.parse_changes(priority=priority, time_limit=time_limit)
    with open_machine(quiet) as machine:
        lookup = JobLookup(machine)
        control.update(lookup, job := lookup.find_own(job_id), changes)
        machine.say(f"changed {job.id}")
