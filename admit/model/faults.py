"""The values of `Device.fault` that code acts on. It imports nothing, so a helper starts fast."""

HUNG = "not answering: the driver hangs or crashes on it"
FORBIDDEN = "not accessible to this user"
OFF_THE_BUS = "lost: it has fallen off the bus"
UNKNOWN_ERROR = "lost: the driver gives an unknown error"
NOT_FOUND = "lost: the driver can't find it"
NEEDS_RESET = "needs a reset"
"""This and the next may be followed by the number of the driver's recovery action."""
NEEDS_REBOOT = "needs a reboot of the host"
REMAP_FAILED = "a memory row could not be remapped"
PROHIBITED = "its compute mode is prohibited"
NO_INSTANCE = "in MIG mode with no instance"
NO_FABRIC = "its NVLink fabric is not up, so CUDA would fail with error 802"

LOST = OFF_THE_BUS, UNKNOWN_ERROR, NOT_FOUND
