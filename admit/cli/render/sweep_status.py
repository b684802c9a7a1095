"""`admit status --sweep`."""

import time
from typing import TYPE_CHECKING

from admit.machine.machine import Machine
from admit.model.sweep import DONE, FAILED, RUNNING
from admit.sweep.status import BRIEF, SweepHost, SweepStatus, TrialStatus, find_sweep
from admit.sweep.wording import how_it_ended, tally
from admit.util.units import format_duration

if TYPE_CHECKING:
    from rich.console import RenderableType

_WATCH_SECONDS = 1.0
_COLOURS = {RUNNING: "cyan", DONE: "green", FAILED: "red"}


def show_sweep(machine: Machine, name: str, as_json: bool, watch: bool) -> None:
    from admit.cli.render.watching import print_json, print_tables

    def read() -> SweepStatus:
        return find_sweep(machine, name, every_trial=as_json)

    if as_json:
        print_json(read, watch * _WATCH_SECONDS)
    else:
        print_tables(read, _render, watch * _WATCH_SECONDS)


def _render(sweep: SweepStatus) -> "RenderableType":
    from rich.console import Group

    from admit.cli.render.tables import cell, new_table

    heading = cell(f"{sweep.user}/{sweep.name}", "bold")
    heading += cell(f" ({sweep.state}): {tally(sweep.counts)}")
    numbers = "RUNNING", "DONE", "FAILED"
    hosts = new_table("HOST", *numbers, "RUNNER", right=numbers)
    for host in sweep.hosts:
        counts = (cell(f"{host.counts[column.lower()]:,}") for column in numbers)
        hosts.add_row(cell(host.host), *counts, cell(_presence(host)))
    parts: list[RenderableType] = [heading, hosts]

    trials = new_table(
        *("TRIAL", "STATE", "ATTEMPT", "HOST", "TIME", "LEASE", "ENDING"),
        right=("TRIAL", "ATTEMPT", "TIME"),
        folding=("ENDING",),
    )
    for trial in sweep.trials:
        trials.add_row(
            cell(str(trial.trial)),
            cell(trial.state, _COLOURS.get(trial.state, "")),
            cell(str(trial.attempt)),
            cell(trial.host),
            cell(_duration(trial)),
            cell(trial.lease, "dim"),
            cell("" if trial.state == DONE else how_it_ended(trial)),
        )
    if sweep.trials:
        parts += [cell(""), trials]
    if sweep.trials and sweep.total > BRIEF:
        parts.append(cell(f"running trials and up to {BRIEF} failures; --json lists all", "dim"))
    return Group(*parts)


def _presence(host: SweepHost) -> str:
    if host.silent_seconds is None:
        return "gone"
    return "active" if host.active else f"silent for {format_duration(host.silent_seconds)}"


def _duration(trial: TrialStatus) -> str | None:
    end = time.time() if trial.state == RUNNING else trial.ended_at
    return None if end is None else format_duration(end - trial.started_at)
