"""The `claims` source: the claim folder, joined with the latest of the other two sources."""

import functools
import time
from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import admit
from admit.claims.attribution import attribute
from admit.claims.folder import FolderScan
from admit.claims.forgotten import read_forgotten
from admit.machine.fair_share import with_standings
from admit.machine.machine import Machine
from admit.machine.strangers import find_strangers
from admit.model.claim import Claim
from admit.model.device import Device
from admit.model.policy import Policy
from admit.model.readings import Activity, KeptDevice, LeaseObservation, Readings, Stranger
from admit.model.sweep import SweepProgress
from admit.planner.calendar import is_on
from admit.planner.holdings import BUSY, FREE, Holdings, State
from admit.planner.plan import plan
from admit.sweep.progress import active_sweeps
from admit.views import describe
from admit.views.recent_use import RecentUse, describe_recent_use, host_policy
from admit.views.runners import local_runners
from admit.views.schema import BookingStatus, LeaseStatus, RunnerStatus
from admit_exporter.accounting.accounts import Accounts, Totals
from admit_exporter.accounting.process_owners import Use, use_of
from admit_exporter.options import Options
from admit_exporter.sources.folder_watch import FolderWatch
from admit_exporter.sources.nvml import Gpus, XidCount
from admit_exporter.sources.redis import RedisReading
from admit_exporter.sources.xid_guard import XidGuard

_MOST_UNREGISTERED_WAITERS = 100


class Held(NamedTuple):
    """One lease on one of its devices."""

    claim: Claim
    status: LeaseStatus
    observation: LeaseObservation


class Occupancy(NamedTuple):
    """One device: its state, whose processes are on it, and its leases."""

    device: Device
    state: State | None
    """None for a leased device that NVML doesn't list."""
    share_room: int | None
    """As `Holdings.share_room` has it, so whether or not the device is kept."""
    use: Use
    strangers: list[Stranger]
    leases: list[Held]
    booked_from: float | None
    """When its next booking or maintenance window begins."""


@dataclass(frozen=True)
class ClaimsReading:
    """One reading of the `claims` source."""

    devices: Sequence[Occupancy]
    waiters: Sequence[Claim]
    kept_for: Mapping[str, Claim]
    """The waiter for which each kept device is kept, by UUID."""
    bookings: Sequence[BookingStatus]
    policy: Policy
    """The rules in force on this host."""
    runners: Sequence[RunnerStatus]
    totals: Totals
    sweeps: Sequence[SweepProgress]
    """With no Redis."""
    recent_use: Sequence[RecentUse]
    """With no Redis."""
    forgotten: Mapping[str, float]
    """With no Redis."""
    readings: Readings
    measured: Mapping[str, Activity]
    is_drained_and_empty: bool
    """Whether the whole host is drained, and its last lease has ended."""


def _waiting_for_devices(waiters: Sequence[Claim], calendar: Sequence[Claim]) -> list[Claim]:
    """A request in a booking counts as waiting only from that booking's beginning."""
    begins = {claim.id: claim.since for claim in calendar}
    found = (
        replace(claim, since=max(claim.since, begins[claim.parent]))
        if claim.parent in begins
        else claim
        for claim in waiters
    )
    return [claim for claim in found if claim.parent not in begins or claim.since <= time.time()]


