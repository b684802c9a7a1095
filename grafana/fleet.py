"""The whole pool: where can I run, and who is wasting a card?"""

from grafana_foundation_sdk.builders.dashboard import Dashboard
from grafana_foundation_sdk.cog.builder import Builder
from grafana_foundation_sdk.models.dashboard import Panel

from grafana.availability import ON_EACH, counts, hosts, hosts_in_trouble, utilisation, where_to_run
from grafana.bookings import bookings, owners
from grafana.dashboard import choice, new_dashboard
from grafana.leases import holders
from grafana.panels import device_timeline, graph
from grafana.queries import (
    BOTH,
    HOST_NAMES,
    HOSTS,
    LEASE,
    USERS,
    leases,
    outsiders,
    present,
)
from grafana.tables import DURATION, RATIO, Column, table
from grafana.waste import wasted_cards

# Grafana would ask for a point a pixel for every device, which is megabytes in a large pool.
_TIMELINE_POINTS = 100


def build() -> Dashboard:
    people = "admit_lease_info|admit_queue_user_waiters|admit_submitted_jobs"
    people += "|admit_leased_gpu_seconds_total|admit_user_weight|admit_outside_processes"
    people += "|admit_booking_start_timestamp_seconds"
    timeline = device_timeline(HOSTS, "{{host}} {{device}}").max_data_points(_TIMELINE_POINTS)
    return new_dashboard(
        "Fleet",
        "Who holds each GPU, whether they use it, and who waits.",
        [choice("host", HOST_NAMES), choice("user", f'{{__name__=~"{people}"}}')],
        {
            "Now": [
                *counts(),
                where_to_run(),
                hosts(),
                wasted_cards(),
                utilisation(),
                holders(
                    "Who holds what", BOTH, "host device user name sweep", "Nobody holds a device."
                ),
            ],
            "Calendar": [bookings(), owners()],
            "Needs attention": _attention(),
            "Queue": [*_queue(), *_order(), *_submitted()],
            "Use": [timeline, *_use(), *_mean_utilisation()],
        },
    )


def _attention() -> list[Builder[Panel]]:
    declared = leases("share_bytes", BOTH)
    used = f"{leases('memory_used_bytes', BOTH)} and {declared}"
    outside = present(f"admit_outside_use_memory_bytes{{{BOTH}}}")
    return [
        hosts_in_trouble(),
        table(
            "Out of service",
            "Drained and unhealthy devices, and why.",
            "host device state reason",
            empty="No device is drained or unhealthy.",
            rows=present(f"admit_device_reason_info{{{HOSTS}}}"),
            widest="reason",
            largest_first=["State"],
            width=15,
        ),
        table(
            "Stale leases",
            "Silent: renewals were missed. Orphaned: the job lives, but its key in Redis is gone. "
            "Idle: no work for the exporter's --idle-after.",
            "host device user name reason",
            empty="No lease is silent, orphaned or idle.",
            rows=present(f"admit_lease_stale{{{BOTH}}} == 1"),
        ),
        table(
            "Use outside admit",
            "Processes that belong to no lease. On a leased device, these are intruders.",
            "host device user",
            [Column("Memory", outside, "bytes")],
            empty="Nobody is seen on a device without a lease.",
            rows=outsiders(BOTH),
            largest_first=["Memory"],
        ),
        table(
            "Shares",
            "Declared memory against use. A share in red endangers its neighbours.",
            "host device user name",
            [
                Column("Declared", declared, "bytes", "sum"),
                Column("Used", used, "bytes", "sum"),
                Column("Of its share", f"({used}) / {declared}", RATIO, red_from=1.001),
            ],
            empty="No job runs with --share.",
            largest_first=["Of its share"],
            width=24,
        ),
    ]


def _queue() -> list[Builder[Panel]]:
    waiters = f"admit_queue_user_waiters{{{BOTH}}}"
    oldest = f"time() - admit_queue_oldest_since_timestamp_seconds{{{BOTH}}}"
    waits = f"rate(admit_queue_wait_seconds_bucket{{{HOSTS}}}[1h])"
    waits = f"sum by (le) (max by (host, le) ({waits}))"
    return [
        table(
            "Who is waiting",
            "`admit status` on the host says why.",
            "user host",
            [Column("Requests", waiters), Column("Longest wait", oldest, DURATION, red_from=1800)],
            empty="Nobody is waiting.",
            largest_first=["Longest wait"],
            width=10,
        ),
        graph(
            "Waiting requests",
            f"The length of the queues, by user. {ON_EACH}",
            "none",
            {"{{user}}": f"sum by (user) (max by (host, user) ({waiters}))"},
            width=7,
            stacked=True,
            empty="Nobody waited in this period.",
        ),
        graph(
            "Time to start",
            "How long the requests that started in the past hour had waited, for all users.",
            "s",
            {
                "median": f"histogram_quantile(0.5, {waits}) >= 0",
                "90th percentile": f"histogram_quantile(0.9, {waits}) >= 0",
            },
            width=7,
            empty="Nothing started in this period.",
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
            empty="Nobody has used a device lately.",
            largest_first=["Counts as"],
        ),
        table(
            "Kept devices",
            "Idle devices, and the request that each is saved for. Meanwhile, one goes only to a "
            "job that is preemptible, or whose time limit ends before that request could start.",
            "host device user name",
            empty="No device is being kept for a request.",
            rows=present(f"admit_device_keeper_info{{{BOTH}}}"),
        ),
    ]


