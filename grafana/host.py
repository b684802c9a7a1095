"""One machine: each GPU and MIG instance in detail."""

from grafana_foundation_sdk.builders import timeseries
from grafana_foundation_sdk.builders.dashboard import Dashboard
from grafana_foundation_sdk.cog.builder import Builder
from grafana_foundation_sdk.models.dashboard import Panel

from grafana.cards import HOST, cards, gpu, here, numbered
from grafana.dashboard import choice, new_dashboard
from grafana.leases import holders
from grafana.panels import NOT_REPORTED, STATE_COLOURS, device_timeline, graph
from grafana.queries import HOST_NAMES, STATES, present, share_room, state_codes
from grafana.tables import RATIO, Column, table

_GPU = "GPU {{device}}"
_MODELS = here("device:admit_device_info:model")
_NO_READING = "No card here gave this reading."


def build() -> Dashboard:
    leases = f'{HOST},user=~"$user"'
    return new_dashboard(
        "Host",
        "Each GPU and MIG instance of one machine.",
        [
            choice("host", HOST_NAMES, several=False),
            choice("user", here("admit_leased_gpu_seconds_total")),
        ],
        {
            "Devices": [
                cards(),
                holders("Leases", leases, "device user name sweep", "No lease is reported here."),
                _devices(),
                device_timeline(HOST, "{{device}}"),
            ],
            "Load": _load(),
            "Power and heat": _power(),
            # These have two lines for each GPU, so their legends need more room.
            "Links and codecs": [panel.height(11) for panel in _links()],
            "Health": _health(),
        },
    )


def _devices() -> Builder[Panel]:
    states = present(state_codes(HOST, "host, uuid, device"))
    room = f"{share_room(HOST)} * on (host, uuid) group_left (device) {_MODELS}"
    return table(
        "Devices",
        "What can be leased here. 3:1 is a MIG instance of GPU 3. A kept device is saved for a "
        "request that has waited long.",
        "device",
        [
            Column("State", states, words=[(state, STATE_COLOURS[state]) for state in STATES]),
            Column("Utilisation", here("device:admit_utilization_ratio:max"), RATIO),
            Column("Memory used", here("device:admit_memory_used_bytes:max"), "bytes"),
            Column("Memory", here("device:admit_memory_total_bytes:max"), "bytes"),
            Column("Largest share", room, "bytes"),
        ],
        empty="No device is reported here. The first table says why.",
        notes={"model": _MODELS},
        width=24,
        height=10,
    )


def _load() -> list[Builder[Panel]]:
    units = 'unit=~"sm|tensor"'
    of_instances = f"max by (host, uuid, unit) ({here('admit_mig_activity_ratio', units)})"
    of_instances += f" * on (host, uuid) group_left (device) {_MODELS}"
    by_user = here("admit_gpu_user_memory_bytes", 'user=~"$user"')
    return [
        graph(
            "Utilisation",
            "The share of time in which a kernel ran. A100 MIG instances report none.",
            RATIO,
            {_GPU: here("device:admit_utilization_ratio:max")},
            empty=_NO_READING,
        ),
        graph(
            "Memory used",
            "By each device, without the driver's reserve.",
            "bytes",
            {_GPU: here("device:admit_memory_used_bytes:max")},
            empty=_NO_READING,
        ),
        graph(
            "Memory by user",
            "By the owner of each process, in admit or outside it.",
            "bytes",
            {"{{user}}": f"sum by (user) (max by (uuid, user) ({by_user}))"},
            stacked=True,
            empty="No process was seen to use memory.",
        ),
        graph(
            "Memory bandwidth",
            "The share of time in which memory was read or written.",
            RATIO,
            {_GPU: gpu("memory_utilization_ratio")},
            empty=_NO_READING,
        ),
        graph(
            "GPU activity",
            "Multiprocessors and tensor cores at work, on Hopper and later. High utilisation with "
            "little of either means small kernels.",
            RATIO,
            {f"{_GPU} {{{{unit}}}}": gpu("activity_ratio", units, "unit")},
            empty="Only Hopper and later cards report this.",
        ),
        graph(
            "MIG activity",
            "The same for each MIG instance, on Hopper and later.",
            RATIO,
            {"{{device}} {{unit}}": of_instances},
            empty="No MIG instance here reports this.",
        ),
    ]


def _power() -> list[Builder[Panel]]:
    throttled = f"sum by (reason) (max by (uuid, reason) ({here('admit_gpu_throttled')}))"
    return [
        graph(
            "Power",
            "What each GPU draws, and the highest limit in force.",
            "watt",
            {_GPU: gpu("power_watts"), "limit": f"max({here('admit_gpu_power_limit_watts')})"},
            width=6,
            colours={"limit": "red"},
            empty=_NO_READING,
        ),
        graph(
            "Temperature",
            "Of each GPU's die.",
            "celsius",
            {_GPU: gpu("temperature_celsius")},
            width=6,
            empty=_NO_READING,
        ),
        graph(
            "Clock",
            "Of the multiprocessors.",
            "hertz",
            {_GPU: gpu("clock_hertz", 'clock="sm"')},
            width=6,
            empty=_NO_READING,
        ),
        graph(
            "Throttled GPUs",
            "How many are slowed, by cause. The power cap is normal under full load.",
            "none",
            {"{{reason}}": throttled},
            width=6,
            empty=_NO_READING,
        ),
    ]


def _links() -> list[timeseries.Panel]:
    both_ways = f"{_GPU} {{{{direction}}}}"
    nvlink = f"rate({here('admit_gpu_nvlink_bytes_total')}[$__rate_interval])"
    return [
        graph(
            "PCIe",
            "Traffic to and from each GPU.",
            "binBps",
            {both_ways: gpu("pcie_throughput_bytes_per_second", further_labels="direction")},
            empty=_NO_READING,
        ),
        graph(
            "NVLink",
            "Data over all of a GPU's links.",
            "binBps",
            {both_ways: numbered(nvlink, "direction")},
            empty="No card here reports an NVLink.",
        ),
        graph(
            "Video codecs",
            "The utilisation of the encoder and the decoder.",
            RATIO,
            {f"{_GPU} {kind}": gpu(f"{kind}_utilization_ratio") for kind in ("encoder", "decoder")},
            empty=_NO_READING,
        ),
    ]


def _health() -> list[Builder[Panel]]:
    def errors(heading: str, metric: str, matcher: str = "", red_from: int | None = 1) -> Column:
        return Column(heading, gpu(metric, matcher, "xid cause"), combine="sum", red_from=red_from)

    return [
        table(
            "Errors",
            "XIDs count from the exporter's start, and ECC errors from the driver's.",
            "device",
            [
                Column("Not answering", f"1 - {gpu('up')}", red_from=1),
                errors("Critical XIDs", "xid_errors_total", 'critical="true"'),
                errors("ECC uncorrected", "ecc_errors_total", 'kind="uncorrected"'),
                errors("ECC corrected", "ecc_errors_total", 'kind="corrected"', None),
                errors("Remapped rows", "remapped_rows", red_from=None),
                errors("Remap failed", "row_remap_failed"),
                errors("PCIe replays", "pcie_replays_total", red_from=None),
            ],
            empty="No card is reported here. The first table says why.",
            largest_first=["Not answering", "Critical XIDs"],
            width=18,
            height=10,
        ),
        graph(
            "Exporter's sources",
            "1 while the exporter can read the driver, the claim folder and Redis.",
            "none",
            {"{{source}}": f"max by (source) ({here('admit_source_up')})"},
            width=6,
            empty=NOT_REPORTED,
            height=10,
        ),
    ]
