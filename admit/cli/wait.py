import click

from admit.cli.options import complete_id, open_machine, quiet_option, setting_options


@click.command(short_help="Wait for submitted jobs to end, and exit as they did.")
@click.argument("ids", metavar="ID...", nargs=-1, required=True, shell_complete=complete_id)
@click.option("--max-wait", metavar="TIME", help="Give up after this long, with exit status 75.")
@quiet_option
@setting_options()
def wait(ids: tuple[str, ...], max_wait: str | None, quiet: bool) -> int:
    """Wait until all these jobs have ended.

    The exit status is 0 if all succeeded, and else that of the first that did not: its own, or 125
    if it was cancelled, skipped or lost.

    \b
    Example:
      admit wait $train $evaluate && ./publish.sh
    """
    from admit.batch.records.lookup import JobLookup
    from admit.cli.render.jobs import wait_and_tell
    from admit.util.parsing import named
    from admit.util.units import parse_duration

    seconds = None if max_wait is None else named("--max-wait", parse_duration, max_wait)
    with open_machine(quiet) as machine:
        lookup = JobLookup(machine)
        return wait_and_tell(lookup, list(map(lookup.find, ids)), seconds)
