"""Measuring what a job uses, at little cost and with no lasting hold on the driver.

A helper glances at the cards, and the driver's buffer of samples covers the time in between.
Starting a helper costs CPU, and keeping a forker for them costs memory. So a young job, whose mean
one gap would spoil, keeps a forker. An older one does without, and has only as many glances as a
small part of a core pays for. Submitted jobs of any age share their runner's forker.
"""

import math
import os
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import astuple

from admit.admission.gpu_use import GpuUse
from admit.admission.host_use import HostUse, children_of, is_runnable
from admit.claims.attribution import attribute
from admit.claims.folder import ClaimFolder
from admit.errors import AdmitError, Shortage
from admit.gpu.helper_process import HelperFailed, HelperProcess
from admit.gpu.readings import device_from
from admit.model.claim import Claim
from admit.model.device import Device
from admit.model.usage import Usage
from admit.settings import Settings
from admit.util.reaping import Spent
from admit.util.threads import start_thread

_FIRST_LOOK, _FIRST_GLANCE = 0.1, 1.5
"""A job's age at the first look at its processes, and at the first glance at its cards."""
YOUNG_SECONDS = 900.0
_SHORTEST_PAUSE, _PAUSE_BETWEEN_LOOKS = 0.5, 5.0
_BUFFER_SECONDS = 15.0
"""The driver's samples reach back at least so far."""
_CORE_FOR_LOOKS, _CORE_FOR_GLANCES = 0.0002, 0.0012
_PAUSE_AFTER_A_HANG = 300.0
_NEGLIGIBLE_END = 0.01
"""If no more than this part of a job comes after its latest glance, its end needs none."""
_LAST_GLANCE_SECONDS = 0.5
"""A young job's ending takes a last glance only if the one before was quicker than this."""
_LEAST_PATIENCE = 0.02


class _Glances:
    """Reads one lease's devices, into `use`. Any thread may `interrupt`, or ask `is_at_work`."""

    def __init__(
        self, settings: Settings, claim: Claim, devices: Sequence[Device], began: float
    ) -> None:
        self._settings, self._claim, self._devices, self._began = settings, claim, devices, began
        self._helper = HelperProcess(settings, resident=True)
        self._is_young, self._folder = True, ClaimFolder(settings.lock_dir)
        self.use = GpuUse(claim, began)
        self.due_at = began + _FIRST_GLANCE
        self.quick_until = -math.inf
        """Until when an ending may wait for a glance. The latest must have been quick, and so must
        any that is under way."""
        self.helpers_cpu_seconds = 0.0
        self.usual_seconds = 0.0
        """How long the latest glance took, unless that had to start Python."""

    def glance(self, ended_at: float | None = None) -> None:
        began, cpu_before, was_quick = time.monotonic(), time.thread_time(), self.quick_until > 0
        self.quick_until = began + _LAST_GLANCE_SECONDS if was_quick else -math.inf
        cost, pause, had_forker = 0.0, 0.0, self._helper.has_forker
        try:
            cost = self._read(ended_at)
        except HelperFailed:  # each helper that a hung card traps may stay until a reboot
            pause = _PAUSE_AFTER_A_HANG
        except (AdmitError, ValueError):
            pause = _BUFFER_SECONDS
        now = time.monotonic()
        age, is_quick = now - self._began, not pause and now - began < _LAST_GLANCE_SECONDS
        self.usual_seconds = now - began if had_forker else 0.0
        self.quick_until = math.inf if is_quick and age < YOUNG_SECONDS else -math.inf
        if age < YOUNG_SECONDS:
            self._helper.rest()
            self.due_at = now + (pause or min(max(age / 3, _SHORTEST_PAUSE), _BUFFER_SECONDS))
            return
        self.close()
        self._helper = HelperProcess(self._settings) if self._is_young else self._helper
        self._is_young = False
        self.helpers_cpu_seconds += cost
        paid_for = (cost + time.thread_time() - cpu_before) / _CORE_FOR_GLANCES
        # An uneven pace can't keep in step with a job's own rhythm.
        unevenly = min(paid_for * (0.8 + os.urandom(1)[0] / 640), age / 10)
        self.due_at = now + (pause or max(unevenly, _BUFFER_SECONDS))

    def is_at_work(self) -> bool:
        """Whether its helper has or wants a CPU. One that waits for a hung driver does not."""
        pid = self._helper.pid
        return bool(pid) and any(map(is_runnable, [pid, *children_of(pid)]))

    def interrupt(self) -> None:
        self._helper.interrupt()

    def close(self) -> None:
        self._helper.close()
        self._helper.reap()
        self._folder.close()

    def _read(self, ended_at: float | None) -> float:
        """Returns the CPU time that the helper has taken since it started."""
        since, cards = self.use.sampled_to, []
        for device in self._devices:
            slots = None if device.slot is None else [device.slot]
            cards.append(self._helper.call("load", device.index, slots, since))
        # The claims are read last, so that each process seen has its lease among them.
        own, now = self._claim, ended_at or time.monotonic()
        held = self._folder.scan(with_waiters=False).held
        others = [c for c in held if c.holds_lease and c.id not in (own.id, *own.ancestors)]
        for wanted, card in zip(self._devices, cards, strict=True):
            found = [reading for reading in card["devices"] if reading.get("uuid") == wanted.uuid]
            devices = [device_from(reading, self._settings) for reading in found]
            beside = [c for c in others if c.covers(wanted.uuid) and own.id not in c.ancestors]
            for device in attribute(devices, [own, *others]):
                self.use.add(device, card["samples"], beside, now, has_ended=bool(ended_at))
        return float(cards[-1]["cpu_seconds"])


