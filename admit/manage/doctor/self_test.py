"""`admit doctor --self-test`: a real CUDA context on each free device, under a lease of it."""

import json
import os
import select
import subprocess
import time

from admit.admission.holder import Holder
from admit.admission.request_context import RequestContext
from admit.admission.waiter import Waiter
from admit.errors import AdmitError, DriverError, Impossible, Unavailable
from admit.gpu.visible import VISIBLE, visible_devices
from admit.machine.machine import Machine
from admit.manage.doctor.cards import states_of
from admit.manage.doctor.findings import OK, PROBLEM, WARNING, Findings
from admit.model.device import Device
from admit.model.request import Request
from admit.model.timings import GRACE_SECONDS
from admit.planner.holdings import FREE
from admit.planner.usage import outside_use
from admit.settings import as_variables
from admit.util.programs import python_command

_START_SECONDS = 60.0
_SHOW_SECONDS = 2.0
_CLEAR_SECONDS = 20.0
_PAUSE = 0.02


def self_test(machine: Machine) -> Findings:
    devices = machine.probe.read()
    states = states_of(machine, devices)
    allowed = visible_devices(os.environ.get(VISIBLE), devices)
    if not (free := [device for device in allowed if states[device.uuid].name == FREE]):
        yield WARNING, "no device is free, so none was tested; try again when one is"
    for device in free:
        name = f"{'simulated ' * bool(machine.settings.simulate)}GPU {device.label}"
        try:
            for level, text in _test_under_lease(machine, device):
                yield level, f"{name}: {text}"
        except (Impossible, Unavailable) as refusal:
            yield WARNING, f"{name} was not tested: {refusal}"
        except AdmitError as error:
            yield PROBLEM, f"{name}: {error}"


def _test_under_lease(machine: Machine, device: Device) -> list[tuple[str, str]]:
    request = Request(devices=(device.label,), max_wait=0, name="self-test")
    with Waiter(machine, request, RequestContext()) as waiter:
        holder = waiter.wait()
    ending = "failed"
    try:
        findings = list(_Trial(machine, holder).run())
        ending = "finished"
        return findings
    finally:
        holder.release(ending)


class _Trial:
    """One context's life on a leased device."""

    def __init__(self, machine: Machine, holder: Holder) -> None:
        self._machine, self._holder = machine, holder
        [self._device] = holder.devices

    def run(self) -> Findings:
        environment = os.environ | as_variables(self._machine.settings) | self._holder.variables
        command = python_command("admit.manage.doctor.cuda_context")
        pipe = subprocess.PIPE
        child = subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, env=environment
        )
        with child:
            try:
                self._holder.keep(lambda ending, why: child.kill())
                self._holder.begin(child.pid)
                self._check_uuid(_uuids_seen_by(child))
                doubt = self._doubt_about_listing(child.pid)
            finally:
                child.kill()
        seconds = self._seconds_to_clear(child.pid)
        listed = "" if doubt else ", NVML shows the process"
        cleared = "" if seconds is None else f", and its memory cleared in {seconds:.2f} s"
        yield OK, f"CUDA opened the leased device{listed}{cleared}"
        if doubt:
            yield WARNING, doubt
        if seconds is None or seconds > GRACE_SECONDS:
            yield (
                WARNING,
                f"memory outlasts a job by over {GRACE_SECONDS:g} s, so --no-wait may be refused "
                "just after one; if it never clears, set max_used",
            )

    def _check_uuid(self, seen: list[str]) -> None:
        leased = [uuid.replace("-", "")[-32:].lower() for uuid in self._device.uuids]
        if len(seen) != 1 or seen[0] not in leased:
            raise DriverError(
                f"with {VISIBLE}={self._holder.variables[VISIBLE]}, CUDA opened {','.join(seen)} "
                f"and not {self._device.uuid}",
                "run jobs with --ids uuid, and report this",
            )

    def _doubt_about_listing(self, pid: int) -> str | None:
        """What admit can't do here, if NVML does not list the context under its own pid."""
        deadline = time.monotonic() + _SHOW_SECONDS
        while pid not in _pids(device := self._read()):
            if time.monotonic() < deadline:
                time.sleep(_PAUSE)
            elif others := _pids(device) - _pids(self._device):
                return (
                    f"NVML shows pid {pid} as {min(others)}, so shares can't be matched to their "
                    "memory; in a container, add --pid=host"
                )
            elif outside_use(device, Request()):
                return "NVML does not list the process, so only memory shows use outside admit"
            else:
                return "NVML shows no sign of the process; start every job through admit here"
        return None

    def _seconds_to_clear(self, pid: int) -> float | None:
        ended_at = time.monotonic()
        while (seconds := time.monotonic() - ended_at) < _CLEAR_SECONDS:
            device = self._read()
            if pid not in _pids(device) and not outside_use(device, self._holder.claim.request):
                return seconds
            time.sleep(_PAUSE)
        return None

    def _read(self) -> Device:
        probe, uuid = self._machine.probe, self._device.uuid
        others = {device.uuid for device in probe.devices} - {uuid}
        device = next((d for d in probe.read(skip=others) if d.uuid == uuid), None)
        if device is None or device.fault:
            raise DriverError("it failed during the test", "run `admit doctor` again to see how")
        return device


def _uuids_seen_by(child: "subprocess.Popen[bytes]") -> list[str]:
    assert child.stdout
    if not select.select([child.stdout], [], [], _START_SECONDS)[0]:
        raise DriverError(f"CUDA did not start within {_START_SECONDS:g} s", "tell an admin")
    for line in child.stdout:
        if line.startswith(b"{"):  # the driver prints warnings of its own
            answer = json.loads(line)
            if "error" in answer:
                raise DriverError(*answer["error"])
            return list(answer["uuids"])
    raise DriverError("the test's process ended as CUDA started", "see whether other programs do")


def _pids(device: Device) -> set[int]:
    return {process.pid for process in device.processes or ()}
