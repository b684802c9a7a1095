"""Sweeps: how far each is, how fast it goes, and where its trials run."""

from grafana_foundation_sdk.builders.dashboard import Dashboard
from grafana_foundation_sdk.cog.builder import Builder
from grafana_foundation_sdk.models.dashboard import Panel

from grafana.dashboard import choice, new_dashboard
from grafana.leases import holders, of_device
from grafana.panels import count, graph
from grafana.tables import DURATION, RATIO, Column, table

SWEEPS = 'user=~"$user",sweep=~"$sweep",sweep!=""'
ON_HOSTS = f'host=~"$host",{SWEEPS}'
_TRIALS = "sweep:admit_sweep_trials:max"
_NAME = "{{user}} {{sweep}}"
_COLOURS = {"pending": "text", "running": "blue", "done": "green", "failed": "red"}


def build() -> Dashboard:
    return new_dashboard(
        "Sweeps",
        "The progress, speed and GPU use of sweeps.",
        [
            choice("user", _TRIALS),
            choice("sweep", f'{_TRIALS}{{user=~"$user"}}'),
            choice("host", "admit_sweep_host_trials"),
        ],
        {"Progress, on all hosts": _progress(), "Hosts and GPUs": _hosts()},
    )


def _trials(states: str) -> str:
    return f'{_TRIALS}{{{SWEEPS},state=~"{states}"}}'


def _total(states: str) -> str:
    return f"sum by (user, sweep) ({_trials(states)})"


def _per_second(states: str) -> str:
    # The counts are gauges, which fall when a sweep is restarted or its failures are retried.
    return f"sum by (user, sweep) (clamp_min(deriv({_trials(states)}[30m]), 0))"


def _progress() -> list[Builder[Panel]]:
    ended = "done|failed"
    return [
        *(
            count(
                state.capitalize(),
                f"Trials of the chosen sweeps that are {state}.",
                f"sum({_trials(state)})",
                colour,
                width=6,
            )
            for state, colour in _COLOURS.items()
        ),
        table(
            "Sweeps",
            "Time left assumes the speed of the past 30 minutes.",
            "user sweep",
            [
                Column("Progress", f"{_total(ended)} / {_total('.+')}", RATIO, decimals=0),
                *(
                    Column(s.capitalize(), _trials(s), red_from=1 if s == "failed" else None)
                    for s in _COLOURS
                ),
                Column(
                    "Time left",
                    f"{_total('pending|running')} / ({_per_second(ended)} > 0)",
                    DURATION,
                ),
            ],
            width=24,
        ),
        graph(
            "Trials",
            "The chosen sweeps' trials, by state.",
            "none",
            {"{{state}}": f"sum by (state) ({_trials('.+')})"},
            stacked=True,
            colours=_COLOURS,
        ),
        graph(
            "Trials an hour",
            "Trials done, at the speed of the past 30 minutes.",
            "none",
            {_NAME: f"3600 * {_per_second('done')}"},
        ),
        graph(
            "Failed trials",
            "Those with no retry left. `admit status --sweep NAME` lists them.",
            "none",
            {_NAME: _trials("failed")},
        ),
    ]


def _hosts() -> list[Builder[Panel]]:
    utilisation = of_device(f"admit_lease_info{{{ON_HOSTS}}}", "device:admit_utilization_ratio:max")
    return [
        table(
            "Trials by host",
            "Failures on one host alone point to a broken environment there.",
            "user sweep host",
            [
                Column(
                    state.capitalize(),
                    f'admit_sweep_host_trials{{{ON_HOSTS},state="{state}"}}',
                    red_from=1 if state == "failed" else None,
                )
                for state in ("running", "done", "failed")
            ],
            width=10,
        ),
        graph(
            "GPUs held",
            "A share counts as its fraction of a GPU, and a MIG instance as its slices.",
            "none",
            {_NAME: f"sum by (user, sweep) (admit_lease_gpus{{{ON_HOSTS}}})"},
            width=7,
            stacked=True,
        ),
        graph(
            "Utilisation",
            "The mean over a sweep's devices. If it is low, try --share.",
            RATIO,
            {_NAME: f"avg by (user, sweep) ({utilisation})"},
            width=7,
        ),
        holders("Running trials", ON_HOSTS, "user sweep host device", reservations=False),
    ]
