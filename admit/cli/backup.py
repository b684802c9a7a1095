from pathlib import Path

import click

from admit.cli.options import command, open_machine, quiet_option


@command("Save the pool's policy, history and records to a file.")
@click.argument("file", type=click.Path(path_type=Path, readable=False))
@quiet_option
def backup(file: Path, quiet: bool) -> None:
    """Save what only Redis has: the policy, history, recent use, and finished jobs and sweeps.

    Jobs and Redis go on meanwhile. Only you can read FILE, and it has no password. An earlier
    backup there is replaced once the new one is whole.

    \b
    Examples:
      admit backup pool.backup
      admit backup -q ~/backups/admit-$(date +%a).backup
    """
    from admit.manage.backup import back_up

    with open_machine(quiet) as machine:
        back_up(machine, file)