class Meter:
    """Measures one job, on its thread `meter`, from its making until `finish`.

    Any thread may call `follow` and `finish`. With no thread to be had, it knows only what
    `finish` is told. `tell` gets the figures so far whenever they have changed enough.
    """

    def __init__(
        self,
        settings: Settings,
        pid: int,
        claim: Claim | None = None,
        devices: Sequence[Device] = (),
        tell: Callable[[Usage], None] = lambda usage: None,
    ) -> None:
        self._began, self._tell = time.monotonic(), tell
        self._processes, self._is_this_process = HostUse(pid), pid == os.getpid()
        if self._is_this_process:
            self._processes.start_from_now()
        self._glances = _Glances(settings, claim, devices, self._began) if claim else None
        self._ended_at, self._wants_last_glance = math.inf, False
        self._over, self._is_done = threading.Event(), threading.Event()
        self._result: Usage | None = None
        self._thread_id = 0
        try:
            start_thread("meter", self._run)
        except Shortage:
            self._is_done.set()

    def follow(self, pids: Iterable[int]) -> None:
        """Count these processes, which the job's command has left running."""
        self._processes.follow(pids)

    def finish(self, spent: Spent | None = None) -> Usage:
        """The figures of the whole job, given the kernel's count. Only the first call counts."""
        if self._result:
            return self._result
        now, glances = time.monotonic(), self._glances
        if glances:
            is_negligible = now - glances.use.sampled_to < (now - self._began) * _NEGLIGIBLE_END
            self._wants_last_glance = now < glances.quick_until and not is_negligible
        self._ended_at = now
        self._over.set()
        if glances and not self._wants_last_glance:
            glances.interrupt()  # one that hangs would keep the thread from its last look
        if glances and self._wants_last_glance:
            self._await_last_glance(glances)
        elif self._is_this_process:
            self._is_done.wait(_LAST_GLANCE_SECONDS)
        self._result = self._figures(now, spent)
        if glances:
            glances.interrupt()
        return self._result

    def _await_last_glance(self, glances: _Glances) -> None:
        """Wait for as long as a glance usually takes, and beyond that only for want of a CPU."""
        patience = max(glances.usual_seconds * 1.5, _LEAST_PATIENCE)
        idle_seconds, step = 0.0, _LEAST_PATIENCE / 4
        deadline = self._ended_at + _LAST_GLANCE_SECONDS
        while idle_seconds < patience and time.monotonic() < deadline:
            if self._is_done.wait(step):
                return
            # Steps are counted, not time, since one look can miss a question on its way.
            is_at_work = glances.is_at_work() or is_runnable(self._thread_id)
            idle_seconds = 0.0 if is_at_work else idle_seconds + step

    def _run(self) -> None:
        self._thread_id = threading.get_native_id()
        glances, told, look_at = self._glances, Usage(), self._began + _FIRST_LOOK
        glanced_at, tell_at = self._began, self._began + _FIRST_GLANCE
        try:
            while True:
                due_at = min(look_at, glances.due_at) if glances else look_at
                if self._over.wait(due_at - time.monotonic()):
                    break
                if time.monotonic() >= look_at:
                    look_at = self._look()
                if glances and time.monotonic() >= glances.due_at:
                    glances.glance()
                    glanced_at = time.monotonic()
                now = time.monotonic()
                if now >= tell_at and _is_news(figures := self._figures(glanced_at), told):
                    self._tell(told := figures)
                    tell_at = now + max((now - self._began) / 50, 1.0)
            if self._is_this_process:  # for which the kernel gives no count
                self._look()
            if glances and self._wants_last_glance and not self._result:
                glances.glance(self._ended_at)
        finally:
            self._is_done.set()
            if glances:
                glances.close()

    def _look(self) -> float:
        """Look at the job's processes, and return when to do so again."""
        before = time.thread_time()
        self._processes.look()
        paid_for = (time.thread_time() - before) / _CORE_FOR_LOOKS
        age = (now := time.monotonic()) - self._began
        return now + min(max(paid_for, _PAUSE_BETWEEN_LOOKS), max(age / 2, _FIRST_LOOK))

    def _figures(self, glanced_at: float, spent: Spent | None = None) -> Usage:
        """They are rounded to fewer digits than Redis's JSON keeps."""
        processes, glances = self._processes, self._glances
        cpu, memory, load = processes.cpu_seconds, processes.peak_bytes, None
        if spent:
            cpu, memory = max(cpu or 0.0, spent.cpu_seconds), max(memory, spent.peak_bytes)
        if glances:
            load = glances.use.utilization(glanced_at)
            if cpu and self._is_this_process:  # whose children the helpers were
                cpu = max(cpu - glances.helpers_cpu_seconds, 0.0)
        return Usage(
            gpu_memory_peak_bytes=glances.use.peak_bytes(glanced_at) if glances else None,
            gpu_utilization_ratio=None if load is None else round(load, 3),
            host_memory_peak_bytes=memory or None,
            cpu_seconds=None if cpu is None else round(cpu, 2),
        )


def _is_news(figures: Usage, told: Usage) -> bool:
    """Whether they have changed enough to tell. Each telling lengthens the claim's file."""
    relative, absolute = (0.02, 0, 0.02, 0.1), (0, 0.01, 0, 0.1)
    return any(
        new != old if None in (new, old) else not math.isclose(new, old, rel_tol=part, abs_tol=step)
        for new, old, part, step in zip(
            astuple(figures), astuple(told), relative, absolute, strict=True
        )
    )
