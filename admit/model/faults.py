"""The ways in which a card can be unhealthy. Code acts on a fault's kind, never on its words."""

from typing import Any, NamedTuple

THROTTLES = {
    "power_cap": 0x4,
    "hardware_slowdown": 0x8,
    "software_thermal": 0x20,
    "hardware_thermal": 0x40,
    "power_brake": 0x80,
}
"""By name, NVML's bit for each reason why a card may be slowed down."""


class Fault(NamedTuple):
    kind: str
    """Stored in an exporter's readings, so it never changes."""
    text: str
    code: int | None = None
    """The driver's number for it: an error code, or a recovery action."""

    def as_fields(self) -> dict[str, Any]:
        """The fields of a `Device` that has this fault."""
        return {"fault": self.text, "fault_kind": self.kind, "fault_code": self.code}


HUNG = Fault("hung", "not answering: the driver hangs or crashes on it")
FORBIDDEN = Fault("forbidden", "not accessible to this user")
OFF_THE_BUS = Fault("off_the_bus", "lost: it has fallen off the bus")
UNKNOWN_ERROR = Fault("unknown_error", "lost: the driver gives an unknown error")
NOT_FOUND = Fault("not_found", "lost: the driver can't find it")
UNREADABLE = Fault("unreadable", "can't be read")
NO_UUID = Fault("no_uuid", "it does not give its UUID")
NO_DRIVER = Fault("no_driver", "the exporter can't read the driver")
NEEDS_RESET = Fault("needs_reset", "needs a reset")
NEEDS_REBOOT = Fault("needs_reboot", "needs a reboot of the host")
REMAP_FAILED = Fault("remap_failed", "a memory row could not be remapped")
PROHIBITED = Fault("prohibited", "its compute mode is prohibited")
NO_INSTANCE = Fault("no_instance", "in MIG mode with no instance")
NO_FABRIC = Fault("no_fabric", "its NVLink fabric is not up, so CUDA would fail with error 802")

LOST = OFF_THE_BUS, UNKNOWN_ERROR, NOT_FOUND
_REBOOT_ACTIONS = 2, 7


def unreadable(error_code: int) -> Fault:
    """The fault for an NVML error that has no kind of its own."""
    return Fault(UNREADABLE.kind, f"{UNREADABLE.text}: NVML error {error_code}", error_code)


def needs_recovery(action: int) -> Fault:
    """The fault for a card on which the driver asks for this recovery action."""
    need = NEEDS_REBOOT if action in _REBOOT_ACTIONS else NEEDS_RESET
    return Fault(need.kind, f"{need.text} (recovery action {action})", action)


def in_reading(reading: dict[str, Any]) -> Fault | None:
    """The fault in an NVML helper's reading of a device, if it has one."""
    if reading.get("fault") is None:
        return None
    return Fault(reading["fault_kind"], reading["fault"], reading.get("fault_code"))
