import time
from collections.abc import Callable
from typing import TYPE_CHECKING

import click

from admit.cli.options import open_machine, setting_options
from admit.errors import BadRequest, StoreDown

if TYPE_CHECKING:
    from rich.console import RenderableType

    from admit.machine import Machine
    from admit.status import Status

_WATCH_SECONDS = 1.0
_WATCH_FLEET_SECONDS = 2.0


@click.command(short_help="Show each device, who has it, and who waits.")
@click.option("--all", "whole_pool", is_flag=True, help="Every host in the pool, through Redis.")
@click.option("--sweep", metavar="NAME", help="One sweep's hosts and trials instead.")
@click.option("--watch", is_flag=True, help="Keep refreshing, until Ctrl-C.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON; with --watch, a line each time.")
@setting_options()
def status(whole_pool: bool, sweep: str | None, watch: bool, as_json: bool) -> None:
    """Show each device, who has it, and who waits.

    With --all, the readings are those that each host's admit-exporter last published.

    \b
    Examples:
      admit status --all --watch
      admit status --json | jq '.hosts[].devices[] | select(.state == "free") | .index'
    """
    if sweep is not None and whole_pool:
        raise BadRequest("--sweep already shows every host that takes part; leave out --all")
    with open_machine() as machine:
        if sweep is not None:
            from admit.cli.sweep_status import show_sweep

            show_sweep(machine, sweep, as_json, watch)
            return
        every = watch * (_WATCH_FLEET_SECONDS if whole_pool else _WATCH_SECONDS)
        (_print_json if as_json else _print_tables)(_reader(machine, whole_pool), every)


def _reader(machine: "Machine", whole_pool: bool) -> Callable[[], "Status"]:
    if whole_pool:
        from admit.fleet import fleet_status

        return lambda: fleet_status(machine)
    from admit.status import local_status

    return lambda: local_status(machine)


def _print_tables(read: Callable[[], "Status"], every: float) -> None:
    from admit.cli import tables
    from admit.cli.status_table import render_status

    def render() -> "RenderableType":
        try:
            return render_status(read())
        except StoreDown as outage:
            if not every:
                raise
            return tables.cell(f"{outage}; trying again", "red")

    tables.show(render, every)


def _print_json(read: Callable[[], "Status"], every: float) -> None:
    import json
    import sys

    from admit.cli.output import say

    # Indenting is for people, and several times slower.
    indent = 2 if sys.stdout.isatty() and not every else None
    while True:
        try:
            click.echo(json.dumps(read(), default=vars, indent=indent))
        except StoreDown as outage:
            if not every:
                raise
            say(f"{outage}; trying again")
        if not every:
            return
        time.sleep(every)
