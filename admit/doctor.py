"""The checks of `admit doctor`. Each problem comes with its fix."""

import contextlib
import os
import re
import stat
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

from admit.claim import Claim, current_user, new_id
from admit.errors import AdmitError, StoreError
from admit.gpu.visible import VISIBLE, visible_devices
from admit.machine import Machine
from admit.text import counted, quoted

OK, WARNING, PROBLEM = "ok", "warning", "problem"
_OLDEST_REDIS = (6, 2)
_NETWORK_FILE_SYSTEMS = ("nfs", "cifs", "smb", "lustre", "gpfs", "ceph", "fuse.sshfs", "9p")
_LARGEST_CLOCK_ERROR = 5.0
Findings = Iterator[tuple[str, str]]


class Finding(NamedTuple):
    subject: str
    level: str
    text: str


def examine(machine: Machine) -> Iterator[Finding]:
    checks: dict[str, Callable[[Machine], Findings]] = {
        "driver": _driver,
        "claims": _claim_folder,
        "redis": _redis,
    }
    for subject, check in checks.items():
        try:
            for level, text in check(machine):
                yield Finding(subject, level, text)
        except AdmitError as error:
            yield Finding(subject, PROBLEM, str(error))


def _driver(machine: Machine) -> Findings:
    devices = machine.probe.read()
    if not devices:
        yield PROBLEM, "the driver finds no GPU; in a container, start it with --gpus"
        return
    version = machine.helper.call("driver_version") or "unknown"
    simulated = "simulated " if machine.settings.simulate else ""
    yield OK, f"{simulated}version {version}, {counted(len(devices), f'{simulated}device')}"
    for device in devices:
        if device.fault:
            yield WARNING, f"GPU {device.label} is never granted ({device.fault}); tell an admin"
    if (inherited := os.environ.get(VISIBLE)) is not None:
        allowed = len(visible_devices(inherited, devices))
        if allowed < len(devices):
            yield WARNING, f"{VISIBLE}={quoted(inherited)} allows {allowed}; unset it to use all"


def _claim_folder(machine: Machine) -> Findings:
    folder = machine.folder
    trial = Claim(new_id(), user=current_user())
    bell, file = folder.new_bell(trial.id), None
    try:
        file = folder.post(trial)
        locks_work = folder.check_waiter(trial) is not None
    finally:
        bell.remove()
        bell.close()
        if file:
            file.withdraw()
    if not locks_work:
        yield PROBLEM, f"locks don't work in {folder.path}; set lock_dir to a local folder"
        return
    yield OK, f"{folder.path} is writable, and locks work there"
    if stat.S_IMODE(os.stat(folder.path).st_mode) & 0o1777 != 0o1777:
        yield WARNING, f"it is not open to all users, and sticky; run `chmod 1777 {folder.path}`"
    if (kind := _file_system(folder.path)).startswith(_NETWORK_FILE_SYSTEMS):
        yield WARNING, f"it is on {kind}, where locks are slow and fragile; use a local folder"


def _file_system(path: str) -> str:
    device = os.stat(path).st_dev
    with contextlib.suppress(OSError), open("/proc/self/mountinfo", errors="replace") as mounts:
        for mount in mounts:
            if mount.split()[2] == f"{os.major(device)}:{os.minor(device)}":
                return mount.partition(" - ")[2].split()[0]
    return ""


def _redis(machine: Machine) -> Findings:
    if not machine.namespace:
        yield OK, "not set, so this host stands alone; `admit server` joins several"
        return
    connection = machine.connection
    try:
        connection.call("PING")
    except StoreError as error:
        fix = "" if "; " in str(error) else "; start it with `admit server`, or correct redis_url"
        yield PROBLEM, f"{error}{fix}"
        return
    info = {}
    with contextlib.suppress(StoreError):  # an ACL may forbid it
        info = connection.call("INFO")
    version = str(info.get("valkey_version") or info.get("redis_version") or "unknown")
    if (numbers := tuple(map(int, re.findall("[0-9]+", version)))) and numbers < _OLDEST_REDIS:
        yield PROBLEM, f"version {version} is too old; use Redis 6.2 or later, or Valkey"
        return
    claim_id = new_id()
    trial = Claim(claim_id, user=current_user(), devices=(f"doctor-{claim_id}",), token=claim_id)
    machine.leases.commit(replace(trial, ttl=5), [0])
    machine.leases.release(trial)
    yield OK, f"{connection.place}, version {version}, takes leases in {quoted(machine.namespace)}"
    if info.get("maxmemory") and (policy := info.get("maxmemory_policy")) != "noeviction":
        yield WARNING, f"{policy} can evict leases; set maxmemory-policy to noeviction"
    if info.get("aof_enabled") == 0:
        yield WARNING, "a restart would lose sweeps, policy and history; set appendonly to yes"
    if abs(error_seconds := connection.now() - time.time()) > _LARGEST_CLOCK_ERROR:
        yield WARNING, f"its clock is {error_seconds:+.0f} s from this host's; turn on NTP on both"
