"""`admit forget`: retiring a host from the pool.

A name is no identity, so what goes is decided by the cards: a machine that reports under a new
name keeps its leases and drains, and so does a namesake.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from admit.claims import forgotten as local_notices
from admit.errors import AdmitError, BadRequest
from admit.machine.machine import Machine
from admit.machine.permissions import require_admin_if_any
from admit.manage import drains
from admit.manage.cancel import live_claims
from admit.model.claim import Claim
from admit.model.device import identified_gpus
from admit.model.readings import Published
from admit.model.runner_notice import RunnerNotice
from admit.store import forgotten
from admit.store.cards import read_stays
from admit.store.fleet import Fleet, own_name
from admit.store.host_drains import HostDrains, drained_hosts, drop_stale_notes
from admit.store.jobs import JobStore, read_runners
from admit.util.parsing import host_meant, named, parse_label
from admit.util.text import counted, quoted
from admit.util.units import format_duration
from admit.views.fleet import known_hosts

_MOST_HOSTS_NAMED = 20
_MOST_IDS_NAMED = 5


@dataclass(frozen=True)
class _Retiree:
    """The machine that was published under a name, set against those that still report."""

    name: str
    """As it has it for itself, less any suffix of a namesake's."""
    gpus: tuple[str, ...]
    devices: frozenset[str]
    """Like `gpus`, empty if Redis has no readings of it."""
    heard: frozenset[str]
    """The UUIDs of every card and device whose host reports."""
    has_live_namesake: bool

    @staticmethod
    def among(published: Mapping[str, Published], shown: str) -> "_Retiree":
        readings = published[shown].readings
        devices = readings.devices if readings else ()
        live = {name: host.fresh.devices for name, host in published.items() if host.fresh}
        return _Retiree(
            name=own_name(shown),
            gpus=identified_gpus(devices),
            devices=frozenset(device.uuid for device in devices),
            heard=frozenset(u for own in live.values() for d in own for u in (d.uuid, d.gpu)),
            has_live_namesake=own_name(shown) in map(own_name, live),
        )

    def runs(self, host: str) -> bool:
        """Whether a live process that gives this host name keeps it from being retired."""
        return host == self.name and not self.has_live_namesake and not self._is_heard(self.gpus)

    def has_claim(self, claim: Claim) -> bool:
        if self._is_heard(claim.devices):
            return False
        return self.runs(claim.host) or not self.devices.isdisjoint(claim.devices)

    def has_drain(self, drain: Claim) -> bool:
        if self.has_live_namesake and not drain.hardware.gpus:
            return False
        return not self._is_heard(drain.hardware.gpus or self.gpus)

    def has_runner(self, runner: RunnerNotice) -> bool:
        return runner.host == self.name and not self.has_live_namesake

    def _is_heard(self, uuids: Sequence[str]) -> bool:
        return bool(uuids) and self.heard.issuperset(uuids)


def forget_host(machine: Machine, host: str, reason: str | None, unlisted: bool) -> None:
    """With `unlisted`, a name that the pool doesn't have is taken as typed."""
    typed = named("HOST", parse_label, host)
    reason = named("--reason", parse_label, reason or "")
    if not typed:
        raise BadRequest("HOST is empty", "name the machine to retire")
    if machine.has_redis:
        require_admin_if_any(machine, "forget a host")
        _forget_in_pool(machine, typed, reason, unlisted)
    else:
        _end_alerts(machine, typed)


def _end_alerts(machine: Machine, host: str) -> None:
    """With no Redis only Prometheus remembers a host, and this one's exporter can tell it."""
    if host.lower() == machine.settings.host.lower():
        raise BadRequest(
            f"{machine.settings.host} is this machine, and there is no Redis",
            "run this on another whose exporter goes on",
        )
    local_notices.note_forgotten(machine.folder, host)
    machine.say(
        f"with no Redis, the exporter here tells Prometheus to forget {host}; "
        "if its alerts go on for two minutes, check the name against theirs"
    )


def _forget_in_pool(machine: Machine, typed: str, reason: str, unlisted: bool) -> None:
    """Each step is safe to repeat, and the readings go last, so a failure can be made good."""
    connection, fleet = machine.connection, Fleet(machine.connection)
    all_runners = read_runners(connection)
    shown = _find_host(machine, typed, all_runners, unlisted)
    published = fleet.read(sorted({shown, *fleet.hosts()}))
    if fresh := published[shown].fresh:
        raise AdmitError(
            f"the exporter on {shown} still reports",
            f"stop it, and repeat this {format_duration(fresh.fresh_for)} later",
        )
    retiree = _Retiree.among(published, shown)
    runners = list(filter(retiree.has_runner, all_runners))
    _require_no_work(machine, retiree, runners)

    filed = HostDrains(connection, retiree.name).among(published[shown].drains, retiree.gpus)
    ended = list(filter(retiree.has_drain, filed))
    for drain in ended:
        drains.undrain(machine, drain, "its host was forgotten")
    drop_stale_notes(connection)
    silent = [runner for runner in runners if runner.is_silent]
    for runner in silent:
        JobStore(connection, runner.user).leave(runner.id)
    if not retiree.has_live_namesake:  # Prometheus and submitted jobs know the two by one name
        forgotten.note_forgotten(connection, retiree.name)
    machine.registry.record("forget", shown + f": {reason}" * bool(reason))
    fleet.forget(shown)

    machine.say(f"forgot {shown}" + f", and ended {counted(len(ended), 'drain')}" * bool(ended))
    if users := sorted({runner.user for runner in silent if runner.queued or runner.running}):
        machine.say(
            f"submitted jobs of {', '.join(users)} were left there; "
            "`admit jobs` shows each user theirs, and `admit cancel ID --force` ends one"
        )


def _find_host(
    machine: Machine, typed: str, runners: Sequence[RunnerNotice], unlisted: bool
) -> str:
    """The name that was meant. One that was forgotten already is found, and not suggested."""
    connection = machine.connection
    known = {*known_hosts(machine), *drained_hosts(connection), *(r.host for r in runners)}
    counted_hosts = (stay.host for stay in read_stays(connection))
    names = {*known, *forgotten.read_forgotten(connection), *counted_hosts}
    if typed in names or unlisted or machine.registry.drains(typed):
        return typed
    if name := host_meant(typed, names):
        return name
    listed = sorted(known)
    choices = ", ".join(listed[:_MOST_HOSTS_NAMED]) + ", ..." * (len(listed) > _MOST_HOSTS_NAMED)
    raise BadRequest(
        f"the pool has no host named {quoted(typed)}" + f", only {choices}" * bool(listed),
        "for one that has been silent for over a week, add --unlisted",
    )


def _require_no_work(machine: Machine, retiree: _Retiree, runners: Sequence[RunnerNotice]) -> None:
    if claims := list(filter(retiree.has_claim, live_claims(machine))):
        leases = sum(not claim.waiting for claim in claims)
        what = counted(leases, "lease") if leases else counted(len(claims), "waiter")
        ids = " ".join(claim.id for claim in claims[:_MOST_IDS_NAMED])
        raise AdmitError(
            f"{retiree.name} still has {what}",
            f"let that work end, or run `admit cancel {ids} --force`",
        )
    if users := sorted({r.user for r in runners if not r.is_silent and retiree.runs(r.host)}):
        raise AdmitError(
            f"{retiree.name} still holds submitted jobs of {', '.join(users)}",
            "let them end, or have them cancelled",
        )
