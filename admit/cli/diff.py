import sys

import click

from admit.cli.options import command, complete_id, open_machine


@command("Show how the code has changed since a job or a sweep was submitted.")
@click.argument("old", metavar="ID", shell_complete=complete_id)
@click.argument("new", metavar="[ID]", required=False, shell_complete=complete_id)
def diff(old: str, new: str | None) -> None:
    """Print a patch from the code of a job or a sweep to the present code, or to that of another.

    \b
    Examples:
      admit diff 3f9c                   what have I changed since?
      admit diff 3f9c 77a0              how did these two runs differ?
      admit diff 3f9c | git apply -R    go back to that code
    """
    from admit.batch import diffing
    from admit.batch.records.lookup import JobLookup
    from admit.util.text import printable

    with open_machine() as machine:
        for line in diffing.diff(JobLookup(machine), old, new):
            if sys.stdout.isatty():
                parts = line.decode(errors="replace").expandtabs().split("\n")
                click.echo("\n".join(map(printable, parts)), nl=False)
            else:
                sys.stdout.buffer.write(line)
