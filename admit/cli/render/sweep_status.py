"""`admit status --sweep`."""

import time
from typing import TYPE_CHECKING

from admit.machine.machine import Machine
from admit.model.sweep import DONE, FAILED, RUNNING
from admit.sweep.condition import progress_in_words
from admit.sweep.status import (
    BRIEF,
    SweepHost,
    SweepStatus,
    TrialStatus,
    find_sweep,
    with_running_usage,
)
from admit.sweep.wording import how_it_ended
from admit.util.units import format_duration

if TYPE_CHECKING:
    from rich.console import RenderableType

_WATCH_SECONDS = 1.0
_COLOURS = {RUNNING: "cyan", DONE: "green", FAILED: "red"}


def show_sweep(machine: Machine, name: str, as_json: bool, watch: bool) -> None:
    from admit.cli.render.watching import print_json, print_tables

    def read() -> SweepStatus:
        sweep = find_sweep(machine, name, every_trial=as_json)
        return with_running_usage(machine, sweep) if as_json else sweep

    if as_json:
        print_json(read, watch * _WATCH_SECONDS)
    else:
        print_tables(read, _render, watch * _WATCH_SECONDS)


def _render(sweep: SweepStatus) -> "RenderableType":
    from rich.console import Group

    from admit.cli.render.columns import Columns
    from admit.cli.render.tables import line

    heading = line(f"{sweep.user}/{sweep.name}", "bold")
    progress = progress_in_words(sweep.state, sweep.counts)
    heading += line(f" ({sweep.state.replace('_', ' ')}): {progress}")
    heading += line(f"; {sweep.reason}" if sweep.reason else "")
    numbers = "RUNNING", "DONE", "FAILED"
    hosts = Columns("HOST", *numbers, "RUNNER", right=numbers)
    for host in sweep.hosts:
        counts = (f"{host.counts[column.lower()]:,}" for column in numbers)
        hosts.add_plain(host.host, *counts, _presence(host))
    headings = "TRIAL", "STATE", "ATTEMPT", "HOST", "TIME", "LEASE", "ENDING"
    trials = Columns(*headings, right=("TRIAL", "ATTEMPT", "TIME"), spare=("LEASE",))
    for trial in sweep.trials:
        cells = [(str(trial.trial), ""), (trial.state, _COLOURS.get(trial.state, ""))]
        cells += [(text, "") for text in (str(trial.attempt), trial.host, _duration(trial))]
        ending = "" if trial.state == DONE else how_it_ended(trial)
        trials.add([*cells, (trial.lease, "dim")], [[(ending, "")]])
    parts: list[RenderableType] = [heading, hosts, "", trials] if sweep.trials else [heading, hosts]
    if sweep.trials and sweep.total > BRIEF:
        parts.append(line(f"running trials and up to {BRIEF} failures; --json lists all", "dim"))
    return Group(*parts)


def _presence(host: SweepHost) -> str:
    if host.silent_seconds is None:
        return "gone"
    return "active" if host.active else f"silent for {format_duration(host.silent_seconds)}"


def _duration(trial: TrialStatus) -> str:
    end = time.time() if trial.state == RUNNING else trial.ended_at
    return "-" if end is None else format_duration(end - trial.started_at)
