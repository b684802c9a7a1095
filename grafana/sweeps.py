"""Sweeps: how far each is, how fast it goes, and where its trials run."""

from grafana_foundation_sdk.builders.dashboard import Dashboard
from grafana_foundation_sdk.cog.builder import Builder
from grafana_foundation_sdk.models.dashboard import Panel

from grafana.dashboard import choice, new_dashboard
from grafana.leases import holders
from grafana.panels import count, graph
from grafana.queries import LEASE, of_device
from grafana.tables import DURATION, RATIO, Column, table
from grafana.time_left import TRIALS, time_left

SWEEPS = 'user=~"$user",sweep=~"$sweep",sweep!=""'
ON_HOSTS = f'host=~"$host",{SWEEPS}'
_NAME = "{{user}} {{sweep}}"
_COLOURS = {"pending": "text", "running": "blue", "done": "green", "failed": "red"}
_NONE = "No sweep ran in this period."
_NONE_LATELY = "No sweep ran in this period, or in the past day."


def build() -> Dashboard:
    return new_dashboard(
        "Sweeps",
        "The progress, speed and GPU use of sweeps.",
        [
            choice("user", TRIALS),
            choice("sweep", f'{TRIALS}{{user=~"$user"}}'),
            choice("host", "admit_sweep_host_trials"),
        ],
        {"Progress, on all hosts": [*_progress(), *_history()], "Hosts and GPUs": _hosts()},
        period="24h",
    )


def _trials(states: str) -> str:
    return f'{TRIALS}{{{SWEEPS},state=~"{states}"}}'


def _looking_back(expression: str) -> str:
    """Its value with the time range in place of PERIOD, or else with a day.

    The exporters drop a sweep soon after its end, and a link from another dashboard brings a time
    range that is shorter than a night.
    """
    return f"({' or '.join(expression.replace('PERIOD', p) for p in ('$__range', '1d'))})"


def _last(series: str, state: str) -> str:
    """The last count of trials in a state. A sweep that is no longer reported has none running."""
    last = _looking_back(f"last_over_time({series}[PERIOD])")
    return f"({series} or 0 * {last})" if state == "running" else last


def _progress() -> list[Builder[Panel]]:
    ended, every = (f"sum by (user, sweep) {_last(_trials(s), s)}" for s in ("done|failed", ".+"))
    active = f"{_trials('running')} > 0"
    # The exporters go on reporting a sweep for a while, so it may have run just before the period.
    moments = f"(0 * ({active}) + time())[PERIOD:1m]"
    ran = _looking_back(f"max_over_time({moments}) or max_over_time({moments} offset 1h)")
    # One that was too short to be seen running is dated from when it was first seen.
    appeared = _looking_back(f"min_over_time(timestamp({_trials('running')})[PERIOD:1m])")
    return [
        *(
            count(
                state.capitalize(),
                f"Trials of the sweeps below that are {state}.",
                f"sum{_last(_trials(state), state)}",
                colour,
                width=6,
                empty="No sweep",
            )
            for state, colour in _COLOURS.items()
        ),
        table(
            "Sweeps",
            "Those of the time range or the past day. Time left goes by the mean length of the "
            "trials that have ended and by how many run now, so it needs one of each.",
            "user sweep",
            [
                Column("Progress", f"{ended} / {every}", RATIO),
                *(
                    Column(
                        s.capitalize(), _last(_trials(s), s), red_from=1 if s == "failed" else None
                    )
                    for s in _COLOURS
                ),
                Column("Time left", time_left(SWEEPS), DURATION),
                Column("Stopped for", f"time() - ({ran} or {appeared}) unless {active}", DURATION),
            ],
            empty=_NONE_LATELY,
            largest_first=["Running"],
            smallest_first=["Stopped for"],
            width=24,
        ),
    ]


def _history() -> list[Builder[Panel]]:
    done = _trials("done")
    return [
        graph(
            "Trials",
            "The chosen sweeps' trials, by state.",
            "none",
            {"{{state}}": f"sum by (state) ({_trials('.+')})"},
            stacked=True,
            colours=_COLOURS,
            empty=_NONE,
        ),
        graph(
            "Trials an hour",
            "Trials done in the past hour.",
            "none",
            {_NAME: f"{done} - min_over_time({done}[1h])"},
            empty=_NONE,
        ),
        graph(
            "Failed trials",
            "Those with no retry left. `admit status --sweep NAME` lists them.",
            "none",
            {_NAME: _trials("failed")},
            empty=_NONE,
        ),
    ]


def _hosts() -> list[Builder[Panel]]:
    def leases(metric: str) -> str:
        return f"max by ({LEASE}) (admit_lease_{metric}{{{ON_HOSTS}}})"

    utilisation = of_device(leases("info"), "device:admit_utilization_ratio:max")
    return [
        table(
            "Trials by host",
            "Failures on one host alone point to a broken environment there.",
            "user sweep host",
            [
                Column(
                    state.capitalize(),
                    _last(f'admit_sweep_host_trials{{{ON_HOSTS},state="{state}"}}', state),
                    red_from=1 if state == "failed" else None,
                )
                for state in ("running", "done", "failed")
            ],
            empty=_NONE_LATELY,
            largest_first=["Running"],
        ),
        graph(
            "GPUs held",
            "A share counts as its fraction of a GPU, and a MIG instance as its slices.",
            "none",
            {_NAME: f"sum by (user, sweep) ({leases('gpus')})"},
            width=6,
            stacked=True,
            empty=_NONE,
        ),
        graph(
            "Utilisation",
            "The mean over a sweep's devices. If it is low, try --share.",
            RATIO,
            {_NAME: f"avg by (user, sweep) {utilisation}"},
            width=6,
            empty="No trial's load was measured.",
        ),
        holders(
            "Running trials",
            ON_HOSTS,
            "user sweep host device",
            "No trial is running.",
            reservations=False,
        ),
    ]
