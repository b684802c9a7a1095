from pathlib import Path

import click

from admit.cli.options import command, open_machine, quiet_option


@command("Put back what a backup has and the pool lacks.")
@click.argument("file", type=click.Path(path_type=Path, readable=False))
@quiet_option
def restore(file: Path, quiet: bool) -> None:
    """Put back the policy of a file from `admit backup`, and whatever else of it the pool lacks.

    It is for admins. Running and queued jobs go on, nothing that has ended comes back, and later
    history stays. It is safe to repeat.

    \b
    Examples:
      admit restore pool.backup
    """
    from admit.manage.restore import restore_backup

    with open_machine(quiet) as machine:
        restore_backup(machine, file)
