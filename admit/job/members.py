"""Which processes make up a job.

Launchers like torchrun give each worker a session of its own, and so does a daemon. Such a process
is the job while the command runs, while admit ends the job, and while it is on the job's devices.
After a failure it also has a minute to get there. After a clean exit it is taken for a daemon.
"""

import contextlib
import math
import time
from collections.abc import Callable, Iterable

import psutil

from admit.errors import AdmitError
from admit.gpu.helper_process import HelperProcess
from admit.gpu.probe import Probe
from admit.job import tree
from admit.settings import Settings

WARM_UP_SECONDS = 60.0
_READ_EVERY_SECONDS = 2.0


class Members:
    """Keeps track of one job's processes. It is for one thread at a time.

    `find` gives the processes that show some sign of having been started by the job.
    """

    def __init__(
        self,
        find: Callable[[], Iterable[psutil.Process]],
        session: int,
        settings: Settings,
        uuids: Iterable[str],
    ) -> None:
        self._find, self._session = find, session
        self._settings, self._uuids = settings, set(uuids)
        self._seen: set[psutil.Process] = set()
        self._all_count_until: float | None = None
        self._on_device: set[int] = set()
        self._read_at = -math.inf

    def command_ended(self, cleanly: bool) -> None:
        if self._all_count_until is None:
            self._all_count_until = time.monotonic() + (0 if cleanly else WARM_UP_SECONDS)

    def everyone(self) -> set[psutil.Process]:
        """All the job's live processes, daemons too. Once seen, one stays known as an orphan."""
        roots = [process for process in (*self._find(), *self._seen) if tree.is_running(process)]
        found = tree.with_descendants(roots)
        # Beneath a runner that this job started are other jobs, which it only submitted.
        self._seen = found - tree.with_descendants(filter(tree.is_admits_own, found))
        return self._seen

    def at_work(self) -> set[psutil.Process]:
        """The processes that the lease must last for: all but the daemons."""
        everyone = self.everyone()
        if self._all_count_until is None or time.monotonic() < self._all_count_until:
            return everyone
        attached = tree.with_descendants(p for p in everyone if tree.in_session(p, self._session))
        if not (detached := everyone - attached):
            return everyone
        pids = self._pids_on_device(again=not attached)
        return everyone & (attached | tree.with_descendants(p for p in detached if p.pid in pids))

    def _pids_on_device(self, again: bool) -> set[int]:
        """The pids that NVML lists on the job's devices: as last read, unless `again`.

        If the driver can't be read, the last answer stands. The next job's live check still keeps
        it off a device that is in use.
        """
        if again and self._uuids and time.monotonic() - self._read_at > _READ_EVERY_SECONDS:
            with contextlib.suppress(AdmitError):
                self._on_device = self._read_pids()
            self._read_at = time.monotonic()
        return self._on_device

    def _read_pids(self) -> set[int]:
        helper = HelperProcess(self._settings)
        try:
            probe = Probe(helper, self._settings)
            others = {device.uuid for device in probe.identify()} - self._uuids
            mine = (device for device in probe.read(skip=others) if device.uuid in self._uuids)
            return {process.pid for device in mine for process in device.processes or ()}
        finally:
            helper.close()
            helper.reap()
