"""The whole pool: where can I run, and who is wasting a card?"""

from grafana_foundation_sdk.builders.dashboard import Dashboard
from grafana_foundation_sdk.cog.builder import Builder
from grafana_foundation_sdk.models.dashboard import Panel

from grafana.dashboard import choice, new_dashboard
from grafana.leases import holders
from grafana.panels import STATE_COLOURS, count, device_timeline, devices_in, graph
from grafana.tables import DURATION, RATIO, Column, table

HOSTS = 'host=~"$host"'
USERS = 'user=~"$user"'
BOTH = f"{HOSTS},{USERS}"
_ON_EACH = "A submitted job that is offered to several hosts counts on each."
_STATES = {
    "free": "Devices that admit would grant now. A MIG instance is one device.",
    "kept": "Idle devices that are saved for a request that has waited long, and needs more.",
    "leased": "Devices held through admit, by a job, shares or a reservation.",
    "busy": "Devices in use by someone outside admit.",
    "drained": "Devices that a person took out of service.",
    "unhealthy": "Devices that are lost, or need a reset or repair.",
}
_NARROW = ("kept", "busy")


def build() -> Dashboard:
    people = "admit_lease_info|admit_queue_user_waiters|admit_submitted_jobs"
    people += "|admit_leased_gpu_seconds_total|admit_user_weight"
    return new_dashboard(
        "Fleet",
        "Who holds each GPU, whether they use it, and who waits.",
        [choice("host", "admit_exporter_build_info"), choice("user", f'{{__name__=~"{people}"}}')],
        {
            "Now": [
                *_counts(),
                _free(),
                _idle(),
                holders("Who holds what", BOTH, "host device user name sweep"),
            ],
            "Needs attention": _attention(),
            "Queue": [*_queue(), *_order(), *_submitted()],
            "Use": [device_timeline(HOSTS, "{{host}} {{device}}"), *_use()],
        },
    )


def _counts() -> list[Builder[Panel]]:
    seen = f"admit_exporter_build_info{{{HOSTS}}}"
    silent = f"group by (host) (last_over_time({seen}[1d])) unless on (host) {seen}"
    none = f'0 * sum(admit_device_state{{{HOSTS},state="free"}})'
    return [
        *(
            count(
                state.capitalize(),
                meaning,
                f"sum{devices_in(state, HOSTS)} or {none}",
                STATE_COLOURS[state],
                width=2 if state in _NARROW else 3,
            )
            for state, meaning in _STATES.items()
        ),
        count(
            "Waiting",
            f"Places in the hosts' queues. {_ON_EACH}",
            f"sum(admit_queue_waiters{{{HOSTS}}})",
            "orange",
        ),
        count(
            "Stale",
            "Devices with a lease that is silent, orphaned or idle.",
            f"count(group by (uuid) (admit_lease_stale{{{BOTH}}} == 1)) or vector(0)",
            "red",
            width=2,
        ),
        count(
            "Silent hosts",
            "Hosts that reported in the last day and do not now. Other panels leave them out.",
            f"count({silent}) or vector(0)",
            "red",
        ),
    ]


def _free() -> Builder[Panel]:
    free = devices_in("free", HOSTS)
    free += " * on (host, uuid) group_left (model) device:admit_device_info:model"
    memory = f"{free} * on (host, uuid) group_left () device:admit_memory_total_bytes:max"
    return table(
        "Where can I run?",
        "Free devices, by host and model. Those kept for a waiting request are left out.",
        "host model",
        [Column("Free", free, combine="sum"), Column("Memory of each", memory, "bytes")],
        largest_first="Free",
        width=10,
    )


def _idle() -> Builder[Panel]:
    quiet = f"time() - admit_lease_last_active_timestamp_seconds{{{BOTH}}}"
    idle = f'{quiet} > 300 or {quiet} and ignoring (reason) admit_lease_stale{{reason="idle"}} == 1'
    return table(
        "Who is wasting a card?",
        "Leases whose device has done no work for 5 minutes. A100 MIG instances can't tell.",
        "user name host device",
        [
            Column("Idle for", idle, DURATION, red_from=1800),
            Column("Memory", f"admit_lease_memory_used_bytes and ({idle})", "bytes", "sum"),
        ],
        largest_first="Idle for",
        width=14,
    )


def _attention() -> list[Builder[Panel]]:
    declared = f"admit_lease_share_bytes{{{BOTH}}}"
    used = f"admit_lease_memory_used_bytes and {declared}"
    return [
        table(
            "Stale leases",
            "Silent: renewals were missed. Orphaned: the job lives, but its key in Redis is gone. "
            "Idle: no work for the exporter's --idle-after.",
            "host device user name reason",
            rows=f"admit_lease_stale{{{BOTH}}} == 1",
        ),
        table(
            "Out of service",
            "Drained and unhealthy devices, and why.",
            "host device state reason",
            rows=f"admit_device_reason_info{{{HOSTS}}}",
        ),
        table(
            "Shares",
            "Declared memory against use. A share in red endangers its neighbours.",
            "host device user name",
            [
                Column("Declared", declared, "bytes", "sum"),
                Column("Used", used, "bytes", "sum"),
                Column("Of its share", f"({used}) / {declared}", RATIO, decimals=0, red_from=1.001),
            ],
            largest_first="Of its share",
        ),
        table(
            "Use outside admit",
            "Processes that belong to no lease. On a leased device, these are intruders.",
            "host device user",
            [Column("Memory", f"admit_outside_use_memory_bytes{{{BOTH}}}", "bytes")],
            largest_first="Memory",
        ),
    ]


