"""Which processes make up a job.

Launchers like torchrun give each worker a session of its own, and so does a daemon. Such a process
is the job while the command runs, while admit ends the job, and while it is on the job's devices.
Once the command has ended, it may also be loading, and so counts until it has been quiet for a
minute. Only then is it taken for a daemon.
"""

import contextlib
import math
import re
import time
from collections.abc import Callable, Iterable

import psutil

from admit.admission.holder import Holder
from admit.errors import AdmitError
from admit.gpu.helper_process import HelperProcess
from admit.gpu.probe import Probe
from admit.job import tree
from admit.settings import Settings

WARM_UP_SECONDS = 60.0
_QUIET = 0.01
"""The part of a core under which processes are not loading anything."""
_READ_EVERY_SECONDS = 2.0
# Common commands leave these behind, and none would ever use a card.
_DAEMONS = re.compile(r"ssh(-agent)?|gpg-agent|dirmngr|keyboxd|dbus-.*|sccache|git(-.*)?")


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
        self._may_load_until: float | None = None
        self._cpu_seconds: float | None = None
        """What the detached processes had used when their present minute began."""
        self._on_device: set[int] = set()
        self._read_at = -math.inf

    def command_ended(self, cleanly: bool) -> None:
        if self._may_load_until is None:
            may_load = self._uuids or not cleanly
            self._may_load_until = time.monotonic() + (WARM_UP_SECONDS if may_load else 0)

    def everyone(self) -> set[psutil.Process]:
        """All the job's live processes, daemons too. Once seen, one stays known as an orphan."""
        roots = [process for process in (*self._find(), *self._seen) if tree.is_running(process)]
        found = tree.with_descendants(roots)
        # Beneath a runner that this job started are other jobs, which it only submitted.
        self._seen = found - tree.with_descendants(filter(tree.is_admits_own, found))
        return self._seen

    def daemons(self) -> set[psutil.Process]:
        """What is left of the job once `left_running` has found nothing to wait for.

        Each must have been there at that look too. A helper of admit's own lacks its command line
        while it starts or exits, so one look can take it for the job's.
        """
        before = self._seen
        return before & self.everyone()

    def left_running(
        self, cleanly: bool, is_being_ended: bool, holder: Holder | None
    ) -> set[psutil.Process]:
        """The processes that the job must wait for, now that its command has ended.

        The holder is told of them, so that its stand-in could go on waiting.
        """
        self.command_ended(cleanly)
        left = self.everyone() if is_being_ended else self.at_work()
        if holder:
            holder.command_ended("finished" if cleanly else "failed", (p.pid for p in left))
        return left

    def at_work(self, with_loading: bool = True) -> set[psutil.Process]:
        """The processes that the lease must last for: all but the daemons."""
        everyone = self.everyone()
        if self._may_load_until is None:
            return everyone
        attached = tree.with_descendants(p for p in everyone if tree.in_session(p, self._session))
        if not (detached := {p for p in everyone - attached if not _DAEMONS.fullmatch(_name(p))}):
            return everyone & attached
        if with_loading and self._may_be_loading(detached):
            return everyone & attached | detached
        pids = self._pids_on_device(again=not attached)
        return everyone & (attached | tree.with_descendants(p for p in detached if p.pid in pids))

    def _may_be_loading(self, detached: set[psutil.Process]) -> bool:
        assert self._may_load_until is not None
        now = time.monotonic()
        if self._cpu_seconds is None:
            self._cpu_seconds = sum(map(_cpu_seconds, detached))
        elif now >= self._may_load_until and self._uuids:
            before, self._cpu_seconds = self._cpu_seconds, sum(map(_cpu_seconds, detached))
            if self._cpu_seconds - before > _QUIET * WARM_UP_SECONDS:
                self._may_load_until = now + WARM_UP_SECONDS
        return now < self._may_load_until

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


def _name(process: psutil.Process) -> str:
    with contextlib.suppress(psutil.Error):
        return process.name()
    return ""


def _cpu_seconds(process: psutil.Process) -> float:
    """Its own, and those of the children that it has waited for."""
    with contextlib.suppress(psutil.Error):
        return float(sum(process.cpu_times()[:4]))
    return 0.0
