"""The same readings under dcgm-exporter's names, units and labels, as of 4.6.0-4.8.3."""

from collections.abc import Mapping

from admit.model.device import Device
from admit.util.units import MIB
from admit_exporter.collectors.base import Collector, labelled
from admit_exporter.sources.nvml import Card, Gpus, XidCount

# By name, less `DCGM_FI_`: the value that it comes from, its unit, and that unit in base units.
_FIELDS = {
    "DEV_SM_CLOCK": ("clock_hertz:sm", "MHz", 1e6),
    "DEV_MEM_CLOCK": ("clock_hertz:memory", "MHz", 1e6),
    "DEV_CLOCKS_EVENT_REASONS": ("throttle_reasons", "NVML's bits", 1),
    "DEV_CLOCK_THROTTLE_REASONS": ("throttle_reasons", "NVML's bits", 1),  # its older name
    "DEV_FAN_SPEED": ("fan_speed_ratio", "percent", 0.01),
    "DEV_GPU_TEMP": ("temperature_celsius", "degrees Celsius", 1),
    "DEV_MEMORY_TEMP": ("memory_temperature_celsius", "degrees Celsius", 1),
    "DEV_POWER_USAGE": ("power_watts", "W", 1),
    "DEV_TOTAL_ENERGY_CONSUMPTION": ("energy_joules_total", "mJ", 0.001),
    "DEV_PCIE_REPLAY_COUNTER": ("pcie_replays_total", "replays", 1),
    "DEV_GPU_UTIL": ("utilization_ratio", "percent", 0.01),
    "DEV_MEM_COPY_UTIL": ("memory_utilization_ratio", "percent", 0.01),
    "DEV_ENC_UTIL": ("encoder_utilization_ratio", "percent", 0.01),
    "DEV_DEC_UTIL": ("decoder_utilization_ratio", "percent", 0.01),
    "DEV_XID_ERRORS": ("last_xid", "its number, or 0", 1),
    "DEV_FB_FREE": ("memory_free_bytes", "MiB", MIB),
    "DEV_FB_USED": ("memory_used_bytes", "MiB", MIB),
    "DEV_FB_RESERVED": ("memory_reserved_bytes", "MiB", MIB),
    "DEV_NVLINK_BANDWIDTH_TOTAL": ("nvlink_bytes_per_second", "1000 KiB/s", 1024 * 1000),
    "DEV_VGPU_LICENSE_STATUS": ("vgpu_licensed", "0 or 1", 1),
    "DEV_CORRECTABLE_REMAPPED_ROWS": ("remapped_rows:correctable", "rows", 1),
    "DEV_UNCORRECTABLE_REMAPPED_ROWS": ("remapped_rows:uncorrectable", "rows", 1),
    "DEV_ROW_REMAP_FAILURE": ("row_remap_failed", "0 or 1", 1),
    "PROF_GR_ENGINE_ACTIVE": ("activity_ratio:engine", "0 to 1", 1),
    "PROF_SM_ACTIVE": ("activity_ratio:sm", "0 to 1", 1),
    "PROF_SM_OCCUPANCY": ("activity_ratio:occupancy", "0 to 1", 1),
    "PROF_PIPE_TENSOR_ACTIVE": ("activity_ratio:tensor", "0 to 1", 1),
    "PROF_DRAM_ACTIVE": ("activity_ratio:dram", "0 to 1", 1),
    "PROF_PCIE_TX_BYTES": ("pcie_throughput_bytes_per_second:transmit", "bytes/s", 1),
    "PROF_PCIE_RX_BYTES": ("pcie_throughput_bytes_per_second:receive", "bytes/s", 1),
}
_XID = "DCGM_FI_DEV_XID_ERRORS"
_CUMULATIVE = ("_CONSUMPTION", "_COUNTER", "_ROWS")
_HELP = {f"DCGM_FI_{name}": f"{key} ({unit})." for name, (key, unit, _) in _FIELDS.items()}


class DcgmCollector(Collector):
    def __init__(self, host: str, gpus: Gpus, xids: Mapping[tuple[str, int], XidCount]) -> None:
        super().__init__(host, _HELP)
        in_order = sorted(xids, key=lambda key: xids[key].last_at)
        last_xids = dict(in_order)
        for card in (*gpus.cards, *gpus.vanished):
            # As in dcgm-exporter, each MIG instance repeats its GPU's own readings.
            for device in card.devices:
                labels = _labels(host, card, device, gpus.driver_version)
                # An XID may be why the card is down, and alerts match on its label.
                if (xid := last_xids.get(card.uuid, 0)) or card.up:
                    self.add(_XID, xid, labels | labelled(err_code=str(xid)))
                values = {**card.own, **card.values.get(device.uuid, {}), **_use(device)}
                for name, (key, _, unit) in _FIELDS.items() if card.up else ():
                    if (value := values.get(key)) is not None:
                        self.add(f"DCGM_FI_{name}", round(value / unit, 6), labels)

    def _type_of(self, name: str) -> str:
        # The client library would add `_total` to the name of a counter.
        return "unknown" if name.endswith(_CUMULATIVE) else "gauge"


def _use(device: Device) -> dict[str, float | None]:
    used, capacity = device.memory_used, device.capacity
    return {
        "utilization_ratio": device.utilization,
        "memory_used_bytes": used,
        "memory_reserved_bytes": device.memory_reserved,
        "memory_free_bytes": None if used is None or capacity is None else max(capacity - used, 0),
    }


def _labels(host: str, card: Card, device: Device, driver_version: str) -> dict[str, str]:
    labels = labelled(
        gpu=device.index,
        UUID=card.uuid,
        pci_bus_id=device.pci_bus_id,
        device=f"nvidia{card.own.get('minor_number', device.index):.0f}",
        modelName=card.name,
        Hostname=host,  # older releases, and most dashboards
        hostname=host,
        DCGM_FI_DRIVER_VERSION=driver_version,
    )
    if device.kind == "mig":
        labels |= labelled(GPU_I_PROFILE=device.profile, GPU_I_ID=device.gpu_instance)
    return labels
