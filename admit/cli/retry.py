import click

from admit.cli.options import command, open_machine, quiet_option


@command("Submit finished jobs again, and print the new ids.")
@click.argument("ids", metavar="ID...", nargs=-1, required=True)
@quiet_option
def retry(ids: tuple[str, ...], quiet: bool) -> None:
    """Submit each job again with the same command, folder, environment and hosts.

    Each is a new job, with no --after or --begin.

    \b
    Example:
      admit retry 3f9c
    """
    from admit.batch.commands import control
    from admit.batch.records.lookup import JobLookup

    with open_machine(quiet) as machine:
        lookup = JobLookup(machine)
        for job in control.retry(lookup, list(map(lookup.find_own, ids))):
            click.echo(job.id)