def _queue() -> list[Builder[Panel]]:
    waiters = f"admit_queue_user_waiters{{{BOTH}}}"
    oldest = f"time() - admit_queue_oldest_since_timestamp_seconds{{{BOTH}}}"
    waits = f"sum by (le) (rate(admit_queue_wait_seconds_bucket{{{HOSTS}}}[1h]))"
    return [
        table(
            "Who is waiting",
            "`admit status` on the host says why.",
            "user host",
            [Column("Requests", waiters), Column("Longest wait", oldest, DURATION, red_from=1800)],
            largest_first="Longest wait",
            width=8,
        ),
        graph(
            "Waiting requests",
            f"The length of the queues, by user. {_ON_EACH}",
            "none",
            {"{{user}}": f"sum by (user) ({waiters})"},
            stacked=True,
        ),
        graph(
            "Time to start",
            "How long the requests that started in the past hour had waited, for all users.",
            "s",
            {
                "median": f"histogram_quantile(0.5, {waits})",
                "90th percentile": f"histogram_quantile(0.9, {waits})",
            },
        ),
    ]


def _order() -> list[Builder[Panel]]:
    hours = f"user:admit_user_recent_use_gpu_seconds:max{{{USERS}}} / 3600"
    weight = f"user:admit_user_weight:max{{{USERS}}}"
    return [
        table(
            "Recent use",
            "GPU-hours on all hosts, chosen or not, fading with `half_life`. Of two requests of "
            "one priority, that of the user whose use counts as less goes first. With no Redis, "
            "each host counts for itself, and this is the highest.",
            "user",
            [
                Column("GPU-hours", hours, decimals=2),
                Column("Weight", weight),
                Column("Counts as", f"{hours} / {weight}", decimals=2),
            ],
            largest_first="Counts as",
        ),
        table(
            "Kept devices",
            "Idle devices, and the request that each is saved for. Meanwhile, one goes only to a "
            "job that is preemptible, or whose time limit ends before that request could start.",
            "host device user name",
            rows=f"admit_device_keeper_info{{{BOTH}}}",
        ),
    ]


def _submitted() -> list[Builder[Panel]]:
    queued, running = (f'admit_submitted_jobs{{{BOTH},state="{s}"}}' for s in ("queued", "running"))
    silence = f"admit_runner_silence_seconds{{{BOTH}}} and admit_runner_silent == 1"
    return [
        table(
            "Submitted jobs",
            f"Queued jobs include those held by --after or --begin. {_ON_EACH} While a runner is "
            "silent, its jobs can't start: its user restarts it by running `admit jobs` there.",
            "user host",
            [
                Column("Queued", queued),
                Column("Running", running),
                Column("Runner silent", silence, DURATION, red_from=0),
            ],
            largest_first="Runner silent",
            width=14,
        ),
        graph(
            "Queued jobs",
            f"Each user's submitted jobs that have not started, by host. {_ON_EACH}",
            "none",
            {"{{user}} on {{host}}": f"sum by (user, host) ({queued})"},
            width=10,
        ),
    ]


def _use() -> list[Builder[Panel]]:
    leased, active, unknown = (
        f"sum by (user) (increase(admit_{kind}_gpu_seconds_total{{{BOTH}}}[$__range])) / 3600"
        for kind in ("leased", "active", "unmeasured")
    )
    quota = f"user:admit_user_quota_gpus:max{{{USERS}}}"
    held = f"user:admit_lease_charged_gpus:sum and {quota} or 0 * {quota}"
    return [
        table(
            "GPU-hours by user",
            "Over the chosen time range. Active hours are those in which the device was seen "
            "working. Unmeasured hours, in which that could not be told, count against nobody.",
            "user",
            [
                Column("Leased", f"{leased} > 0", decimals=1),
                Column("Active", f"{active} and {leased} > 0", decimals=1),
                Column("Unmeasured", f"{unknown} and {leased} > 0", decimals=1),
                Column("Put to use", f"({active}) / ({leased} - {unknown} > 0)", RATIO, decimals=0),
            ],
            largest_first="Leased",
        ),
        graph(
            "GPUs held",
            "A share counts as its fraction of a GPU, and a MIG instance as its slices.",
            "none",
            {"{{user}}": f"sum by (user) (admit_lease_gpus{{{BOTH}}})"},
            width=12,
            stacked=True,
        ),
        table(
            "Quotas",
            "`max_gpus` against what each user holds on all hosts, chosen or not. Preemptible "
            "work is left out.",
            "user",
            [
                Column("Held", held, decimals=1),
                Column("Quota", quota),
                Column("Of quota", f"({held}) / ({quota} > 0)", RATIO, decimals=0),
            ],
            largest_first="Of quota",
        ),
        graph(
            "How leases ended",
            "Endings in the past hour. Those that died or expired were never released.",
            "none",
            {"{{reason}}": f"sum by (reason) (increase(admit_leases_ended_total{{{BOTH}}}[1h]))"},
            width=12,
            stacked=True,
            colours={"finished": "green", "failed": "orange", "died": "red", "expired": "dark-red"},
        ),
    ]
