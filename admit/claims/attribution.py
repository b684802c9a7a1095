"""Matching the processes that NVML lists to claims. Their pids are read, never signalled."""

import contextlib
import functools
import itertools
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace

from admit.model.claim import LEASE, Claim
from admit.model.device import Device, Process
from admit.util.users import SIMULATED_USER, simulated_user, user_name

_DEEPEST_TREE = 64


@functools.cache
def pid_namespace() -> int | None:
    try:
        return os.stat("/proc/self/ns/pid").st_ino
    except OSError:
        return None


def pids_under(lease_id: str) -> list[int]:
    """The processes whose environment names this lease."""
    pids = (int(name) for name in os.listdir("/proc") if name.isdigit())
    return [pid for pid in pids if variable_of(pid, LEASE) == lease_id]


def user_of(pid: int) -> str | None:
    """The name of a process's user. None if it has ended, or is hidden."""
    if simulated_user() and (played := variable_of(pid, SIMULATED_USER)):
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
            owned = (_attributed(process, holders) for process in device.processes)
            device = replace(device, processes=tuple(owned))
        attributed.append(device)
    return attributed


def job_of(pid: int, leases: Sequence[Claim]) -> Claim | None:
    """The lease, of whatever devices, that a process was started under."""
    return _nearest_claim(pid, leases, by_user=False)


def _attributed(process: Process, holders: Sequence[Claim]) -> Process:
    if claim_id := _claim_of(process.pid, holders):
        return replace(process, claim=claim_id)
    is_untraceable = process.pid == 1 or _has_ended(process.pid)
    return replace(process, is_untraceable=is_untraceable, is_in_container=_is_nested(process.pid))


def _is_nested(pid: int) -> bool:
    with contextlib.suppress(OSError), open(f"/proc/{pid}/status", "rb") as file:
        return any(line.startswith(b"NSpid:") and len(line.split()) > 2 for line in file)
    return False


def _has_ended(pid: int) -> bool:
    """False for another user's live process, even where /proc hides it."""
    try:
        os.getsid(pid)
    except ProcessLookupError:
        return True
    except (OSError, OverflowError):
        return False
    # One that is exiting has lost its memory, and with that its command line and environment.
    with contextlib.suppress(OSError), open(f"/proc/{pid}/cmdline", "rb") as file:
        return not file.read(1)
    return False


def _claim_of(pid: int, holders: Sequence[Claim]) -> str | None:
    """The id of the claim that a process belongs to: of nested claims, the outermost.

    So a share's memory includes that of the jobs nested in it.
    """
    if not (claim := _nearest_claim(pid, holders)):
        return None
    present = {holder.id for holder in holders}
    return next((outer for outer in claim.ancestors if outer in present), claim.id)


def _nearest_claim(pid: int, holders: Sequence[Claim], by_user: bool = True) -> Claim | None:
    """The innermost claim that a process belongs to, by the strongest sign that it has.

    In order: it descends from a job's command, its environment names the lease, it descends from a
    holder, or its user has reserved the device. A holder is a weak sign, since one process can hold
    many claims.
    """
    here = [claim for claim in holders if claim.processes.pid_namespace == pid_namespace()]
    commands = {c.processes.pid: c for c in here if c.processes.pid != c.processes.holder_pid}
    ancestors = []
    for ancestor in lineage(pid):
        if ancestor in commands:
            return commands[ancestor]
        ancestors.append(ancestor)
    named = variable_of(pid, LEASE)  # this also finds a process that has left its job's tree
    user = user_of(pid) if by_user else None
    signs = itertools.chain(
        (claim for claim in holders if claim.id == named),
        (c for ancestor in ancestors for c in here if c.processes.holder_pid == ancestor),
        (claim for claim in holders if claim.is_reservation and claim.user == user),
    )
    return next(signs, None)


def lineage(pid: int) -> Iterator[int]:
    """The process, its parent, and so on."""
    for _ in range(_DEEPEST_TREE):
        yield pid
        try:
            with open(f"/proc/{pid}/stat", "rb") as file:
                pid = int(file.read().rpartition(b")")[2].split()[1])
        except (OSError, ValueError, IndexError):
            return


def variable_of(pid: int, name: str) -> str | None:
    """A variable of another process's environment. Only its own user and root can read that."""
    try:
        with open(f"/proc/{pid}/environ", "rb") as file:
            _, found, rest = (b"\0" + file.read(1 << 20)).partition(f"\0{name}=".encode())
    except OSError:
        return None
    return rest.partition(b"\0")[0].decode(errors="replace") if found else None
