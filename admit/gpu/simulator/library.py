"""A Python stand-in for `libnvidia-ml.so.1`: it finds each call's device and injects faults."""

import ctypes
import importlib
import json
import os
import signal
import time
from collections.abc import Callable
from typing import Any

import pynvml

from admit.gpu.simulator import calls
from admit.gpu.simulator.machine import SimulatedDevice, SimulatedMachine
from admit.gpu.system import System

_ARGUMENT: Any = type(ctypes.byref(ctypes.c_int()))
_FIRST_DRIVER_WITH = {"nvmlDeviceGetMemoryInfo_v2": 510, "RunningProcesses_v3": 510}


class SimulatedSystem(System):
    """The simulated machine's operating system. Processes that it does not name are real ones."""

    def __init__(self, machine: Callable[[], SimulatedMachine]) -> None:
        self._machine = machine

    def program_of(self, pid: int) -> str | None:
        fixed = (p for gpu in self._machine().gpus for p in calls.fixed_processes(gpu))
        names = (str(p["name"]) for p in fixed if p["pid"] == pid and "name" in p)
        return next(names, None) or super().program_of(pid)

    def memory(self) -> tuple[int, int] | None:
        machine = self._machine()
        if total := machine.system["system_memory"]:
            return total, sum(calls.memory_in_use(machine, gpu) for gpu in machine.gpus)
        return None

    def is_wsl(self) -> bool:
        return bool(self._machine().system["wsl"])


class SimulatedLibrary:
    """Takes the place of the C library beneath `pynvml`: each attribute is an NVML function."""

    def __init__(self, address: str) -> None:
        self._address = address
        source = json.loads(address)[0]
        self._file = source if os.path.isabs(source) else None
        self._version: object = None
        self._machine = self._current()
        self.system = SimulatedSystem(self._current)

    def __getattr__(self, name: str) -> Callable[..., int]:
        if name not in calls.CALLS:  # admission never needs these, and starts sooner without
            importlib.import_module("admit.gpu.simulator.monitoring")
        major = self._machine.driver_version.partition(".")[0]
        for ending, first in _FIRST_DRIVER_WITH.items():
            if name.endswith(ending) and major.isdigit() and int(major) < first:
                raise AttributeError(name)  # as for any symbol that a library lacks
        return lambda *arguments: self._call(name, arguments)

    def _call(self, name: str, arguments: tuple[Any, ...]) -> int:
        machine = self._current()
        if machine.call_log:
            with machine.call_log.open("a") as log:
                log.write(f"{name}\n")
        try:
            plain = [self._plain(machine, argument) for argument in arguments]
            gpu = next((a.index for a in plain if isinstance(a, SimulatedDevice)), None)
            if name == "nvmlDeviceGetHandleByIndex_v2":
                gpu = plain[0].value
            self._inject_faults(machine, name, gpu)
            if name not in calls.CALLS:
                return int(pynvml.NVML_ERROR_NOT_SUPPORTED)
            calls.CALLS[name](machine, *plain)
        except calls.Refusal as refusal:
            return refusal.code
        return int(pynvml.NVML_SUCCESS)

    def _current(self) -> SimulatedMachine:
        """The machine, built anew if its file has changed, so that faults can come and go."""
        try:
            status = os.stat(self._file) if self._file else None
        except OSError:
            status = None
        version = (status.st_ino, status.st_mtime_ns, status.st_size) if status else ()
        if version != self._version:
            self._machine, self._version = SimulatedMachine(self._address), version
        return self._machine

    @staticmethod
    def _plain(machine: SimulatedMachine, argument: Any) -> Any:
        """A handle becomes its device, and a reference the thing it refers to."""
        if isinstance(argument, _ARGUMENT):
            return argument._obj
        if isinstance(argument, pynvml.c_nvmlDevice_t):
            return calls.device_of(machine, argument)
        return argument

    @staticmethod
    def _inject_faults(machine: SimulatedMachine, name: str, gpu: int | None) -> None:
        for fault in machine.faults:
            if name.startswith(fault.get("call", "")) and fault.get("gpu", gpu) == gpu:
                time.sleep(fault.get("delay", 0))
                if fault.get("crash"):
                    os.kill(os.getpid(), signal.SIGKILL)
                if fault.get("error"):
                    raise calls.Refusal(fault["error"])
