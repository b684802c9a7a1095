"""One machine: each GPU and MIG instance in detail."""

from grafana_foundation_sdk.builders.dashboard import Dashboard
from grafana_foundation_sdk.cog.builder import Builder
from grafana_foundation_sdk.models.dashboard import Panel

from grafana.dashboard import choice, new_dashboard
from grafana.leases import holders
from grafana.panels import device_states, device_timeline, graph
from grafana.tables import RATIO, Column, table

HOST = 'host="$host"'
_GPU = "GPU {{device}}"


def build() -> Dashboard:
    return new_dashboard(
        "Host",
        "Each GPU and MIG instance of one machine.",
        [
            choice("host", "admit_exporter_build_info", several=False),
            choice("user", f"admit_leased_gpu_seconds_total{{{HOST}}}"),
        ],
        {
            "Devices": [
                _devices(),
                holders("Leases", f'{HOST},user=~"$user"', "device user name sweep"),
                device_timeline(HOST, "{{device}}"),
            ],
            "Load": _load(),
            "Power and heat": _power(),
            "Links and codecs": _links(),
            "Health": _health(),
        },
    )


def _here(metric: str, matcher: str = "") -> str:
    return f"{metric}{{{','.join(filter(None, (HOST, matcher)))}}}"


def _numbered(expression: str) -> str:
    """Physical GPUs are known by UUID, and people know them by index."""
    return f"{expression} * on (host, uuid) group_left (device) gpu:admit_gpu_info:device"


def _gpu(metric: str, matcher: str = "") -> str:
    return _numbered(_here(f"admit_gpu_{metric}", matcher))


def _devices() -> Builder[Panel]:
    devices = states = device_states(HOST)
    devices += " * on (host, uuid) group_left (model) device:admit_device_info:model"

    def reading(name: str) -> str:
        return f"{devices} * on (host, uuid) group_left () device:admit_{name}:max"

    return table(
        "Devices",
        "What can be leased here. 3:1 is a MIG instance of GPU 3. A kept device is saved for a "
        "request that has waited long.",
        "device model state",
        [
            Column("Utilisation", reading("utilization_ratio"), RATIO),
            Column("Memory used", reading("memory_used_bytes"), "bytes"),
            Column("Memory", reading("memory_total_bytes"), "bytes"),
        ],
        rows=f"{devices} or on (uuid) {states}",
        width=24,
        height=10,
    )


def _load() -> list[Builder[Panel]]:
    instances = " * on (host, uuid) group_left (device) admit_mig_info"
    by_user = _here("admit_gpu_user_memory_bytes", 'user=~"$user"')
    return [
        graph(
            "Utilisation",
            "The share of time in which a kernel ran. A100 MIG instances report none.",
            RATIO,
            {_GPU: _here("device:admit_utilization_ratio:max")},
        ),
        graph(
            "Memory used",
            "By each device, without the driver's reserve.",
            "bytes",
            {_GPU: _here("device:admit_memory_used_bytes:max")},
        ),
        graph(
            "Memory by user",
            "By the owner of each process, in admit or outside it.",
            "bytes",
            {"{{user}}": f"sum by (user) ({by_user})"},
            stacked=True,
        ),
        graph(
            "Memory bandwidth",
            "The share of time in which memory was read or written.",
            RATIO,
            {_GPU: _gpu("memory_utilization_ratio")},
        ),
        graph(
            "GPU activity",
            "Multiprocessors and tensor cores at work, on Hopper and later. High utilisation with "
            "little of either means small kernels.",
            RATIO,
            {f"{_GPU} {{{{unit}}}}": _gpu("activity_ratio", 'unit=~"sm|tensor"')},
        ),
        graph(
            "MIG activity",
            "The same for each MIG instance, on Hopper and later.",
            RATIO,
            {
                "{{device}} {{unit}}": _here("admit_mig_activity_ratio", 'unit=~"sm|tensor"')
                + instances
            },
        ),
    ]


def _power() -> list[Builder[Panel]]:
    return [
        graph(
            "Power",
            "What each GPU draws, and the highest limit in force.",
            "watt",
            {_GPU: _gpu("power_watts"), "limit": f"max({_here('admit_gpu_power_limit_watts')})"},
            width=6,
            colours={"limit": "red"},
        ),
        graph(
            "Temperature", "Of each GPU's die.", "celsius", {_GPU: _gpu("temperature_celsius")}, 6
        ),
        graph(
            "Clock",
            "Of the multiprocessors.",
            "hertz",
            {_GPU: _gpu("clock_hertz", 'clock="sm"')},
            6,
        ),
        graph(
            "Throttled GPUs",
            "How many are slowed, by cause. The power cap is normal under full load.",
            "none",
            {"{{reason}}": f"sum by (reason) ({_here('admit_gpu_throttled')})"},
            width=6,
        ),
    ]


def _links() -> list[Builder[Panel]]:
    both_ways = f"{_GPU} {{{{direction}}}}"
    nvlink = _numbered(f"rate({_here('admit_gpu_nvlink_bytes_total')}[$__rate_interval])")
    return [
        graph(
            "PCIe",
            "Traffic to and from each GPU.",
            "binBps",
            {both_ways: _gpu("pcie_throughput_bytes_per_second")},
        ),
        graph("NVLink", "Data over all of a GPU's links.", "binBps", {both_ways: nvlink}),
        graph(
            "Video codecs",
            "The utilisation of the encoder and the decoder.",
            RATIO,
            {
                f"{_GPU} {kind}": _gpu(f"{kind}_utilization_ratio")
                for kind in ("encoder", "decoder")
            },
        ),
    ]


def _health() -> list[Builder[Panel]]:
    def errors(heading: str, metric: str, matcher: str = "", red_from: int | None = 1) -> Column:
        return Column(heading, _gpu(metric, matcher), combine="sum", red_from=red_from)

    return [
        table(
            "Errors",
            "XIDs count from the exporter's start, and ECC errors from the driver's.",
            "device",
            [
                Column("Not answering", _numbered(f"(1 - {_here('admit_gpu_up')})"), red_from=1),
                errors("Critical XIDs", "xid_errors_total", 'critical="true"'),
                errors("ECC uncorrected", "ecc_errors_total", 'kind="uncorrected"'),
                errors("ECC corrected", "ecc_errors_total", 'kind="corrected"', None),
                errors("Remapped rows", "remapped_rows", red_from=None),
                errors("Remap failed", "row_remap_failed"),
                errors("PCIe replays", "pcie_replays_total", red_from=None),
            ],
            width=16,
        ),
        graph(
            "Exporter's sources",
            "1 while the exporter can read the driver, the claim folder and Redis.",
            "none",
            {"{{source}}": _here("admit_source_up")},
        ),
    ]
