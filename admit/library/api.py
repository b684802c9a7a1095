"""`admit.acquire` and `admit.devices`."""

import logging
import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Literal

from admit.admission.asker import Asker
from admit.admission.fallback import CpuFallback
from admit.admission.holder import Holder
from admit.admission.waiter import Waiter
from admit.errors import AdmitError
from admit.gpu.cuda import may_have_started, started_cuda
from admit.gpu.visible import ORDER, VISIBLE, visible_devices
from admit.library.lease import Lease, process
from admit.machine.machine import Machine
from admit.model.claim import CONTEXT, Claim
from admit.model.device import Device
from admit.model.request import DeviceList, Request, parse_request
from admit.settings import load_settings
from admit.util.ids import new_id
from admit.util.speech import speaker
from admit.util.text import printable, say_nothing
from admit.util.units import Duration
from admit.views.local import local_status
from admit.views.schema import DeviceStatus, LeaseStatus

__all__ = ["DeviceStatus", "Lease", "LeaseStatus", "acquire", "devices"]


def acquire(
    n: int | str = 1,
    *,
    devices: DeviceList | None = None,
    exclude: DeviceList | None = None,
    model: str | None = None,
    min_mem: str | float | None = None,
    mig: str | None = None,
    share: str | float | None = None,
    max_used: str | float | None = None,
    max_util: str | float | None = None,
    order: Literal["topology", "first", "memory", "random"] | None = None,
    max_wait: Duration | None = None,
    fallback: Literal["cpu"] | None = None,
    priority: Literal["low", "normal", "high"] | None = None,
    name: str | None = None,
    ids: Literal["auto", "index", "uuid"] | None = None,
    time_limit: Duration | None = None,
    idle_timeout: Duration | None = None,
    kill_after: Duration | None = None,
    preemptible: bool = False,
    set_env: bool = True,
    quiet: bool = False,
) -> Lease:
    """Wait for devices and lease them. The keywords are the options of `admit run`.

    A number is seconds, bytes or a ratio; text needs a unit (`"10m"`, `"40G"`, `"5%"`).
    It sets CUDA_VISIBLE_DEVICES until the release, unless `set_env` is false.
    A notebook that asks again for the lease that it has gets that same lease.
    Raises `Unavailable` on giving up, `Impossible` if waiting is of no use, and other
    `AdmitError`s for faults.
    """
    options = dict(locals())
    del options["set_env"], options["quiet"]
    request = parse_request(**options | {"name": _script_name() if name is None else name})
    say = say_nothing if quiet else log_message
    if set_env and (earlier := process.lease_of_earlier_cell(request)):
        return earlier
    machine = Machine(load_settings(say), say)
    with process.lock:
        if set_env and process.setting_environment:
            raise AdmitError(
                "a lease of this process sets CUDA_VISIBLE_DEVICES already",
                "release it first, ask for more with n=, or pass set_env=False",
            )
        process.setting_environment |= set_env
    try:
        with CpuFallback(request, say):
            return _acquire(machine, request, set_env)
        machine.close()
        return Lease(machine, request, None, {}, set_env)
    except BaseException:
        if set_env:
            process.setting_environment = False
        machine.close()
        raise


def devices() -> list[DeviceStatus]:
    """This host's GPUs and MIG instances, with their states and holders."""
    with Machine(load_settings(log_message), log_message) as machine:
        return local_status(machine).hosts[0].devices


def _acquire(machine: Machine, request: Request, set_env: bool) -> Lease:
    machine.warm_up()
    readings = (
        machine.probe.read() if may_have_started(machine.settings) else machine.probe.identify()
    )
    cuda = started_cuda(readings, process.last_visible)
    # Count this process's context as its own, in case another thread starts CUDA during the wait.
    may_start_cuda = (os.getpid(),) if process.has_leased or not set_env else ()
    asker = Asker(
        process.inherited(),
        reachable=cuda.ordinals if cuda else None,
        own_pids=cuda.own_pids if cuda else may_start_cuda,
        workers_of=_parent_of_workers(),
        own_leases=process.held_by_this_thread(),
    )
    with Waiter(machine, request, asker) as waiter:
        holder = waiter.wait()
        if limit := holder.pools_limit(request):
            machine.say(f"{holder.claim.id} has {holder.describe()}{limit}")
        if asker.workers_of and not process.context_note:
            _prepare_worker(machine, holder)
        if cuda:
            ordinals: Mapping[str, int] = cuda.ordinals
        elif set_env:
            ordinals = {device.uuid: ordinal for ordinal, device in enumerate(holder.devices)}
        else:
            ordinals = _ordinals_to_come(readings)
    try:
        machine.helper.reap()
        lease = Lease(machine, request, holder, ordinals, set_env, cuda is not None)
    except BaseException:
        holder.release("failed")
        raise
    if cuda and set_env and cuda.ordinals.get(lease.uuids[0]):
        machine.say(
            f'warning: CUDA had started before this lease, so plain "cuda" is another card; use '
            f"lease.torch_device ({lease.torch_device}), and lease.env for a subprocess"
        )
    return lease


def _ordinals_to_come(readings: Sequence[Device]) -> dict[str, int]:
    """How CUDA will number the devices when it starts here, where that is certain."""
    visible = os.environ.get(VISIBLE)
    alike = len({device.name for device in readings}) == 1
    by_uuid = (visible or "").strip().startswith("GPU-")
    if any(device.mig_mode for device in readings):
        return {}
    if not (by_uuid or alike or os.environ.get(ORDER) == "PCI_BUS_ID"):
        return {}
    return {d.uuid: ordinal for ordinal, d in enumerate(visible_devices(visible, readings))}


def _parent_of_workers() -> int | None:
    """The parent's pid, in a worker of multiprocessing, concurrent.futures or joblib."""
    multiprocessing = sys.modules.get("multiprocessing")
    if multiprocessing and multiprocessing.current_process().name != "MainProcess":
        return os.getppid()
    return None


def _prepare_worker(machine: Machine, holder: Holder) -> None:
    """Prepare a worker process, which outlives its leases and exits without running `atexit`.

    Its CUDA context stays on the device after a release, so it posts a claim that tells its
    siblings so. If they took the context for outside use, more workers than devices would wait for
    ever.
    """
    from multiprocessing.util import Finalize

    claim = holder.claim
    note = Claim(new_id(), CONTEXT, claim.user, devices=claim.devices, started_at=claim.started_at)
    own_pids = tuple({os.getpid(), *claim.own_pids})
    note = replace(note, own_pids=own_pids, workers_of=claim.workers_of)
    file = machine.folder.post(replace(note, pid_namespace=claim.pid_namespace))
    process.context_note = file
    Finalize(None, process.release_all, exitpriority=1)
    Finalize(None, file.withdraw, exitpriority=0)


def _script_name() -> str:
    script = os.path.basename(sys.argv[0]) if sys.argv else ""
    return script[:100] if script.endswith(".py") else "python"


def log_message(message: str) -> None:
    # A warning reaches stderr even where logging has not been set up.
    speaker.speak(lambda: logging.getLogger("admit").warning("admit: %s", printable(message)))
