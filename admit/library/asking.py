"""One request of a Python program, from its checks to its `Lease`."""

import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace

from admit.admission.fallback import CpuFallback
from admit.admission.holder import Holder
from admit.admission.request_context import RequestContext
from admit.admission.waiter import Waiter
from admit.errors import AdmitError, Cancelled, Impossible
from admit.gpu.cuda import StartedCuda, is_started, may_have_started, started_cuda
from admit.gpu.visible import ORDER, VISIBLE, visible_devices
from admit.library.caller import present_caller
from admit.library.lease import Lease, process
from admit.library.workers import Tie, present_tie
from admit.machine.machine import Machine
from admit.model.claim import CONTEXT, Claim
from admit.model.device import Device
from admit.model.request import Request
from admit.settings import load_settings
from admit.util.ids import new_id
from admit.util.text import Say


class Asking:
    """Make it where the request is made. Any one thread may then `wait`, and another `call_off`."""

    def __init__(self, request: Request, set_env: bool, say: Say, blocks_its_thread: bool) -> None:
        self._request, self._set_env, self._say = request, set_env, say
        self._caller = present_caller()
        self._own_leases = process.held_up_by(self._caller, blocks_its_thread)
        self._waiter: Waiter | None = None
        self._is_called_off = False

    def wait(self) -> Lease:
        request, set_env = self._request, self._set_env
        if set_env and (earlier := process.lease_of_earlier_cell(request)):
            return earlier
        machine = Machine(load_settings(self._say), self._say)
        with process.lock:
            if set_env and process.setting_environment:
                raise AdmitError(
                    "a lease of this process sets CUDA_VISIBLE_DEVICES already",
                    "release it first, ask for more with n=, or pass set_env=False",
                )
            process.setting_environment |= set_env
        try:
            if set_env and (tie := present_tie(process.born_under)):
                return self._lease_the_same_devices(machine, tie)
            with CpuFallback(request, self._say):
                return self._lease_devices(machine)
            machine.close()
            if set_env and is_started():
                self._say(
                    'warning: CUDA had started before this, so plain "cuda" is still a card, and '
                    "not a leased one; use lease.torch_device (cpu)"
                )
            return Lease(machine, request, self._caller, None, {}, set_env)
        except BaseException:
            if set_env:
                process.setting_environment = False
            machine.close()
            raise

    def call_off(self) -> None:
        """Have `wait` raise Cancelled, unless it has won its devices already."""
        self._is_called_off = True
        if waiter := self._waiter:
            waiter.wake()

    def _end_if_called_off(self) -> None:
        if self._is_called_off:
            raise Cancelled("the task that waited was cancelled")

    def _lease_the_same_devices(self, machine: Machine, tie: Tie) -> Lease:
        request, count = self._request, len(tie.uuids)
        if not (request.fewest or 1) <= count <= (request.most or count):
            raise tie.refusal()
        try:
            return self._lease_devices(machine, tie)
        except Impossible as error:
            raise tie.refusal() from error

    def _lease_devices(self, machine: Machine, tie: Tie | None = None) -> Lease:
        request, set_env, probe = self._request, self._set_env, machine.probe
        machine.warm_up()
        readings = probe.read() if may_have_started(machine.settings) else probe.identify()
        cuda = started_cuda(readings, process.last_visible)
        context = self._context(cuda)
        wanted = request
        if tie:
            context.reachable = [uuid for uuid in tie.uuids if not cuda or uuid in cuda.ordinals]
            context.own_pids += tie.pids
            wanted = replace(request, fewest=len(tie.uuids), most=len(tie.uuids))
        with Waiter(machine, wanted, context) as self._waiter:
            holder = self._waiter.wait()
            if limit := holder.pools_limit(request):
                machine.say(f"{holder.claim.id} has {holder.describe()}{limit}")
            if context.workers_of and not process.context_note:
                _prepare_worker(machine, holder)
            ordinals: Mapping[str, int] = {d.uuid: n for n, d in enumerate(holder.devices)}
            if cuda:
                ordinals = cuda.ordinals
            elif not set_env:
                ordinals = _ordinals_to_come(readings)
        self._waiter = None
        try:
            machine.helper.reap()
            lease = Lease(machine, request, self._caller, holder, ordinals, set_env)
        except BaseException:
            holder.release("failed")
            raise
        return lease

    def _context(self, cuda: StartedCuda | None) -> RequestContext:
        # Count this process's context as its own, in case another thread starts CUDA in the wait.
        may_start_cuda = (os.getpid(),) if process.has_leased or not self._set_env else ()
        return RequestContext(
            process.inherited(),
            reachable=cuda.ordinals if cuda else None,
            own_pids=cuda.own_pids if cuda else may_start_cuda,
            workers_of=_parent_of_workers(),
            own_leases=self._own_leases,
            on_wake=self._end_if_called_off,
            no_nest_option="no_nest=True",
        )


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
    note = note.changed(
        own_pids=tuple({os.getpid(), *claim.processes.own_pids}),
        workers_of=claim.processes.workers_of,
        pid_namespace=claim.processes.pid_namespace,
    )
    file = machine.folder.post(note)
    process.context_note = file
    Finalize(None, process.release_all, exitpriority=1)
    Finalize(None, file.withdraw, exitpriority=0)
