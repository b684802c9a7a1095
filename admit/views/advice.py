"""What follows from a job's figures, in words. There is no input or output here."""

import contextlib
import math
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace

from admit.errors import Impossible
from admit.model.device import Device
from admit.model.request import Request
from admit.model.usage import Usage
from admit.planner.selection import eligible, size_as_sold
from admit.util.units import GIB, Size, format_duration, format_size

LONG_SECONDS = 600.0
"""By then a job is past its start, and its figures are those of its work."""
_MOSTLY_IDLE, _BUSY = 0.3, 0.7
_HEADROOM = 1.2


def on_waste(request: Request, devices: Sequence[Device], usage: Usage) -> list[str]:
    """Advice for a job that has left much of its devices unused."""
    advice = []
    load, peak = usage.gpu_utilization_ratio, usage.gpu_memory_peak_bytes
    cards = "the card was" if len(devices) == 1 else "the cards were"
    if devices and load == 0 and peak == 0:
        return [f"{cards} never used; `admit submit -n 0` runs a job with no GPU"]
    if devices and load is not None and load < _MOSTLY_IDLE and not request.share:
        advice.append(f"{cards} mostly idle, at {load:.0%} utilisation")
    if share := _share_that_would_do(request, devices, usage):
        used = format_size(peak or 0)
        advice.append(f"it used {used} of GPU memory, so `--share {format_size(share)}` would do")
    return advice


def closing_line(
    request: Request, devices: Sequence[Device], usage: Usage, seconds: float
) -> str | None:
    """What `admit run` says of a long job that has wasted its card."""
    load = usage.gpu_utilization_ratio
    if seconds < LONG_SECONDS or request.share or load is None or load >= _MOSTLY_IDLE:
        return None
    return f"over {format_duration(seconds)}, {'; '.join(on_waste(request, devices, usage))}"


def on_running_out(
    job_id: str,
    request: Request,
    devices: Sequence[Device],
    usage: Usage,
    own_hosts: Mapping[str, Sequence[Device]],
    other_hosts: Mapping[str, Sequence[Device]],
) -> str:
    """Advice for a job that has run out of memory on these devices.

    The hosts are given with their devices: those that a retry would be offered to, and the rest.
    """
    steps = "a smaller batch or model may fit"
    if not devices:
        return f"it ran out of GPU memory; {steps}"
    for hosts in own_hosts, other_hosts:
        if larger := _larger(request, devices, usage, hosts):
            options, host = larger
            options += f" --on {shlex.quote(host)}" * (hosts is other_hosts)
            what = "a larger share" if request.share else "a larger card"
            return f"it ran out of GPU memory; `admit retry {job_id} {options}` would get {what}"
    return f"it ran out of GPU memory, and no larger card is known; {steps}"


def larger_cards(request: Request, got: Sequence[Device], host: Sequence[Device]) -> list[Device]:
    """Those of a host's devices that suit the request, and are larger than the least it got."""
    with contextlib.suppress(Impossible):
        larger = replace(request, min_mem=min(map(size_as_sold, got)) + 1)
        return [device for device in eligible(larger, host, "") if device.name]
    return []


def _larger(
    request: Request, got: Sequence[Device], usage: Usage, hosts: Mapping[str, Sequence[Device]]
) -> tuple[str, str] | None:
    """The option that asks for the next step up in memory, and a host that could grant it."""
    if request.share:
        had = max(request.share.bytes_of(got[0].capacity or 0), usage.gpu_memory_peak_bytes or 0)
        rooms = (device.capacity or 0 for devices in hosts.values() for device in devices)
        size = min(math.ceil(2 * had / GIB), max(rooms, default=0) // GIB) * GIB
        asked, option = replace(request, share=Size(size)), f"--share {format_size(size)}"
        able = (host for host, devices in hosts.items() if size > had and _suits(asked, devices))
        return next(((option, host) for host in able), None)
    chosen_by = [name for name in ("devices", "exclude", "model", "mig") if getattr(request, name)]
    anywhere = replace(request, devices=None, exclude=(), model=None, mig=None)
    for asked, unset in (request, []), (anywhere, chosen_by):
        cards = [(host, c) for host, own in hosts.items() for c in larger_cards(asked, got, own)]
        if cards:
            size, host = min((size_as_sold(card), host) for host, card in cards)
            tenths = size * 10 // GIB  # rounded up, it would rule that card out
            return f"--min-mem {tenths / 10:g}G" + "".join(f" --unset {n}" for n in unset), host
    return None


def _suits(request: Request, devices: Sequence[Device]) -> bool:
    with contextlib.suppress(Impossible):
        return bool(eligible(request, devices, ""))
    return False


def _share_that_would_do(request: Request, devices: Sequence[Device], usage: Usage) -> int | None:
    """One of at most half the memory that it had. A job that keeps its card busy needs it all."""
    load, peak = usage.gpu_utilization_ratio, usage.gpu_memory_peak_bytes
    if not peak or len(devices) != 1 or devices[0].exclusive_process:
        return None
    capacity = devices[0].capacity or 0
    had = request.share.bytes_of(capacity) if request.share else capacity
    size = math.ceil(peak * _HEADROOM / GIB) * GIB
    could_share = request.share or (load is not None and load < _BUSY)
    return size if could_share and size <= had / 2 else None
