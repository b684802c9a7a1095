"""A lease held by a Python program, and what that does to its process."""

import atexit
import os
import signal
import threading
import time
from collections.abc import Mapping

from admit.admission.environment import no_gpu_variables
from admit.admission.holder import Holder
from admit.errors import AdmitError, Shortage
from admit.gpu.visible import VISIBLE
from admit.library import pytorch
from admit.library.caller import Caller, present_caller
from admit.library.forkserver import retire_fork_server
from admit.library.notebook import present_cell
from admit.library.workers import live_workers
from admit.machine.machine import Machine
from admit.model.claim import Claim
from admit.model.request import Request
from admit.util.threads import start_thread


class ProcessState:
    """The leases of this process, and what they did to its environment. `lock` guards it.

    A forked child starts with no leases: they stay its parent's.
    """

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.held: dict[Lease, Caller] = {}
        """Each with whoever acquired it or, later, entered its `with` block."""
        self.setting_environment = False
        """True from the start of a wait that will set the environment, until its release."""
        self.replaced: dict[str, str | None] = {}
        """What the variables were before that lease set them."""
        self.last_visible: str | None = None
        self.has_leased = False
        self.context_note: object = None
        self.born_under: dict[object, tuple[str, ...]] = {}
        """For each worker that has outlived the lease that it was started under, the UUIDs."""

    def inherited(self) -> dict[str, str]:
        """The environment as it would be without this process's own lease."""
        with self.lock:
            merged = {**os.environ, **self.replaced}
        return {name: value for name, value in merged.items() if value is not None}

    def held_up_by(self, caller: Caller, blocks_its_thread: bool) -> list[Claim]:
        """The leases that can't be released while this caller waits."""
        with self.lock:
            return [
                lease._holder.claim
                for lease, holder in self.held.items()
                if lease._holder and caller.holds_up(holder, blocks_its_thread)
            ]

    def lease_of_earlier_cell(self, request: Request) -> "Lease | None":
        """The lease that an earlier run of a notebook's cell took with this same request.

        Releasing it and asking again would lose the card to whoever is queued. One that fell back
        on the CPU has nothing to lose, so it is released, and the cell tries again.
        """
        with self.lock:
            lease, cell = next((held for held in self.held if held._set_env), None), present_cell()
            if not lease or lease._is_in_block or cell in (None, lease._cell):
                return None
            if not lease._holder:
                lease.release()
            elif lease._request == request:
                lease._cell, lease._outlasts_blocks = cell, True
                return lease
        return None

    def release_all(self) -> None:
        for lease in list(self.held):
            lease.release()


process = ProcessState()
os.register_at_fork(after_in_child=lambda: ProcessState.__init__(process))
atexit.register(process.release_all)


class Lease:
    """Devices that are this process's until `release()`, the end of a `with` block, or exit."""

    def __init__(
        self,
        machine: Machine,
        request: Request,
        caller: Caller,
        holder: Holder | None,
        ordinals: Mapping[str, int],
        set_env: bool,
    ) -> None:
        devices = holder.devices if holder else []
        self.id: str | None = holder.claim.id if holder else None
        """None on the CPU."""
        self.uuids: list[str] = [device.uuid for device in devices]
        self.indices: list[int] = [device.index for device in devices]
        """As `nvidia-smi` numbers them; for a MIG instance, its GPU's."""
        self.env = dict(holder.variables if holder else no_gpu_variables(os.environ))
        """The variables to add to a subprocess's environment, to run it on these devices."""
        self.memory_bytes = min(holder.claim.share_bytes, default=None) if holder else None
        """For a share, the memory it declared."""
        self._machine, self._holder, self._ordinals = machine, holder, ordinals
        self._request, self._set_env = request, set_env
        self._cell, self._is_in_block = present_cell(), False
        self._outlasts_blocks = False
        """Set once a later cell has been given it, whose `with` must not end the earlier's use."""
        self._pid = os.getpid()
        self._ending = "released"
        if not self._make_current():
            machine.say(
                "warning: CUDA had started before this lease, and not by PyTorch, so its first "
                f"device is another card; use lease.torch_device ({self.torch_device})"
            )
        if holder:
            holder.keep(self._end_process)
            holder.begin(self._pid)
        with process.lock:
            process.held[self] = caller
            process.has_leased = True
            if set_env:
                self._older_workers = live_workers()
                process.replaced = {name: os.environ.get(name) for name in self.env}
                if self._has_own_numbers:
                    process.last_visible = self.env[VISIBLE]
                os.environ.update(self.env)
                retire_fork_server()

    @property
    def _has_own_numbers(self) -> bool:
        """Whether CUDA has just its devices, in its order. It may not if it started before."""
        return self._ordinals == {uuid: ordinal for ordinal, uuid in enumerate(self.uuids)}

    def _make_current(self) -> bool:
        """Have plain "cuda" mean its first device in this thread. Returns whether it does."""
        if not self._set_env or self._has_own_numbers or self._pid != os.getpid():
            return True
        ordinal = self._ordinals[self.uuids[0]]
        return pytorch.make_current(ordinal) or ordinal == 0

    @property
    def torch_devices(self) -> list[str]:
        """The devices as this process must name them, like `["cuda:0", "cuda:1"]`."""
        if any(uuid not in self._ordinals for uuid in self.uuids):
            raise AdmitError(
                "CUDA's numbers for these devices can't be told in this process",
                "start CUDA before acquire(), or run the work in a subprocess with lease.env",
            )
        return [f"cuda:{self._ordinals[uuid]}" for uuid in self.uuids]

    @property
    def torch_device(self) -> str:
        """The first of `torch_devices`, or `"cpu"`."""
        return next(iter(self.torch_devices), "cpu")

    def release(self) -> None:
        """Give the devices up and restore the environment. It does nothing in a forked child."""
        with process.lock:
            if self._pid != os.getpid() or self not in process.held:
                return
            del process.held[self]
            if self._set_env:
                born = live_workers() - self._older_workers if self.uuids else set()
                process.born_under |= dict.fromkeys(born, tuple(self.uuids))
                for name, value in process.replaced.items():
                    if value is None:
                        os.environ.pop(name, None)
                    else:
                        os.environ[name] = value
                process.replaced, process.setting_environment = {}, False
                retire_fork_server()
        if self._holder:
            pytorch.empty_cache()
            self._holder.release(self._ending)
        self._machine.close()

    def __enter__(self) -> "Lease":
        if self in process.held:
            self._make_current()  # each thread has a current device of its own
        with process.lock:
            if self in process.held and not self._outlasts_blocks:
                self._is_in_block, process.held[self] = True, present_caller()
        return self

    def __exit__(self, error: object, *details: object) -> None:
        if self._outlasts_blocks:
            return
        if error and self._ending == "released":
            self._ending = "failed"
        self.release()

    def __repr__(self) -> str:
        if not self._holder:
            return "<Lease: the CPU>"
        return f"<Lease {self.id}: {self._holder.describe()}{', released' * self._holder.over}>"

    def _end_process(self, ending: str, why: str) -> None:
        """End this process as `admit run` would end its job: SIGTERM, then SIGKILL."""
        if (holder := self._holder) is None or self._ending != "released":
            return
        self._ending = ending

        def end() -> None:
            self._machine.say(f"{why}; ending this process")  # it can't be said afterwards
            os.kill(self._pid, signal.SIGTERM)
            time.sleep(holder.claim.request.kill_after)
            if not holder.over:
                os.kill(self._pid, signal.SIGKILL)

        try:
            start_thread("ending", end)
        except Shortage:
            end()
