"""Each physical GPU and each MIG instance."""

from collections.abc import Collection, Mapping

from admit.model.device import Device
from admit_exporter.collectors.base import Collector, Labels, flag, labelled
from admit_exporter.sources.nvml import Card, Gpus, XidCount

# By the name of a value from `admit.gpu.telemetry`: the label of its variants, and its help.
_TELEMETRY = {
    "memory_utilization_ratio": ("", "Share of time in which memory was read or written."),
    "encoder_utilization_ratio": ("", "Share of time in which the video encoder worked."),
    "decoder_utilization_ratio": ("", "Share of time in which the video decoder worked."),
    "activity_ratio": ("unit", "Mean activity of a unit over the last interval."),
    "temperature_celsius": ("", "Temperature of the chip."),
    "memory_temperature_celsius": ("", "Temperature of the memory."),
    "fan_speed_ratio": ("", "Fan speed, as a share of its nominal highest."),
    "power_watts": ("", "Power drawn."),
    "power_limit_watts": ("", "The power limit in force."),
    "energy_joules_total": ("", "Energy used since the driver was loaded."),
    "clock_hertz": ("clock", "Current clock rate."),
    "performance_state": ("", "Performance state, from 0 (fastest) to 15."),
    "throttled": ("reason", "Whether the clocks are held down for this reason."),
    "ecc_errors_total": ("kind", "Memory errors since the driver was loaded."),
    "remapped_rows": ("cause", "Memory rows that have been replaced."),
    "row_remap_pending": ("", "Whether a row waits for a reset to be replaced."),
    "row_remap_failed": ("", "Whether a row could not be replaced."),
    "recovery_action": ("", "The recovery step that the driver asks for; 0 is none."),
    "pcie_throughput_bytes_per_second": ("direction", "PCIe traffic."),
    "pcie_replays_total": ("", "PCIe packets that had to be sent again."),
    "pcie_link_generation": ("", "Current PCIe generation."),
    "pcie_link_width": ("", "Current number of PCIe lanes."),
    "nvlink_bytes_total": ("direction", "Data over all NVLinks."),
    "vgpu_licensed": ("", "Whether this vGPU guest has a licence."),
}
_HELP = {
    "admit_gpu_info": "A physical GPU's identity.",
    "admit_gpu_up": "0 for a card that is lost, hangs or has no fresh reading.",
    "admit_gpu_last_read_timestamp_seconds": "When the card last answered.",
    "admit_gpu_memory_used_bytes": "Memory in use, without the driver's reserve.",
    "admit_gpu_memory_total_bytes": "Memory fitted.",
    "admit_gpu_memory_reserved_bytes": "Memory that the driver keeps.",
    "admit_gpu_processes": "Compute, graphics and MPS processes.",
    "admit_gpu_utilization_ratio": "Share of time in which a kernel ran.",
    **{f"admit_gpu_{name}": text for name, (_, text) in _TELEMETRY.items()},
    "admit_gpu_xid_errors_total": "XID events since the exporter started.",
    "admit_gpu_xid_last_timestamp_seconds": "When this XID was last seen.",
    "admit_mig_info": "A MIG instance's identity.",
    "admit_mig_memory_used_bytes": "Memory in use in the GPU instance.",
    "admit_mig_memory_total_bytes": "Memory of the GPU instance.",
    "admit_mig_processes": "Processes in the GPU instance.",
    "admit_mig_activity_ratio": "Mean activity of a unit over the last interval.",
}


class NvmlCollector(Collector):
    def __init__(
        self,
        host: str,
        gpus: Gpus,
        xids: Mapping[tuple[str, int], XidCount],
        critical: Collection[int],
    ) -> None:
        super().__init__(host, _HELP)
        for card in gpus.cards:
            labels = labelled(uuid=card.uuid)
            self._identity(card, labels, gpus.driver_version)
            for xid in sorted(critical):
                self.add("admit_gpu_xid_errors_total", 0, labels, xid=str(xid), critical="true")
            if card.up:
                self._readings(card, labels)
            for device in card.devices:
                if device.kind == "mig":
                    self._instance(card, device)
        for (uuid, xid), count in xids.items():
            labels = labelled(uuid=uuid, xid=xid, critical=flag(xid in critical))
            self.add("admit_gpu_xid_errors_total", count.times, labels)
            self.add("admit_gpu_xid_last_timestamp_seconds", count.last_at, labels)

    def _identity(self, card: Card, labels: Labels, driver_version: str) -> None:
        first = card.devices[0]
        identity = labelled(
            index=first.index,
            name=card.name,
            pci_bus_id=first.pci_bus_id,
            driver_version=driver_version,
            mig_mode=flag(first.mig_mode),
        )
        self.add("admit_gpu_info", 1, labels | identity)
        self.add("admit_gpu_up", card.up, labels)
        self.add("admit_gpu_last_read_timestamp_seconds", card.read_at, labels)

    def _readings(self, card: Card, labels: Labels) -> None:
        if not (gpu := card.devices[0]).mig_mode:
            self.add("admit_gpu_memory_used_bytes", gpu.memory_used, labels)
            self.add("admit_gpu_memory_total_bytes", gpu.memory_total, labels)
            self.add("admit_gpu_memory_reserved_bytes", gpu.memory_reserved, labels)
            self.add("admit_gpu_utilization_ratio", gpu.utilization, labels)
        if lists := [d.processes for d in card.devices if d.processes is not None]:
            self.add("admit_gpu_processes", sum(map(len, lists)), labels)
        self._telemetry("admit_gpu_", card.own, labels)

    def _instance(self, card: Card, device: Device) -> None:
        labels = labelled(uuid=device.uuid)
        identity = labelled(
            parent=device.parent,
            device=device.label,
            profile=device.profile,
            gpu_instance=device.gpu_instance,
            compute_instance=device.compute_instance,
        )
        self.add("admit_mig_info", 1, labels | identity)
        if card.up:
            self.add("admit_mig_memory_used_bytes", device.memory_used, labels)
            self.add("admit_mig_memory_total_bytes", device.memory_total, labels)
            if device.processes is not None:
                self.add("admit_mig_processes", len(device.processes), labels)
            self._telemetry("admit_mig_", card.values.get(device.uuid, {}), labels)

    def _telemetry(self, prefix: str, values: Mapping[str, float], labels: Labels) -> None:
        for key, value in values.items():
            name, _, variant = key.partition(":")
            if name in _TELEMETRY:
                more = {_TELEMETRY[name][0]: variant} if variant else {}
                self.add(prefix + name, value, labels | more)
