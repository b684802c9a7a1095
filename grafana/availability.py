"""Fleet's panels on what can be had: devices by state, where to run, and the hosts' health."""

from grafana_foundation_sdk.cog.builder import Builder
from grafana_foundation_sdk.models.dashboard import Panel

from grafana.panels import STATE_COLOURS, count, graph
from grafana.queries import (
    BOTH,
    HOSTS,
    NO_REDIS,
    devices_in,
    host_problems,
    labelled,
    of_device,
    rewritten,
    share_room,
    state_codes,
)
from grafana.tables import DURATION, RATIO, Column, table

ON_EACH = "A submitted job that is offered to several hosts counts on each."
_STATES = {
    "free": "Devices that admit would grant now. A MIG instance is one device.",
    "kept": "Idle devices that are saved for a request that has waited long, and needs more.",
    "leased": "Devices held through admit, by a job, shares or a reservation.",
    "busy": "Devices in use by someone outside admit.",
    "drained": "Devices that a person took out of service.",
    "unhealthy": "Devices that are lost, or need a reset or repair.",
}
_ACCESS = ("open", "green"), ("owned", "orange"), ("closed", "red")
_NARROW = ("kept", "busy")
_PROBLEMS = host_problems("$host")
_REPORTING = f"group by (host) (admit_exporter_build_info{{{HOSTS}}})"
_LOAD = f"device:admit_utilization_ratio:max{{{HOSTS}}}"


def counts() -> list[Builder[Panel]]:
    down = " or ".join(found for problem, found in _PROBLEMS.items() if problem != NO_REDIS)
    none = f"0 * count({_REPORTING})"
    return [
        *(
            count(
                state.capitalize(),
                meaning,
                f"count({devices_in(state, HOSTS)}) or {none}",
                STATE_COLOURS[state],
                width=2 if state in _NARROW else 3,
            )
            for state, meaning in _STATES.items()
        ),
        count(
            "Waiting",
            f"Places in the hosts' queues. {ON_EACH}",
            f"sum(max by (host) (admit_queue_waiters{{{HOSTS}}}))",
            "orange",
        ),
        count(
            "Stale",
            "Devices with a lease that is silent, orphaned or idle.",
            f"count(group by (host, uuid) (admit_lease_stale{{{BOTH}}} == 1)) or {none}",
            "red",
            width=2,
        ),
        count(
            "Hosts down",
            "Hosts whose exporter is silent, or can't read the driver or the claim folder. The "
            "table of hosts names them.",
            f"count({down}) or {none}",
            "red",
        ),
    ]


def where_to_run() -> Builder[Panel]:
    free = devices_in("free", HOSTS)
    room = share_room(HOSTS)
    offered = f"({free} or 0 * {room})"
    models = rewritten(
        "device:admit_device_info:model", "model", "$1$2", "model", "(.*)NVIDIA (.*)"
    )

    booked_from = f"min by (host, uuid) (admit_device_booked_timestamp_seconds{{{HOSTS}}})"
    # Devices that are booked for later get a row of their own, so that the others show no end.
    booked = labelled(f"({models} and on (host, uuid) {booked_from})", "booked", "yes")
    kinds = f"({booked} or on (host, uuid) {models})"

    def by_model(expression: str) -> str:
        return f"{expression} * on (host, uuid) group_left (model, booked) {kinds}"

    def closed_to(guests: str, code: int) -> str:
        owned = f'admit_host_owner_info{{{HOSTS},guests="{guests}"}}'
        return f"(0 * {offered} + {code} and on (host) {owned})"

    closedness = f"({closed_to('none', 2)} or {closed_to('preemptible', 1)} or 0 * {offered})"

    memory = of_device(f"group by (host, uuid) {offered}", "device:admit_memory_total_bytes:max")
    return table(
        "Where can I run?",
        "The devices that admit would grant now, the memory of each, and the largest --share that "
        "fits on one. Those kept for a waiting request are left out. A MIG instance needs --mig, "
        "and your quota still applies. Devices with a time under Lasts are booked then, and take "
        "only a job with a shorter --time-limit, or a preemptible one. On an owned host, all but "
        "its owners need --preemptible, and a closed one serves its owners alone.",
        "host model",
        [
            Column("Free", by_model(offered), combine="sum"),
            Column("Memory", by_model(memory), "bytes", "min"),
            Column("Share", by_model(room), "bytes"),
            Column("Lasts", by_model(f"({booked_from} - time() and {offered})"), "s", "min", 1),
            Column("Access", by_model(closedness), words=_ACCESS),
        ],
        empty="No device is free, and none has room for a share.",
        widest="model",
        unseen="booked",
        largest_first=["Free", "Share"],
        width=13,
    )


def hosts() -> Builder[Panel]:
    mildest_first = list(reversed(_PROBLEMS))
    codes = (f"0 * {_PROBLEMS[name]} + {mildest_first.index(name) + 1}" for name in _PROBLEMS)
    colours = [(name, "orange" if name == NO_REDIS else "red") for name in mildest_first]
    states = state_codes(HOSTS)
    return table(
        "Hosts",
        "Those in trouble come first. A silent host is in no other panel, and stays here until it "
        "is back or `admit forget` retires it. A target that has never answered goes by its "
        "address.",
        "host",
        [
            Column(
                "Status",
                f"{' or '.join(codes)} or 0 * {_REPORTING}",
                words=[("ok", "green"), *colours],
            ),
            Column("Devices", states, combine="count"),
            Column("Free", f"{devices_in('free', HOSTS)} or 0 * {states}", combine="sum"),
            Column("Waiting", f"admit_queue_waiters{{{HOSTS}}}"),
            Column("Load", _LOAD, RATIO, "avg", is_narrow=True),
        ],
        empty="No exporter has reported. Check Prometheus's targets and rules.",
        largest_first=["Status"],
        width=11,
    )


def utilisation() -> Builder[Panel]:
    leased = f"{_LOAD} and on (host, uuid) admit_lease_info{{{BOTH}}}"
    return graph(
        "Utilisation",
        "The mean over all devices that report it, and over those that the chosen users hold.",
        RATIO,
        {"all devices": f"avg({_LOAD})", "leased devices": f"avg({leased})"},
        width=9,
        colours={"all devices": "green", "leased devices": "blue"},
        empty="No device reported its load in this period.",
    )


def hosts_in_trouble() -> Builder[Panel]:
    problems = " or ".join(labelled(found, "problem", name) for name, found in _PROBLEMS.items())
    return table(
        "Hosts in trouble",
        "What is wrong, and for how long where that is known. `admit doctor` on the host says "
        "more.",
        "host problem",
        [Column("For", f"({problems}) >= 0", DURATION)],
        empty="No exporter is silent or reports a fault.",
        rows=problems,
        width=9,
    )