class ClaimsReader:
    """Reads the claim folder, keeps the accounts and acts on XIDs, on its source's thread."""

    def __init__(self, machine: Machine, options: Options, endings: deque[Claim]) -> None:
        self._machine, self._options, self._endings = machine, options, endings
        self._started_at = time.time()
        self._accounts = Accounts(options, self._started_at)
        self._guard = XidGuard(machine, options.critical_xids)
        self._visitors: dict[str, Claim] = {}
        """The leases from other claim folders."""
        self._has_inherited = False

    @functools.cached_property
    def _watch(self) -> FolderWatch:
        return FolderWatch(self._machine.folder, self._accounts)

    def glance(self) -> None:
        self._watch.glance()

    def read(
        self, gpus: Gpus, xids: Mapping[tuple[str, int], XidCount], from_redis: RedisReading | None
    ) -> ClaimsReading:
        folder = self._machine.folder
        folder.open()  # again, in case it has been deleted
        endings = [self._endings.popleft() for _ in range(len(self._endings))]
        scan = self._watch.scan()
        known = {*scan.holders, *scan.dead, *(claim.id for claim in scan.calendar)}
        elsewhere = [
            claim for claim in (from_redis.elsewhere if from_redis else ()) if claim.id not in known
        ]
        if self._guard.act(gpus, xids, scan.held + elsewhere):
            scan = self._watch.scan()
        holders = scan.held + [claim for claim in elsewhere if not claim.waiting]
        foreign_waiters = [claim for claim in elsewhere if claim.waiting]
        waiters = folder.live_waiters(scan) + foreign_waiters

        # Keep only this machine's endings: one with the same name writes to the same stream.
        mine = {uuid for device in gpus.devices for uuid in (device.uuid, device.gpu)}
        ours = [c for c in endings if not mine or not mine.isdisjoint(c.devices)]
        self._take_endings(ours, scan.holders)
        if from_redis:
            self._take_from_redis(from_redis)
        work = {uuid: spans for card in gpus.cards for uuid, spans in card.work.items()}
        self._accounts.count(work, gpus.began_at)

        # With no word from Redis, waiters too go by the rules that the host remembers.
        policy = from_redis.policy if from_redis else self._machine.rules.latest().policy
        stale, host = from_redis.stale if from_redis else {}, self._machine.settings.host
        devices = self._occupancy(gpus.devices, holders, scan.booked, stale)
        kept_for = self._kept_for(devices, holders + waiters, scan, policy, foreign_waiters)
        readings = self._readings(gpus, devices, scan.held, waiters, from_redis)
        kept = tuple(KeptDevice(uuid, keeper.id) for uuid, keeper in kept_for.items())
        strangers = tuple(stranger for occupancy in devices for stranger in occupancy.strangers)
        return ClaimsReading(
            devices=devices,
            waiters=_waiting_for_devices(waiters, scan.calendar),
            kept_for=kept_for,
            bookings=describe.bookings(host, scan.calendar, gpus.devices, holders, time.time()),
            policy=policy,
            runners=local_runners(self._machine, from_redis.runners if from_redis else ()),
            totals=self._accounts.totals(time.time()),
            sweeps=[] if self._machine.has_redis else active_sweeps(self._machine),
            recent_use=[] if self._machine.has_redis else self._recent_use(scan, waiters),
            forgotten={} if self._machine.has_redis else read_forgotten(folder),
            readings=replace(readings, kept=kept, strangers=strangers),
            measured=self._accounts.measured(),
            is_drained_and_empty=not any(claim.holds_lease for claim in holders)
            and any(c.is_drain and c.request.devices is None for c in holders),
        )

    def _take_endings(self, endings: Sequence[Claim], alive: Mapping[str, object]) -> None:
        for claim in endings:
            if claim.ended == "expired" and claim.id in alive:
                continue  # only its key lapsed: the job still has its devices
            if (claim.ended_at or 0) < self._started_at:
                self._accounts.recall_loss(claim)
            else:
                self._accounts.end(claim)

    def _take_from_redis(self, from_redis: RedisReading) -> None:
        """Count the leases of other claim folders, and go on from an earlier exporter's figures."""
        now = time.time()
        visitors = {c.id: c for c in from_redis.elsewhere if c.holds_lease and c.is_started}
        for claim_id in self._visitors.keys() - visitors.keys():
            self._accounts.end(replace(self._visitors[claim_id], ended_at=now))
        for claim_id in visitors.keys() - self._visitors.keys():
            self._accounts.reopen(visitors[claim_id], now)
            self._accounts.begin(visitors[claim_id])
        self._visitors = visitors
        if from_redis.inherited is not None and not self._has_inherited:
            self._has_inherited = True
            for claim_id, measured in from_redis.inherited.items():
                self._accounts.inherit(claim_id, measured)

    def _occupancy(
        self,
        devices: Sequence[Device],
        holders: Sequence[Claim],
        booked: Sequence[Claim],
        stale: Mapping[str, str],
    ) -> list[Occupancy]:
        now = time.time()
        leases_on: defaultdict[str, list[Claim]] = defaultdict(list)
        for claim in holders:
            for uuid in claim.devices if claim.holds_lease else ():
                leases_on[uuid].append(claim)
        devices = attribute(devices, holders)
        holdings = Holdings(devices, holders)
        states = holdings.states()
        unlisted = [Device(uuid, -1) for uuid in sorted(leases_on.keys() - states.keys())]
        found = []
        for device in (*devices, *unlisted):
            state, leases = states.get(device.uuid), leases_on[device.uuid]
            room = holdings.share_room(device.uuid) if state else None
            strangers = find_strangers([device], holders)
            use = use_of(device, holders, strangers, busy=state is not None and state.name == BUSY)
            held = [self._held(claim, device, stale.get(claim.id), now) for claim in leases]
            begins = (claim.begins_at for claim in booked if state and is_on(claim, device))
            found.append(Occupancy(device, state, room, use, strangers, held, next(begins, None)))
        return found

    def _kept_for(
        self,
        occupancies: Sequence[Occupancy],
        claims: Sequence[Claim],
        scan: FolderScan,
        policy: Policy,
        foreign_waiters: Sequence[Claim],
    ) -> dict[str, Claim]:
        # A long queue takes time to plan, and is usually on a host with nothing free.
        if not any(o.state and o.state.name == FREE for o in occupancies):
            return {}
        devices = [occupancy.device for occupancy in occupancies if occupancy.state]
        policy = with_standings(self._machine.folder, scan, policy, foreign_waiters)
        return plan(devices, claims, policy, time.time(), scan.booked).kept_for

    def _recent_use(self, scan: FolderScan, waiters: Sequence[Claim]) -> list[RecentUse]:
        claims = *waiters, *(claim for claim in scan.held if claim.holds_lease)
        return describe_recent_use(host_policy(self._machine, scan), {c.user for c in claims})

    def _held(self, claim: Claim, device: Device, stale: str | None, now: float) -> Held:
        pids = tuple(p.pid for p in device.processes or () if p.claim == claim.id)
        since, seconds = self._accounts.idleness(claim.id, device.uuid, now) or (None, None)
        idle = (seconds or 0) >= self._options.idle_after
        observation = LeaseObservation(claim.id, device.uuid, pids, since, seconds, idle)
        return Held(claim, describe.lease(claim, device, stale, observation), observation)

    def _readings(
        self,
        gpus: Gpus,
        devices: Sequence[Occupancy],
        holders: Sequence[Claim],
        waiters: Sequence[Claim],
        from_redis: RedisReading | None,
    ) -> Readings:
        """What to publish to Redis for `admit status --all`."""
        settings, namespace = self._machine.settings, self._machine.namespace
        orphans = {
            key
            for key, why in (from_redis.stale if from_redis else {}).items()
            if why == "orphaned"
        }
        leases = [
            c for c in holders if c.holds_lease and (c.namespace != namespace or c.id in orphans)
        ]
        unlisted = [c for c in waiters if c.namespace != namespace][:_MOST_UNREGISTERED_WAITERS]
        return Readings(
            host=settings.host,
            devices=tuple(device for card in gpus.cards for device in card.with_activity()),
            sightings=tuple(held.observation for occupancy in devices for held in occupancy.leases),
            unregistered=tuple(
                claim.changed(host=settings.host, candidates=(), token="")
                for claim in leases + unlisted
            ),
            simulated=bool(settings.simulate),
            fresh_for=self._options.fresh_for,
            version=admit.__version__,
        )
