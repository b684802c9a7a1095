"""Matching the processes that NVML lists to claims. Their pids are read, never signalled."""

import functools
import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from admit.claim import RESERVATION, SIMULATED_USER, Claim, simulated_user, user_name
from admit.device import Device

_DEEPEST_TREE = 64


@functools.cache
def pid_namespace() -> int | None:
    try:
        return os.stat("/proc/self/ns/pid").st_ino
    except OSError:
        return None


def user_of(pid: int) -> str | None:
    if simulated_user() and (played := _variable_of(pid, SIMULATED_USER)):
        return played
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
    lineage: Iterable[int] = _lineage(pid)
    for claim in holders:
        lineage, ancestors = itertools.tee(lineage)  # each is read once, and only if needed
        own = {claim.pid, claim.holder_pid}
        if claim.pid_namespace == pid_namespace() and not own.isdisjoint(ancestors):
            return claim.id
    # This finds a process that has left its job's tree.
    if (named := _variable_of(pid, "ADMIT_LEASE")) and any(claim.id == named for claim in holders):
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


def _variable_of(pid: int, name: str) -> str | None:
    """Only a process's own user, and root, can read these."""
    try:
        with open(f"/proc/{pid}/environ", "rb") as file:
            _, found, rest = (b"\0" + file.read(1 << 20)).partition(f"\0{name}=".encode())
    except OSError:
        return None
    return rest.partition(b"\0")[0].decode(errors="replace") if found else None
