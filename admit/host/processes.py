"""Matching the processes that NVML lists to claims. Their pids are read, never signalled."""

import functools
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace

from admit.claim import RESERVATION, Claim, user_name
from admit.device import Device

_DEEPEST_TREE = 64


@functools.cache
def pid_namespace() -> int | None:
    try:
        return os.stat("/proc/self/ns/pid").st_ino
    except OSError:
        return None


def user_of(pid: int) -> str | None:
    try:
        return user_name(os.stat(f"/proc/{pid}").st_uid)
    except OSError:
        return None


def attribute(devices: Sequence[Device], claims: Sequence[Claim]) -> list[Device]:
    """The devices, with `claim` set on each process that belongs to one of their holders."""
    attributed = []
    for device in devices:
        holders = [claim for claim in claims if claim.holds_lease and claim.covers(device.uuid)]
        if holders and device.processes:
            # Outermost first, so that a share answers for everything nested in it.
            holders.sort(key=lambda claim: len(claim.ancestors))
            owned = (replace(p, claim=_claim_of(p.pid, holders)) for p in device.processes)
            device = replace(device, processes=tuple(owned))
        attributed.append(device)
    return attributed


def _claim_of(pid: int, holders: Sequence[Claim]) -> str | None:
    lineage = set(_lineage(pid))
    for claim in holders:
        if claim.pid_namespace == pid_namespace() and lineage & {claim.pid, claim.holder_pid}:
            return claim.id
    if (named := _lease_in_environment(pid)) and any(claim.id == named for claim in holders):
        return named
    user = user_of(pid)
    return next((c.id for c in holders if c.kind == RESERVATION and c.user == user), None)


def _lineage(pid: int) -> Iterator[int]:
    for _ in range(_DEEPEST_TREE):
        yield pid
        try:
            with open(f"/proc/{pid}/stat", "rb") as file:
                pid = int(file.read().rpartition(b")")[2].split()[1])
        except (OSError, ValueError, IndexError):
            return


def _lease_in_environment(pid: int) -> str | None:
    """This finds a process that left its job's tree, but only for its own user or root."""
    try:
        with open(f"/proc/{pid}/environ", "rb") as file:
            _, found, rest = (b"\0" + file.read(1 << 20)).partition(b"\0ADMIT_LEASE=")
    except OSError:
        return None
    return rest.partition(b"\0")[0].decode(errors="replace") if found else None