def _submitted() -> list[Builder[Panel]]:
    queued, running = (f'admit_submitted_jobs{{{BOTH},state="{s}"}}' for s in ("queued", "running"))
    silence = f"admit_runner_silence_seconds{{{BOTH}}} and admit_runner_silent == 1"
    return [
        table(
            "Submitted jobs",
            f"Queued jobs include those held by --after or --begin. {ON_EACH} While a runner is "
            "silent, its jobs can't start: its user restarts it by running `admit jobs` there.",
            "user host",
            [
                Column("Queued", queued),
                Column("Running", running),
                Column("Runner silent", silence, DURATION, red_from=0),
            ],
            empty="No submitted job is queued or running.",
            largest_first=["Runner silent"],
            width=14,
        ),
        graph(
            "Queued jobs",
            f"Each user's submitted jobs that have not started, by host. {ON_EACH}",
            "none",
            {"{{user}} on {{host}}": f"max by (user, host) ({queued})"},
            width=10,
            empty="No job was submitted in this period.",
        ),
    ]


def _use() -> list[Builder[Panel]]:
    def hours(kind: str) -> str:
        seconds = f"increase(admit_{kind}_gpu_seconds_total{{{BOTH}}}[$__range])"
        return f"sum by (user) (max by (host, user) ({seconds})) / 3600"

    leased, active, unknown = map(hours, ("leased", "active", "unmeasured"))
    endings = f"increase(admit_leases_ended_total{{{BOTH}}}[1h])"
    endings = f"sum by (reason) (max by (host, uuid, device, user, reason) ({endings}))"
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
                Column("Put to use", f"({active}) / ({leased} - {unknown} > 0)", RATIO),
            ],
            empty="Nobody held a device in this period.",
            largest_first=["Leased"],
        ),
        graph(
            "GPUs held",
            "A share counts as its fraction of a GPU, and a MIG instance as its slices.",
            "none",
            {"{{user}}": f"sum by (user) (max by ({LEASE}) (admit_lease_gpus{{{BOTH}}}))"},
            width=12,
            stacked=True,
            empty="Nobody held a device in this period.",
        ),
        table(
            "Quotas",
            "`max_gpus` against what each user holds on all hosts, chosen or not. Preemptible "
            "work is left out, as is work on a host that the user owns.",
            "user",
            [
                Column("Held", held, decimals=1),
                Column("Quota", quota),
                Column("Of quota", f"({held}) / ({quota} > 0)", RATIO),
            ],
            empty="Nobody who holds or waits has a quota.",
            largest_first=["Of quota"],
        ),
        graph(
            "How leases ended",
            "Endings in the past hour. Those that died or expired were never released.",
            "none",
            {"{{reason}}": f"{endings} > 0"},
            width=12,
            stacked=True,
            colours={"finished": "green", "failed": "orange", "died": "red", "expired": "dark-red"},
            empty="No lease ended in this period.",
        ),
    ]


def _mean_utilisation() -> list[Builder[Panel]]:
    def by(title: str, labels: str) -> Builder[Panel]:
        def hours(kind: str) -> str:
            minutes = f"sum_over_time(name:admit_lease_{kind}_gpus:sum{{{BOTH}}}[$__range:1m])"
            return f"sum by ({', '.join(labels.split())}) ({minutes}) / 60"

        measured, utilized = hours("measured"), hours("utilized")
        return table(
            f"Mean utilisation by {title}",
            "Over the chosen time range, read once a minute. It leaves out shares, and devices "
            "that give no utilisation. Wasted hours are the GPU-hours times the idle part.",
            labels,
            [
                Column("Utilisation", f"({utilized}) / ({measured})", RATIO),
                Column("GPU-hours", measured, decimals=1),
                Column("Wasted", f"{measured} - {utilized}", decimals=1),
            ],
            empty="Nobody held a whole device in this period.",
            largest_first=["Wasted"],
        )

    return [by("user", "user"), by("job", "user name")]
