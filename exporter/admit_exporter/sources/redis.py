"""The `redis` source: what the claim folder can't tell, and publishing this host's readings."""

import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from admit.errors import ConfigError
from admit.machine.machine import Machine
from admit.machine.reconcile import reconcile
from admit.model.claim import Claim
from admit.model.policy import Policy
from admit.model.readings import Activity, Readings
from admit.model.runner_notice import RunnerNotice
from admit.model.sweep import SweepProgress
from admit.store.fleet import REMEMBERED_SECONDS, Fleet
from admit.store.forgotten import read_forgotten
from admit.store.jobs import read_runners
from admit.store.recent_use import read_standings
from admit.sweep.progress import active_sweeps
from admit.views.describe import find_stale
from admit.views.recent_use import RecentUse, describe_recent_use

_MOST_UNREAD_ENDINGS = 5000
_FIND_RUNNERS_SECONDS = _FIND_HOSTS_SECONDS = 60.0
_HOSTS_THAT_REPORT_EVERYONE = 3
_ALL_REPORT_FORGOTTEN_SECONDS = 3600


@dataclass(frozen=True)
class RedisReading:
    """One reading of the `redis` source."""

    policy: Policy
    sweeps: Sequence[SweepProgress] = ()
    elsewhere: Sequence[Claim] = ()
    """Holders, drains and waiters for these devices that are not in this claim folder."""
    stale: Mapping[str, str] = field(default_factory=dict)
    renewed_at: Mapping[str, float] = field(default_factory=dict)
    inherited: Mapping[str, Activity] | None = None
    """What an earlier exporter measured of the leases that this one found running."""
    runners: Sequence[RunnerNotice] = ()
    """This host's. After a reboot the claim folder no longer has them."""
    recent_use: Sequence[RecentUse] = ()
    forgotten: Mapping[str, float] = field(default_factory=dict)
    """By name, when each lately retired host was forgotten."""


class RedisReader:
    """Reads from Redis and publishes to it, on its source's thread."""

    def __init__(self, machine: Machine, uuids: Callable[[], tuple[str, ...]]) -> None:
        self._machine, self._uuids = machine, uuids
        self._fleet = Fleet(machine.connection)
        self._position = "0-0"
        self._inherited: dict[str, Activity] | None = None
        self._unsent: tuple[Readings, Mapping[str, Activity]] | None = None
        self._runner_ids: list[str] = []
        self._find_runners_at = self._find_hosts_at = 0.0
        self._reports_everyone = False
        self.endings: deque[Claim] = deque(maxlen=_MOST_UNREAD_ENDINGS)
        """For the `claims` source to take from the left."""

    def read(self) -> RedisReading:
        machine = self._machine
        if self._unsent:  # a Redis that answers, but takes no writes, stays down
            self.publish(*self._unsent)
        try:
            from_redis = self._reconcile()
        except ConfigError:  # the claim folder's trouble, which its own source reports
            from_redis = RedisReading(machine.registry.policy())
        for position, claim in self._fleet.endings(machine.settings.host, self._position):
            self.endings.append(claim)
            self._position = position
        return from_redis

    def publish(self, readings: Readings, measured: Mapping[str, Activity]) -> None:
        # Keep a copy for `read` to retry, which must neither pass for fresh nor undo newer figures.
        self._unsent = replace(readings, fresh_for=0), {}
        self._fleet.publish(readings, measured)
        self._unsent = None

    def _reconcile(self) -> RedisReading:
        machine = self._machine
        machine.folder.open()
        scan = machine.folder.scan()
        reconciled = reconcile(machine, scan, self._uuids())
        if reconciled.outage:
            raise reconciled.outage
        ids = [claim.id for claim in reconciled.holders if claim.holds_lease]
        registered, now = machine.registry.find(ids), time.time()
        if self._inherited is None:
            self._inherited = self._fleet.measured(ids)
        others = (claim for claim in reconciled.holders if claim.id not in scan.holders)
        elsewhere = [c for c in others if c.is_drain or c.folder != machine.folder.identity]
        claims = *reconciled.holders, *scan.waiters, *reconciled.foreign_waiters
        users = sorted({claim.user for claim in claims if claim.holds_lease or claim.waiting})
        return RedisReading(
            policy=reconciled.policy,
            sweeps=active_sweeps(machine),
            elsewhere=elsewhere + reconciled.foreign_waiters,
            stale=find_stale(reconciled.holders, registered, machine.settings.namespace),
            renewed_at={
                claim.id: round(now - claim.ttl + seconds_left, 2)
                for claim, seconds_left in registered.values()
                if claim.has_process
            },
            inherited=self._inherited,
            runners=self._runners(),
            recent_use=self._recent_use(reconciled.policy, users),
            forgotten=self._forgotten(),
        )

    def _forgotten(self) -> dict[str, float]:
        """Those of the last hour or, on the first few live hosts, of the last week."""
        seconds = REMEMBERED_SECONDS if self._reports_everyone else _ALL_REPORT_FORGOTTEN_SECONDS
        return read_forgotten(self._machine.connection, seconds)

    def _recent_use(self, policy: Policy, users_here: Sequence[str]) -> list[RecentUse]:
        """That of the users who hold or wait here or, on the first few live hosts, everyone's.

        If all did, a thousand hosts would repeat each user's series a thousand times.
        """
        if time.monotonic() >= self._find_hosts_at:
            live, host = self._fleet.live_hosts(_FIND_HOSTS_SECONDS), self._machine.settings.host
            self._reports_everyone = sum(name < host for name in live) < _HOSTS_THAT_REPORT_EVERYONE
            self._find_hosts_at = time.monotonic() + _FIND_HOSTS_SECONDS
        users = None if self._reports_everyone else users_here
        standings = read_standings(self._machine.connection, policy, users)
        return describe_recent_use(replace(policy, standings=standings), users_here)

    def _runners(self) -> list[RunnerNotice]:
        """This host's runners in Redis. The whole pool's are searched only now and then.

        That is soon enough, since a new one also shows in the claim folder.
        """
        connection, host = self._machine.connection, self._machine.settings.host
        if time.monotonic() < self._find_runners_at:
            return read_runners(connection, self._runner_ids)
        found = [notice for notice in read_runners(connection) if notice.host == host]
        self._runner_ids = [notice.id for notice in found]
        self._find_runners_at = time.monotonic() + _FIND_RUNNERS_SECONDS
        return found
