"""Checking the driver, and saying of each device that is not free why not, and what to do."""

import contextlib
import math
import os
import time
from collections import defaultdict
from collections.abc import Sequence

from admit.claims.attribution import user_of
from admit.errors import AdmitError, DriverError
from admit.gpu.visible import VISIBLE, visible_devices
from admit.machine.fair_share import with_standings
from admit.machine.machine import Machine
from admit.machine.reconcile import reconcile
from admit.manage.doctor.findings import OK, PROBLEM, WARNING, Findings
from admit.model import faults
from admit.model.claim import Claim
from admit.model.device import Device, is_overlooked
from admit.model.policy import Policy
from admit.planner.holdings import BUSY, DRAINED, FREE, LEASED, State
from admit.planner.plan import plan
from admit.planner.selection import is_for_display
from admit.util.mounts import mount_of
from admit.util.text import counted, quoted
from admit.util.units import GIB, format_size

_KEPT = "kept"
_RESET = "ask an admin to run `admit drain`, stop the exporter, and reset it with `nvidia-smi -r`"
_REBOOT = "ask an admin to look at `dmesg`, and reboot the host"
_REMEDIES = {
    faults.NEEDS_RESET: _RESET,
    faults.NEEDS_REBOOT: "ask an admin to run `admit drain`, and then reboot",
    faults.HUNG: _REBOOT,
    **dict.fromkeys(faults.LOST, _REBOOT),
    faults.FORBIDDEN: "ask an admin for access to its /dev/nvidia file",
    faults.REMAP_FAILED: "tell an admin, since the card may need replacing",
    faults.PROHIBITED: "ask an admin to run `nvidia-smi -c DEFAULT`",
    faults.NO_INSTANCE: "ask an admin to create instances, or to run `nvidia-smi -mig 0`",
    faults.NO_FABRIC: "ask an admin to start nvidia-fabricmanager",
}


def check_cards(machine: Machine) -> Findings:
    devices = machine.probe.read()
    if not devices:
        yield PROBLEM, "the driver finds no GPU; in a container, start it with --gpus"
        return
    version = machine.helper.call("driver_version") or "unknown"
    simulated = "simulated " if machine.settings.simulate else ""
    yield OK, f"{simulated}version {version}, {counted(len(devices), f'{simulated}device')}"

    states = states_of(machine, devices)
    alike: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    for device in devices:
        if verdict := _verdict(device, states[device.uuid]):
            alike[verdict].append(device.label)
    for (level, text), labels in alike.items():
        yield level, f"GPU {','.join(labels)} {text}"

    if (inherited := os.environ.get(VISIBLE)) is not None:
        allowed = len(visible_devices(inherited, devices))
        if allowed < len(devices):
            yield WARNING, f"{VISIBLE}={quoted(inherited)} allows {allowed}; unset it to use all"
    if any(mode is False for mode in persistence_modes(machine)):
        fix = "ask an admin to start nvidia-persistenced, or to run `nvidia-smi -pm 1`"
        yield WARNING, f"persistence mode is off, so each start can take seconds a GPU; {fix}"
    if any(option.startswith("hidepid=") for option in mount_of("/proc").options):
        yield (
            WARNING,
            "/proc is mounted with hidepid, so other users' processes can't be matched to their "
            "leases or to ignore_processes; ask an admin to add GPU users to its gid= group",
        )


def states_of(machine: Machine, devices: Sequence[Device]) -> dict[str, State]:
    """Each device's state by UUID, where a kept device is not free.

    Other checks report trouble with the folder or Redis.
    """
    claims: list[Claim] = []
    policy, folder = Policy(), machine.folder
    with contextlib.suppress(AdmitError):
        scan = folder.scan()
        claims = scan.held
        reconciled = reconcile(machine, scan, tuple(device.uuid for device in devices))
        claims = reconciled.holders + folder.live_waiters(scan) + reconciled.foreign_waiters
        policy = with_standings(folder, scan, reconciled.policy, reconciled.foreign_waiters)
    found = plan(devices, claims, policy, time.time(), reconciled.booked)
    kept = {uuid: State(_KEPT, f"kept for {keeper.who}") for uuid, keeper in found.kept_for.items()}
    return found.states | kept


def persistence_modes(machine: Machine) -> list[bool | None]:
    """Whether each GPU is in persistence mode, by index. Empty if any card hangs."""
    devices = machine.probe.devices
    with contextlib.suppress(DriverError):
        if not any(device.has_fault(faults.HUNG) for device in devices):
            return list(machine.helper.call("persistence", gpus=len({d.index for d in devices})))
    return []


def _verdict(device: Device, state: State) -> tuple[str, str] | None:
    if state.name == FREE:
        for_display = OK, "drives the screen, and is granted only to --devices or --model"
        return for_display if is_for_display(device) else None
    if state.name == _KEPT:
        return OK, f"is {state.reason}, who waits for more; only a short or preemptible job gets it"
    if state.name == LEASED:
        return OK, f"is {state.reason}; requests wait for it, and `admit cancel` ends a lease"
    if state.name == DRAINED:
        return WARNING, f"is {state.reason}; `admit undrain` puts it back in service"
    if state.name == BUSY:
        return WARNING, _explain_outside_use(device, state)
    remedies = (remedy for fault, remedy in _REMEDIES.items() if device.has_fault(fault))
    remedy = next(remedies, "tell an admin" if device.fault else _RESET)
    return WARNING, f"is never granted ({state.reason}); {remedy}"


def _explain_outside_use(device: Device, state: State) -> str:
    processes = device.processes or ()
    workers = [process for process in processes if not is_overlooked(process)]
    if not workers and device.exclusive_process and processes:
        return (
            f"is {state.reason}, and exclusive-process mode allows no second context; ask an admin "
            "to end that, or to run `nvidia-smi -c DEFAULT`"
        )
    if not workers and "pid" not in (state.reason or ""):
        enough = math.ceil((device.memory_used or 0) / GIB)
        return (
            f"has {state.reason}; as root, `fuser -v /dev/nvidia*` finds what holds it, and if "
            f'that is normal here, set max_used = "{enough}G"'
        )
    worker = max(workers or [p for p in processes if not p.ignored], key=lambda p: p.memory or 0)
    facts = worker.name, user_of(worker.pid), worker.memory and format_size(worker.memory)
    known = ", ".join(str(fact) for fact in facts if fact) or "not visible from here"
    setting = f"add {quoted(worker.name)} to ignore_processes" if worker.name else "set max_used"
    others = f" and {counted(len(workers) - 1, 'other')}" if len(workers) > 1 else ""
    return (
        f"is in use outside admit by pid {worker.pid} ({known}){others}; it is granted when that "
        f"ends, or for a daemon that does no work, {setting}"
    )
