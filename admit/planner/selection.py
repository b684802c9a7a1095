"""Which devices a request could ever use."""

import re
from collections.abc import Callable, Sequence

from admit.errors import Impossible
from admit.model.device import Device
from admit.model.faults import FORBIDDEN
from admit.model.request import Request
from admit.util.text import counted, quoted
from admit.util.units import GIB, Size, format_size

_SIZES_SOLD = 2, 4, 6, 8, 10, 11, 12, 16, 20, 24, 32, 40, 48, 64, 72, 80, 94, 96, 128, 141, 180, 288
# ECC and firmware take up to 8% of the size on the box: a 16 GB T4 has shown 15,109 MiB.
_LEAST_PART_REPORTED = 0.92
# After a model's number, these make it another model.
_VARIANT = r"[a-z]|[\W_]+(?:ti|super|ada)\b"


def eligible(request: Request, allowed: Sequence[Device], scope: str) -> list[Device]:
    """The devices of `allowed` that suit the request, in order of preference, or raise Impossible.

    A card too broken to describe itself stays eligible, since it may recover.
    """
    if not allowed:
        raise Impossible(f"{scope} has no GPU", "use --fallback cpu to run without one")
    found = list(allowed) if request.devices is None else find(request.devices, allowed, scope)
    found = [d for d in found if not any(is_named(d, name) for name in request.exclude)]
    if not found:
        raise Impossible("--exclude leaves no device", "exclude fewer")
    if not (found := [device for device in found if not device.has_fault(FORBIDDEN)]):
        raise Impossible(
            f"no such GPU of {scope} is accessible to this user", "ask an admin for access"
        )
    if request.devices is None and not request.model:
        found = [device for device in found if not is_for_display(device)] or found
    found = _of_the_right_kind(request, found, scope)

    def keep(suits: Callable[[Device], bool], complaint: str) -> list[Device]:
        if not any(map(suits, found)):
            raise Impossible(complaint, f"{scope} has {_inventory(allowed)}")
        return [device for device in found if suits(device) or device.name is None]

    if model := request.model:
        named = [device for name in re.split(r"[,|]", model) for device in _of_model(found, name)]
        found = keep(named.__contains__, f"no device is a {quoted(model)}")
    if size := request.min_mem:
        found = keep(lambda d: size_as_sold(d) >= size, f"no device has {format_size(size)}")
    if share := request.share:
        found = keep(lambda d: _has_room(d, share), f"no device has room for a share of {share}")
        found = keep(
            lambda d: not d.exclusive_process, "no device can be shared in exclusive-process mode"
        )
    if request.max_util is not None and not any(device.fault for device in found):
        found = keep(lambda d: d.utilization is not None, "no device reports what --max-util needs")

    if (request.fewest or 1) > 1 and any(device.kind == "mig" for device in found):
        raise Impossible("a job can use only one MIG instance", "ask for -n 1")
    if (request.fewest or 1) > len(found):
        raise Impossible(
            f"{request.wants()} asked for, but {scope} has only "
            f"{counted(len(found), 'device')} that could serve",
            "ask for fewer",
        )
    return found


def find(names: Sequence[str], allowed: Sequence[Device], scope: str) -> list[Device]:
    """The devices that a list of indices and UUIDs names, in the list's order."""
    found: dict[str, Device] = {}
    for name in names:
        matches = [device for device in allowed if is_named(device, name)]
        if not matches:
            labels = ",".join(device.label for device in allowed) or "none"
            raise Impossible(f"{scope} has no device {name}", f"it has {labels}")
        if not name[0].isdigit() and len({_matching_uuid(d, name) for d in matches}) > 1:
            raise Impossible(f"{name} begins several UUIDs", "give more of it")
        found.update((device.uuid, device) for device in matches)
    return list(found.values())


def size_as_sold(device: Device) -> int:
    """A device's memory as it is advertised, which is a little more than NVML reports."""
    if device.profile and (match := re.search(r"([0-9]+)gb", device.profile)):
        return int(match[1]) * GIB
    total = device.memory_total or device.system_memory or 0
    sizes = (size * GIB for size in _SIZES_SOLD)
    return next((size for size in sizes if size * _LEAST_PART_REPORTED <= total <= size), total)


def _of_the_right_kind(request: Request, found: list[Device], scope: str) -> list[Device]:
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
            f"{scope} has no {wanted}MIG instance, only {_inventory(found)}", "change --mig"
        )
    return suitable


def _has_room(device: Device, share: Size) -> bool:
    capacity = device.capacity or 0
    return 0 < share.bytes_of(capacity) <= capacity


def is_for_display(device: Device) -> bool:
    """Whether it is the small card that drives a DGX Station's screen."""
    return "DGX Display" in (device.name or "")


def is_named(device: Device, name: str) -> bool:
    if not name.startswith(("GPU-", "MIG-")):
        return name in (str(device.index), device.label, device.uuid)
    return _matching_uuid(device, name) is not None


def _matching_uuid(device: Device, beginning: str) -> str | None:
    uuids = (device.uuid, *device.aliases, device.parent or "")
    return next((uuid for uuid in uuids if uuid.lower().startswith(beginning.lower())), None)


def _of_model(devices: Sequence[Device], model: str) -> list[Device]:
    """The devices that a typed model names. `L40` means an L40S only where there is no L40."""
    exact = [device for device in devices if _is_model(device, model, f"(?!{_VARIANT})")]
    return exact or [device for device in devices if _is_model(device, model, "")]


def _is_model(device: Device, model: str, ending: str) -> bool:
    """Whether the card's name and size have the model in one piece, or have each of its words."""
    described = f"{device.name or ''} {size_as_sold(device) // GIB}gb".lower()

    def has(text: str) -> bool:
        # Spaces and dashes don't matter, but an A100 is not an A10, nor a GH200 an H200.
        parts = re.findall(r"[a-z]|[0-9]+", text)
        whole = (rf"(?<![0-9]){part}(?![0-9])" if part.isdigit() else part for part in parts)
        start = "(?<![a-z])" * text[:1].isalpha()
        end = "" if re.fullmatch(r"[0-9]+g", text) else ending
        return bool(parts and re.search(start + r"[\W_]*".join(whole) + end, described))

    words = re.findall(r"[0-9]+ ?gb?\b|[a-z0-9]+", model.lower())
    return has(" ".join(words)) or (len(words) > 1 and all(map(has, words)))


def _inventory(devices: Sequence[Device]) -> str:
    kinds = [
        f"{d.name or 'unreadable'} ({format_size(size_as_sold(d)) if d.capacity else '?'})"
        for d in devices
    ]
    return ", ".join(f"{kinds.count(kind)} x {kind}" for kind in dict.fromkeys(kinds))
