import contextlib
import gc
from collections.abc import Callable
from typing import TYPE_CHECKING

import click

from admit.cli.options import open_machine, setting_options
from admit.cli.render.watching import print_json, print_tables
from admit.errors import BadRequest, ConfigError

if TYPE_CHECKING:
    from admit.machine.machine import Machine
    from admit.views.schema import Status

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

    A kept device is idle, and saved for a request that has waited long.
    With --all, the readings are those that each host's admit-exporter last published.

    \b
    Examples:
      admit status --all --watch
      admit status --json | jq '.hosts[].devices[]
        | select(.state == "free" and .kept_for == null) | .index'
    """
    if sweep is not None and whole_pool:
        raise BadRequest("--sweep already shows every host that takes part", "leave out --all")
    with open_machine() as machine:
        _revive_runners(machine)
        if sweep is not None:
            from admit.cli.render.sweep_status import show_sweep

            show_sweep(machine, sweep, as_json, watch)
            return
        every = watch * (_WATCH_FLEET_SECONDS if whole_pool else _WATCH_SECONDS)
        if as_json:
            print_json(_reader(machine, whole_pool), every)
        else:
            from admit.cli.render.status import render_status

            print_tables(_reader(machine, whole_pool), render_status, every)


def _revive_runners(machine: "Machine") -> None:
    from admit.batch.folder import JobFolder
    from admit.batch.launch import revive

    with contextlib.suppress(ConfigError, OSError):  # `admit jobs` says what is wrong there
        revive(JobFolder(machine.settings), machine.say)


def _reader(machine: "Machine", whole_pool: bool) -> Callable[[], "Status"]:
    if whole_pool:
        from admit.views.fleet import fleet_status

        gc.set_threshold(100_000)  # a large pool is a million objects, and none is garbage
        return lambda: fleet_status(machine)
    from admit.views.local import local_status

    return lambda: local_status(machine)
