"""The table that opens the Host dashboard: a coloured row for each physical GPU."""

from grafana_foundation_sdk.builders.table import Panel

from grafana.queries import (
    LAST_SEEN,
    NO_REDIS,
    STATES,
    host_problems,
    labelled,
    leases,
    outsiders,
    present,
    rewritten,
    state_codes,
)
from grafana.tables import RATIO, Column, table

HOST = 'host="$host"'
# The states' usual colours, made faint enough for text to be read on them in either theme.
_TINTS = {
    "free": "#73BF6933",
    "kept": "#FFB35733",
    "leased": "#5794F233",
    "busy": "#FADE2A33",
    "drained": "#B877D933",
    "unhealthy": "#F2495C4C",
}
_HEALTH = ("ok", "text"), ("warning", "orange"), ("broken", "light-red")
_WARNINGS = {
    "a memory row will be remapped at the next reset": ("row_remap_pending", ""),
    "it has had uncorrected memory errors": ("ecc_errors_total", 'kind="uncorrected"'),
    "slowed by heat": ("throttled", 'reason=~".*_thermal"'),
    "slowed by its hardware": ("throttled", 'reason=~"hardware_slowdown|power_brake"'),
}


def here(metric: str, matcher: str = "") -> str:
    return f"{metric}{{{','.join(filter(None, (HOST, matcher)))}}}"


def numbered(expression: str, further_labels: str = "") -> str:
    """Physical GPUs are known by UUID, and people know them by index."""
    once = f"max by ({', '.join(['host', 'uuid', *further_labels.split()])}) ({expression})"
    return f"{once} * on (host, uuid) group_left (device) gpu:admit_gpu_info:device"


def gpu(metric: str, matcher: str = "", further_labels: str = "") -> str:
    return numbered(here(f"admit_gpu_{metric}", matcher), further_labels)


def cards() -> Panel:
    def summed(expression: str) -> str:
        return f"sum by (device) ({_by_card(expression)})"

    def or_dash(label: str, expression: str) -> str:
        """A label that no row has would have no column."""
        return f"{expression} or on (device) {labelled(every, label, '-')}"

    used, total, load = (
        here(f"device:admit_{reading}:max")
        for reading in ("memory_used_bytes", "memory_total_bytes", "utilization_ratio")
    )
    every = f"group by (device) ({gpu('up')})"
    broken, warned = _broken(), _warned()
    reasons = f"{broken} or on (device) {warned} or on (device) {_out_of_service('drained')}"
    of_instances = f"{summed(f'{load} * {total}')} / {summed(total)}"
    states = _by_card(present(state_codes(HOST, "host, uuid, device")))
    return table(
        "GPUs",
        "Each card, with any that is broken first. One in MIG mode has the worst state of its "
        "instances, and their load weighted by size. Where several hold a card, the first is "
        "named, and Leases has the rest.",
        "device",
        [
            Column("Health", f"2 * {broken} or {warned} or 0 * {every}", words=_HEALTH),
            Column("State", states, words=[(s, _TINTS[s]) for s in STATES], colours_row=True),
            Column("Load", f"{gpu('utilization_ratio')} or on (device) {of_instances}", RATIO),
            Column("Memory", f"{summed(used)} / {summed(total)}", RATIO),
            Column("Heat", gpu("temperature_celsius"), "celsius", decimals=0, red_from=85),
            Column("Power", gpu("power_watts"), "watt", decimals=0),
        ],
        empty="This host has no GPU, or no exporter has reported yet.",
        notes={"holder": or_dash("holder", _holders()), "reason": or_dash("reason", reasons)},
        widest="reason",
        order=["GPU", "State", "Holder", "Load", "Memory", "Heat", "Power", "Health", "Reason"],
        largest_first=["Health"],
        width=24,
        height=10,
    )


def _by_card(expression: str) -> str:
    """With the label `device` of each MIG instance, like 3:1, cut to that of its card."""
    return rewritten(expression, "device", "$1", "device", "([0-9]+):.*")


def _first_reason(*candidates: str) -> str:
    """1 for each card, with the label `reason` of the first candidate that has the card."""
    each = (f"topk by (device) (1, group by (device, reason) ({found}))" for found in candidates)
    return f"({' or on (device) '.join(each)})"


def _out_of_service(state: str) -> str:
    return _first_reason(_by_card(present(here("admit_device_reason_info", f'state="{state}"'))))


def _broken() -> str:
    """A fault of the whole host has a row of its own, since there may be no card to show."""
    problems = " or ".join(
        labelled(found, "reason", problem)
        for problem, found in host_problems(".*").items()
        if problem != NO_REDIS
    )
    chosen = f"({here('admit_exporter_build_info')} or {here(LAST_SEEN)})"
    of_the_host = labelled(f"({problems}) and on (host) {chosen}", "device", "all")
    unread = labelled(f"{gpu('up')} == 0", "reason", "not answering")
    return _first_reason(_out_of_service("unhealthy"), unread, of_the_host)


def _warned() -> str:
    return _first_reason(
        *(labelled(f"{gpu(*sign)} > 0", "reason", text) for text, sign in _WARNINGS.items())
    )


def _holders() -> str:
    """1 for each card, with the label `holder`: its oldest lease, an outsider, or its keeper."""

    def joined(expression: str, separator: str, first: str, second: str) -> str:
        return f'label_join({expression}, "holder", "{separator}", "{first}", "{second}")'

    keepers = f"group by (device, user, name) {present(here('admit_device_keeper_info'))}"
    keepers = joined(keepers, ": ", "user", "name")
    everyone = " or on (device) ".join(
        _by_card(found)
        for found in (
            joined(leases("start_timestamp_seconds", HOST), ": ", "user", "name"),
            rewritten(outsiders(HOST), "holder", "$1, outside admit", "user"),
            rewritten(keepers, "holder", "for $1", "holder"),
        )
    )
    first = f"group by (device, holder) (bottomk by (device) (1, {everyone}))"
    others = f'count_values by (device) ("others", count by (device) ({everyone}) - 1)'
    counted = joined(
        f"{first} * on (device) group_left (others) {others}", " +", "holder", "others"
    )
    return rewritten(counted, "holder", "$1", "holder", "(.*) [+]0")
