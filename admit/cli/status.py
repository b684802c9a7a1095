import contextlib
import gc
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import click

from admit.cli.options import open_machine, setting_options
from admit.cli.render.watching import print_json, print_tables
from admit.errors import BadRequest, ConfigError
from admit.util.parsing import named, parse_label
from admit.util.users import current_user

if TYPE_CHECKING:
    from admit.machine.machine import Machine
    from admit.views.schema import Status

_WATCH_SECONDS = 1.0
_WATCH_FLEET_SECONDS = 2.0


@click.command(short_help="Show each device, who has it, and who waits.")
@click.option("--all", "whole_pool", is_flag=True, help="Every host in the pool, through Redis.")
@click.option("--host", "hosts", metavar="NAMES", multiple=True, help="Only these hosts.")
@click.option("--mine", is_flag=True, help="Only what you hold, use or wait for.")
@click.option("--user", metavar="NAME", help="Only what this user holds, uses or waits for.")
@click.option("--free", is_flag=True, help="Only the devices that a new request could have.")
@click.option("--sweep", metavar="NAME", help="One sweep's hosts and trials instead.")
@click.option("--watch", is_flag=True, help="Keep refreshing, until Ctrl-C.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON; with --watch, a line each time.")
@setting_options()
def status(
    whole_pool: bool,
    hosts: tuple[str, ...],
    mine: bool,
    user: str | None,
    free: bool,
    sweep: str | None,
    watch: bool,
    as_json: bool,
) -> None:
    """Show each device, who has it, and who waits.

    A kept device is idle, and saved for a request that has waited long.
    Other hosts' readings are those that their admit-exporter last published.

    \b
    Examples:
      admit status --all --watch
      admit status --all --mine
      admit status --free --json | jq '.hosts[].devices[].index'
    """
    if sweep is not None and whole_pool:
        raise BadRequest("--sweep already shows every host that takes part", "leave out --all")
    _refuse_together(sweep=sweep is not None, mine=mine, user=user is not None, free=free)
    _refuse_together(sweep=sweep is not None, host=bool(hosts))
    names = [name for text in hosts for name in text.replace(",", " ").split()]
    if user is not None and not (user := named("--user", parse_label, user)):
        raise BadRequest("--user is empty", "give a user's name")
    if hosts and not names:
        raise BadRequest("--host is empty", "give a host's name")
    with open_machine() as machine:
        _revive_runners(machine)
        if sweep is not None:
            from admit.cli.render.sweep_status import show_sweep

            show_sweep(machine, sweep, as_json, watch)
            return
        from admit.views.selection import Selection, is_host

        selection = Selection(current_user() if mine else user, free)
        whole_pool = whole_pool or not all(is_host(name, machine.settings.host) for name in names)
        read = _pool_reader(machine, names) if whole_pool else _local_reader(machine)
        every = watch * (_WATCH_FLEET_SECONDS if whole_pool else _WATCH_SECONDS)
        if as_json:
            print_json(lambda: selection.of(read()), every)
        else:
            from admit.cli.render.status import render_status

            print_tables(read, lambda found: render_status(found, selection), every)


def _refuse_together(**given: bool) -> None:
    if len(flags := [f"--{name}" for name, is_given in given.items() if is_given]) > 1:
        raise BadRequest(f"{flags[0]} and {flags[1]} don't go together", "leave one out")


def _revive_runners(machine: "Machine") -> None:
    from admit.batch.hosts.launch import revive
    from admit.batch.records.folder import JobFolder

    with contextlib.suppress(ConfigError, OSError):  # `admit jobs` says what is wrong there
        revive(JobFolder(machine.settings), machine.say)


def _pool_reader(machine: "Machine", hosts: Sequence[str]) -> Callable[[], "Status"]:
    from admit.sweep.progress import with_sweeps
    from admit.views.fleet import fleet_status
    from admit.views.selection import of_hosts

    def read() -> "Status":
        found = with_sweeps(fleet_status(machine), machine)
        return of_hosts(found, hosts) if hosts else found

    gc.set_threshold(100_000)  # a large pool is a million objects, and none is garbage
    return read


def _local_reader(machine: "Machine") -> Callable[[], "Status"]:
    from admit.sweep.progress import with_sweeps
    from admit.views.local import local_status

    def read() -> "Status":
        found = with_sweeps(local_status(machine), machine)
        return replace(found, sweeps=[s for s in found.sweeps if machine.settings.host in s.hosts])

    return read
