"""Which devices a request could ever use."""

import re
from collections.abc import Callable, Sequence

from admit.device import Device
from admit.errors import Impossible
from admit.request import Request
from admit.text import counted, quoted
from admit.units import GIB, Size, format_size

_SIZES_SOLD = (2, 4, 6, 8, 10, 11, 12, 16, 20, 24, 32, 40, 48, 64, 72, 80, 94, 96, 141, 180, 288)
# ECC and firmware take up to 8% of the size on the box: a 16 GB T4 has shown 15,109 MiB.
_LEAST_PART_REPORTED = 0.92


def eligible(request: Request, pool: Sequence[Device], pool_name: str) -> list[Device]:
    """The devices of `pool` that suit the request, in order of preference, or raise Impossible.

    A card too broken to describe itself stays eligible, since it may recover.
    """
    if not pool:
        raise Impossible(f"{pool_name} has no GPU; use --fallback cpu to run without one")
    found = list(pool) if request.devices is None else find(request.devices, pool, pool_name)
    found = [d for d in found if not any(is_named(d, name) for name in request.exclude)]
    if not found:
        raise Impossible("--exclude leaves no device; exclude fewer")
    found = _of_the_right_kind(request, found, pool_name)

    def keep(suits: Callable[[Device], bool], complaint: str) -> list[Device]:
        if not any(map(suits, found)):
            raise Impossible(f"{complaint}; {pool_name} has {_inventory(pool)}")
        return [device for device in found if suits(device) or device.name is None]

    if model := request.model:
        found = keep(lambda d: _is_model(d, model), f"no device is a {quoted(model)}")
    if size := request.min_mem:
        found = keep(lambda d: size_as_sold(d) >= size, f"no device has {format_size(size)}")
    if share := request.share:
        found = keep(
            lambda d: _can_share(d, share),
            f"no device can be shared with room for {share} (exclusive-process mode rules one out)",
        )
    if request.max_util is not None and not any(device.fault for device in found):
        found = keep(lambda d: d.utilization is not None, "no device reports what --max-util needs")

    if (request.fewest or 1) > 1 and any(device.kind == "mig" for device in found):
        raise Impossible("a job can use only one MIG instance; ask for -n 1")
    if (request.fewest or 1) > len(found):
        raise Impossible(
            f"{request.wants()} asked for, but {pool_name} has only "
            f"{counted(len(found), 'device')} that could serve; ask for fewer"
        )
    return found


def find(names: Sequence[str], pool: Sequence[Device], pool_name: str) -> list[Device]:
    """The devices that a list of indices and UUIDs names, in the list's order."""
    found: dict[str, Device] = {}
    for name in names:
        matches = [device for device in pool if is_named(device, name)]
        if not matches:
            labels = ",".join(device.label for device in pool) or "none"
            raise Impossible(f"{pool_name} has no device {name}; it has {labels}")
        if not name[0].isdigit() and len({_matching_uuid(d, name) for d in matches}) > 1:
            raise Impossible(f"{name} begins several UUIDs; give more of it")
        found.update((device.uuid, device) for device in matches)
    return list(found.values())


def size_as_sold(device: Device) -> int:
    if device.profile and (match := re.search(r"([0-9]+)gb", device.profile)):
        return int(match[1]) * GIB
    total = device.memory_total or 0
    sizes = (size * GIB for size in _SIZES_SOLD)
    return next((size for size in sizes if size * _LEAST_PART_REPORTED <= total <= size), total)


def _of_the_right_kind(request: Request, found: list[Device], pool_name: str) -> list[Device]:
    instances = [device for device in found if device.kind == "mig"]
    if request.mig is None:
        whole = [device for device in found if not device.mig_mode]
        if any(device.name for device in whole):
            return whole
        return instances or found
    suitable = [device for device in instances if request.mig in ("any", device.profile)]
    if not suitable:
        wanted = "" if request.mig == "any" else f"{request.mig} "
        raise Impossible(
            f"{pool_name} has no {wanted}MIG instance, only {_inventory(found)}; change --mig"
        )
    return suitable


def _can_share(device: Device, share: Size) -> bool:
    capacity = device.capacity or 0
    return not device.exclusive_process and 0 < share.bytes_of(capacity) <= capacity


def is_named(device: Device, name: str) -> bool:
    if not name.startswith(("GPU-", "MIG-")):
        return name in (str(device.index), device.label)
    return _matching_uuid(device, name) is not None


def _matching_uuid(device: Device, beginning: str) -> str | None:
    uuids = (device.uuid, *device.aliases, device.parent or "")
    return next((uuid for uuid in uuids if uuid.lower().startswith(beginning.lower())), None)


def _is_model(device: Device, model: str) -> bool:
    """Spaces and dashes don't matter, but a number must be whole: an A100 is not an A10."""
    letters = re.findall(r"[a-z]|[0-9]+", model.lower())
    words = (rf"(?<![0-9]){part}(?![0-9])" if part.isdigit() else part for part in letters)
    return bool(letters and re.search(r"[\W_]*".join(words), (device.name or "").lower()))


def _inventory(devices: Sequence[Device]) -> str:
    kinds = [
        f"{d.name or 'unreadable'} ({format_size(size_as_sold(d)) if d.memory_total else '?'})"
        for d in devices
    ]
    return ", ".join(f"{kinds.count(kind)} x {kind}" for kind in dict.fromkeys(kinds))
