"""The table "Who is wasting a card?"."""

from grafana_foundation_sdk.builders.table import Panel

from grafana.queries import (
    BOTH,
    HOSTS,
    LEASE,
    devices_in,
    labelled,
    leases,
    of_device,
    outsiders,
    present,
)
from grafana.tables import DURATION, RATIO, Column, table

_IDLE_SECONDS = 5 * 60
_NEARLY_IDLE_MINUTES = 30
_NEARLY_IDLE_RATIO = 0.05
_LOAD = f"device:admit_utilization_ratio:max{{{HOSTS}}}"
_OUTSIDE = "(outside admit)"


def wasted_cards() -> Panel:
    quiet = f"time() - {leases('last_active_timestamp_seconds', BOTH)}"
    stale = leases("stale", f'{BOTH},reason="idle"')
    idle = f"({quiet} > {_IDLE_SECONDS} or {quiet} and {stale} == 1)"
    wasted = f"({_wasteful_leases(idle)} or {_wasteful_outsiders()})"

    def each(reading: str) -> str:
        return f"{wasted} * on ({LEASE}) group_left () max by ({LEASE}) ({reading})"

    outside = labelled(present(f"admit_outside_use_memory_bytes{{{BOTH}}}"), "name", _OUTSIDE)
    return table(
        "Who is wasting a card?",
        f"A row for each job, with the devices that have done no work for {_IDLE_SECONDS // 60} "
        f"minutes, or have averaged under {_NEARLY_IDLE_RATIO:.0%} for {_NEARLY_IDLE_MINUTES}. "
        "The second also goes for use outside admit, but not for shares. Load is that of the "
        "past 5 minutes. A100 MIG instances can't tell.",
        "user name host",
        [
            Column("GPUs", wasted, combine="sum"),
            Column("Idle for", each(idle), DURATION, "min", red_from=1800),
            Column("Load", of_device(wasted, _mean_load(5)), RATIO, "avg", red_from=1),
            Column(
                "Memory", each(f"{leases('memory_used_bytes', BOTH)} or {outside}"), "bytes", "sum"
            ),
        ],
        empty="No card is seen to be held and left idle.",
        unseen="sweep started",
        largest_first=["GPUs", "Idle for"],
        width=15,
    )


def _wasteful_leases(idle: str) -> str:
    """1 for each wasted device of each lease. The label `started` parts jobs of one name."""
    start = leases("start_timestamp_seconds", BOTH)
    old = f"time() - {start} >= {_NEARLY_IDLE_MINUTES * 60}"
    whole = f"{old} unless on ({LEASE}) admit_lease_share_bytes"
    # A nested lease counts as no GPU. Its parent has the row.
    return f"""(
        count_values by ({LEASE}) ("started", max by ({LEASE}) ({start}))
        and on ({LEASE}) admit_lease_gpus{{{BOTH}}} > 0
        and on ({LEASE}) ({idle} or {whole} and on (host, uuid) {_nearly_idle()})
    )"""


def _wasteful_outsiders() -> str:
    """1 for each device that someone outside admit has long kept busy, and hardly uses."""
    earlier = " or ".join(
        _before(f"admit_outside_{metric}{{{BOTH}}}") for metric in ("processes", "use_memory_bytes")
    )
    found = f"""{outsiders(BOTH)} and on (host, uuid, user) ({earlier})
        and on (host, uuid) {devices_in("busy", HOSTS)} and on (host, uuid) {_nearly_idle()}"""
    return labelled(found, "name", _OUTSIDE)


def _nearly_idle() -> str:
    """The devices that have long had little load, and have not just woken. Video is work too."""
    low, window = _NEARLY_IDLE_RATIO, f"[{_NEARLY_IDLE_MINUTES}m]"
    video = " or ".join(
        f"avg_over_time(admit_gpu_{codec}_utilization_ratio{{{HOSTS}}}{window}) >= {low}"
        for codec in ("encoder", "decoder")
    )
    return f"""(
        {_mean_load(_NEARLY_IDLE_MINUTES)} < {low} and {_mean_load(5)} < {low}
        and on (host, uuid) {_before(_LOAD)} unless on (host, uuid) ({video})
    )"""


def _mean_load(minutes: int) -> str:
    return f"max by (host, uuid) (avg_over_time({_LOAD}[{minutes}m]))"


def _before(series: str) -> str:
    """Those of the series that were there when the time began, even if one scrape failed."""
    return f"last_over_time({series}[5m] offset {_NEARLY_IDLE_MINUTES}m)"
