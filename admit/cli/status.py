import contextlib
import functools
import gc
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from admit.cli.options import command, open_machine, refuse_together
from admit.cli.render.watching import print_json, print_tables
from admit.errors import BadRequest, ConfigError, StoreDown
from admit.util.declare import flag, option, repeatable
from admit.util.parsing import parse_label
from admit.util.users import current_user

if TYPE_CHECKING:
    from admit.machine.machine import Machine
    from admit.views.schema import Status

_WATCH_SECONDS = 1.0
_WATCH_FLEET_SECONDS = 2.0


@command("Show each device, who has it, and who waits.")
@flag("--all whole_pool", "Every host in the pool, through Redis.")
@repeatable("--host hosts", "NAMES", "Only these hosts.")
@flag("--mine", "Only what you hold, use or wait for.")
@option("--user", "NAME", "Only what this user holds, uses or waits for.", parse_label)
@flag("--free", "Only the devices that a new request could have.")
@option("--sweep", "NAME", "One sweep's hosts and trials instead.")
@flag("--watch", "Keep refreshing, until Ctrl-C.")
@flag("--json as_json", "Print JSON; with --watch, a line each time.")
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
    refuse_together(sweep=sweep is not None, mine=mine, user=user is not None, free=free)
    refuse_together(sweep=sweep is not None, host=hosts)
    names = [name for text in hosts for name in text.replace(",", " ").split()]
    if user == "":
        raise BadRequest("--user is empty", "give a user's name")
    if hosts and not names:
        raise BadRequest("--host is empty", "give a host's name")
    with open_machine() as machine:
        _revive_runners(machine)
        if sweep is not None:
            from admit.cli.render.sweep_status import show_sweep

            show_sweep(machine, sweep, as_json, watch)
            return
        from admit.util.host_names import is_host
        from admit.views.selection import Selection

        selection = Selection(current_user() if mine else user, free)
        whole_pool = whole_pool or not all(is_host(name, machine.settings.host) for name in names)
        read = functools.partial(_read, machine, whole_pool, names)
        every = watch * (_WATCH_FLEET_SECONDS if whole_pool else _WATCH_SECONDS)
        if as_json:
            print_json(lambda: selection.of(read()), every)
        else:
            from admit.cli.render.status import render_status

            print_tables(read, lambda found: render_status(found, selection), every)


def _revive_runners(machine: "Machine") -> None:
    from admit.batch.hosts.launch import revive
    from admit.batch.records.folder import JobFolder

    with contextlib.suppress(ConfigError, OSError):  # `admit jobs` says what is wrong there
        revive(JobFolder(machine.settings), machine.say)


def _read(machine: "Machine", whole_pool: bool, hosts: Sequence[str]) -> "Status":
    from admit.sweep.summaries import with_sweeps
    from admit.views import fleet, local, selection

    if whole_pool:
        gc.set_threshold(100_000)  # a large pool is a million objects, and none is garbage
        found = with_sweeps(fleet.fleet_status(machine), machine)
        return selection.of_hosts(found, hosts) if hosts else found
    found = local.local_status(machine)
    try:
        found = with_sweeps(found, machine)
    except StoreDown as outage:
        machine.note_outage(outage, "its sweeps are not known")
    return replace(found, sweeps=selection.sweeps_on({machine.settings.host}, found.sweeps))
