import time

import click

from admit.cli.options import open_machine, setting_options

_WATCH_SECONDS = 1.0


@click.command(short_help="Show each device, who has it, and who waits.")
@click.option("--watch", is_flag=True, help="Refresh every second, until Ctrl-C.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON; with --watch, a line a second.")
@setting_options()
def status(watch: bool, as_json: bool) -> None:
    """Show each device, who has it, and who waits.

    \b
    Examples:
      admit status --watch
      admit status --json | jq '.hosts[].devices[] | select(.state == "free") | .index'
    """
    import dataclasses
    import json

    from admit.status import local_status

    with open_machine() as machine:
        if not as_json:
            from admit.cli import tables

            tables.show(
                lambda: tables.render_status(local_status(machine)), watch and _WATCH_SECONDS
            )
            return
        while True:
            record = dataclasses.asdict(local_status(machine))
            click.echo(json.dumps(record, indent=None if watch else 2))
            if not watch:
                return
            time.sleep(_WATCH_SECONDS)
