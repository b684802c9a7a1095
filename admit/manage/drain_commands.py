"""`admit drain` and `admit undrain`: from what a person typed to the drains that it means."""

import contextlib
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from admit.errors import AdmitError, BadRequest, DriverError
from admit.machine.machine import Machine
from admit.machine.permissions import require_admin, require_admin_if_any
from admit.machine.rules import read_policy
from admit.manage import drains, maintenance
from admit.manage.calendar import end_booking
from admit.manage.cancel import live_claims
from admit.model.booking_words import describe_times
from admit.model.claim import FOREVER, Hardware
from admit.model.code import some_of
from admit.model.device import Device, identified_gpus
from admit.model.request import parse_candidates
from admit.planner.calendar import blockers
from admit.planner.holdings import is_drained_by
from admit.util.moments import parse_begin
from admit.util.parsing import host_meant, named, parse_label
from admit.util.text import choose_from, counted, quoted
from admit.util.users import current_user
from admit.views import fleet

_MOST_HOSTS_NAMED = 10


@dataclass(frozen=True)
class Target:
    """The host and the devices that one `admit drain` or `admit undrain` is about."""

    host: str
    names: tuple[str, ...]
    """Devices as typed; none for the whole host."""
    reason: str | None

    @staticmethod
    def parse(
        machine: Machine, host: str | None, devices: Sequence[str], reason: str | None
    ) -> "Target":
        # An unset shell variable must not widen a drain to the whole host, or move it to this one.
        names = named("--devices", parse_candidates, devices) if devices else ()
        if host is not None and not host.strip():
            raise BadRequest("--host is empty", "name a machine, or leave it out for this one")
        reason = named("--reason", parse_label, reason or "") or None
        typed = named("--host", parse_label, host or machine.settings.host)
        return Target(find_host(machine, typed), names, reason)

    def __str__(self) -> str:
        return f"GPU {','.join(self.names)} of {self.host}" if self.names else self.host


def take_out(machine: Machine, target: Target) -> None:
    require_admin_if_any(machine, "drain")
    devices = _devices(machine, target.host)
    host, gpus = _own_name(machine, target), identified_gpus(devices)
    earlier = drains.drains_of(machine, host, gpus)
    names: Sequence[str | None] = drains.stable_names(target.names, devices, target.host)
    made = [drains.drain(machine, host, name, target.reason, gpus=gpus) for name in names or [None]]
    is_admin = read_policy(machine).is_admin(current_user())
    for old in earlier:  # draining again changes the reason
        may_replace = (old.user == current_user() or is_admin) and not old.hardware.fault
        if may_replace and any(old.request.devices == new.request.devices for new in made):
            drains.undrain(machine, old, "replaced")

    if target.host != machine.settings.host:
        machine.say(f"drained {target}; jobs that run there will finish")
        return
    uuids = {device.uuid for device in devices if any(is_drained_by(device, new) for new in made)}
    held = (claim for claim in machine.folder.scan().held if claim.holds_lease)
    left = [c for c in held if not c.parent and not uuids.isdisjoint(c.devices)]
    machine.say(f"drained {target}" + f"; {counted(len(left), 'lease')} left to end" * bool(left))


def take_out_for(machine: Machine, target: Target, begin: str | None, until: str | None) -> None:
    """Drain between two times as typed. By default that is from now, and with no end."""
    begins_at = named("--begin", parse_begin, begin).at if begin is not None else time.time()
    after = datetime.fromtimestamp(begins_at)
    ends_at = FOREVER
    if until is not None:
        ends_at = named("--until", lambda typed: parse_begin(typed, after), until).at
    begins_at, ends_at = math.floor(begins_at), math.floor(ends_at)
    require_admin_if_any(machine, "drain")
    devices = _devices(machine, target.host)
    host, hardware = _own_name(machine, target), Hardware(identified_gpus(devices))
    names: Sequence[str | None] = drains.stable_names(target.names, devices, target.host)
    times = dict.fromkeys(("since", "started_at", "begins_at"), begins_at) | {"until": ends_at}
    windows = [
        drains.new_drain(machine, host, name, target.reason, hardware).changed(**times)
        for name in names or [None]
    ]
    maintenance.schedule(machine, windows, devices)
    machine.say(f"{target} is {describe_times(windows[0])}; only work that is gone by then starts")
    holders = [claim for claim in live_claims(machine) if claim.is_started and not claim.is_booking]
    there = {c.id: c for window in windows for c in blockers(window, devices, holders, time.time())}
    if there:
        machine.say(f"{some_of(sorted({c.who for c in there.values()}))} may still be there")


def put_back(machine: Machine, target: Target) -> None:
    """End the drains that are in force or, if there are none, those that are to come."""
    require_admin_if_any(machine, "undrain")
    devices = _devices(machine, target.host)
    host, gpus, now = _own_name(machine, target), identified_gpus(devices), time.time()
    windows = [claim for claim in maintenance.bookings_of(machine, host, gpus) if claim.is_drain]
    found = drains.drains_of(machine, host, gpus) + [c for c in windows if c.since <= now]
    to_come = [claim for claim in windows if claim.since > now]
    if target.names:
        if any(claim.request.devices is None for claim in found):
            raise AdmitError(f"all of {target.host} is drained", "undrain it with no --devices")
        found = drains.drains_named(found, target.names, devices, target.host)
        to_come = drains.drains_named(to_come, target.names, devices, target.host)
    found, to_come, is_called_off = found or to_come, to_come if found else [], not found
    in_a_pool = (claim for claim in found if claim.namespace and not claim.hardware.fault)
    if others := [claim.user for claim in in_a_pool if claim.user != current_user()]:
        require_admin(machine, f"end {others[0]}'s drain")
    for claim in found:
        if claim.is_booking:
            end_booking(machine, claim)
        else:
            drains.undrain(machine, claim, target.reason)
    outcome = "will not be drained" if is_called_off else "is back in service"
    machine.say(f"{target} {outcome}" if found else f"{target} was not drained")
    if to_come:
        machine.say(f"it is still to be {describe_times(to_come[0])}; repeat this to call that off")


def _own_name(machine: Machine, target: Target) -> str:
    """The name that the target host has for itself, less any suffix of a namesake's."""
    if target.host == machine.settings.host:
        return target.host
    from admit.store.fleet import own_name

    return own_name(target.host)


def find_host(machine: Machine, typed: str) -> str:
    """The known host that a typed name means. A slip would leave the one meant in service."""
    if typed.lower() == machine.settings.host.lower():
        return machine.settings.host
    known = sorted(fleet.known_hosts(machine))
    if typed in known or machine.registry.drains(typed):
        return typed
    if name := host_meant(typed, known):
        return name
    if typed in machine.settings.hosts:  # Redis knows no idle host that has no exporter
        return typed
    hint = f" ({choose_from(typed, known)})" if 0 < len(known) <= _MOST_HOSTS_NAMED else ""
    raise AdmitError(
        f"no host named {quoted(typed)} has an exporter or a job now{hint}",
        "run this there, or add it to the setting hosts",
    )


def _devices(machine: Machine, host: str) -> list[Device]:
    """A host's devices, or none if they can't be read: a broken driver must allow a drain."""
    if host != machine.settings.host:
        return fleet.devices_of(machine, host)
    with contextlib.suppress(DriverError):
        return machine.probe.identify()
    return []
