"""Turning a helper's reading into a `Device`, under this user's settings."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from admit.gpu.helper_process import HelperProcess
from admit.model.device import MPS_SERVER, Device
from admit.settings import Settings
from admit.util import records

# Programs that never make a card busy: they keep a context whether or not anyone works.
_ALWAYS_IGNORED = frozenset(
    f"""{MPS_SERVER} xorg x xwayland gnome-shell gnome-remote-desktop-daemon mutter-x11-frames
    kwin_wayland kwin_x11 plasmashell krdpserver xdg-desktop-portal-gnome xdg-desktop-portal-kde
    snapd-desktop-integration cosmic-comp hyprland sway nxnode.bin rustdesk sunshine""".split()
)


def device_from(reading: Mapping[str, Any], settings: Settings) -> Device:
    device = records.from_record(Device, reading)
    if settings.max_used:
        device = replace(device, max_used=settings.max_used)
    if not device.processes:
        return device
    ignored = _ALWAYS_IGNORED | {name.lower() for name in settings.ignore_processes}
    processes = [replace(p, ignored=(p.name or "").lower() in ignored) for p in device.processes]
    # In exclusive-process mode the MPS server is the one process, and any number run through it.
    exclusive = device.exclusive_process and all(p.name != MPS_SERVER for p in processes)
    return replace(device, processes=tuple(processes), exclusive_process=exclusive)


def glance_at(devices: Sequence[Device], helper: HelperProcess, settings: Settings) -> list[Device]:
    """Read these devices afresh, and end the helper, so that nothing keeps a hold on the driver."""
    try:
        cards = [helper.call("gpu", index) for index in {device.index for device in devices}]
    finally:
        helper.close()
        helper.reap()
    uuids = {device.uuid for device in devices}
    wanted = (reading for card in cards for reading in card if reading.get("uuid") in uuids)
    return [device_from(reading, settings) for reading in wanted]
