"""Devices and claims as plain data, for the code that only decides."""

import itertools

from admit.model.claim import RESERVATION, Claim, Wait
from admit.model.device import Device
from admit.model.request import parse_request
from admit.util.units import GIB

_ids = (f"{number:012x}" for number in itertools.count(1))


def gpu(index, **changes):
    usual = {
        "name": "NVIDIA A100-SXM4-80GB",
        "pci_bus_id": f"0000:{index + 1:02x}:00.0",
        "memory_total": 80 * GIB,
        "memory_used": 0,
        "memory_reserved": 0,
        "utilization": 0.0,
        "processes": (),
    }
    return Device(**{"uuid": f"GPU-{index:04x}abcd", "index": index} | usual | changes)


def instance(index, slot, profile="1g.10gb", **changes):
    usual = {
        "uuid": f"MIG-{index:02x}{slot:02x}abcd",
        "name": f"NVIDIA A100-SXM4-80GB MIG {profile}",
        "memory_total": int(profile[3:-2]) * GIB,
        "parent": gpu(index).uuid,
        "fraction": int(profile[0]) / 7,
        "utilization": None,
    }
    position = {"slot": slot, "gpu_instance": slot + 1, "profile": profile, "mig_mode": True}
    return gpu(index, **usual | position | changes)


def waiter(devices, /, user="user1", since=0.0, ancestors=(), **options):
    uuids = tuple(device.uuid for device in devices)
    request = parse_request(**options)
    asks = {"request": request, "wait": Wait(uuids), "ancestors": ancestors}
    return Claim(next(_ids), user=user, since=since, **asks)


def holder(devices, user="user1", **changes):
    claim_id, uuids = next(_ids), tuple(device.uuid for device in devices)
    usual = {"devices": uuids, "token": claim_id, "weight": float(len(uuids)), "started_at": 1.0}
    return Claim(claim_id, user=user).changed(**usual | changes)


def booking(devices, begins_at, until, user="user2", **changes):
    times = {"since": begins_at, "started_at": begins_at, "begins_at": begins_at, "until": until}
    return holder(devices, user, **{"kind": RESERVATION} | times | changes)


def running(*indices, user="user3", at=1.0, **options):
    devices = [gpu(index) for index in indices]
    return holder(devices, user, request=parse_request(**options), started_at=at)
