"""Devices' states, leases, the queue, submitted jobs, and the totals by user."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Sequence

from prometheus_client.utils import floatToGoString

from admit.model.claim import Claim
from admit.planner.holdings import DRAINED, STATES, UNHEALTHY
from admit.views.schema import RunnerStatus
from admit_exporter.accounting.accounts import WAIT_BUCKETS, Totals
from admit_exporter.accounting.process_owners import sum_by_user
from admit_exporter.collectors.base import Collector, Labels, labelled
from admit_exporter.sources.claims import ClaimsReading, Held, Occupancy
from admit_exporter.sources.nvml import Gpus
from admit_exporter.sources.redis import RedisReading

_WAITS = "admit_queue_wait_seconds"
_HELP = {
    "admit_gpu_user_memory_bytes": "Memory by the owner of each process.",
    "admit_device_state": "Whether the device is in this state.",
    "admit_device_kept": "Whether the device is free, but kept for a request that waits.",
    "admit_device_keeper_info": "For whom the device is kept.",
    "admit_device_reason_info": "Why the device is drained or unhealthy.",
    "admit_device_share_room_bytes": "The largest share of the device that would be granted now.",
    "admit_outside_processes": "Processes that belong to no lease of the device.",
    "admit_outside_use_memory_bytes": "Memory of processes that belong to no lease.",
    "admit_leases_ended_total": "Leases that ended on the device.",
    "admit_lease_lost_timestamp_seconds": "When a lease last ended with no release.",
    "admit_lease_info": "Who holds the device.",
    "admit_lease_claims": "How many leases with the same labels are merged here.",
    "admit_lease_gpus": "How much of a GPU the lease counts as.",
    "admit_lease_preemptible_gpus": "How much of admit_lease_gpus is preemptible.",
    "admit_lease_at_home_gpus": "How much of the rest is on a host that its user owns.",
    "admit_lease_start_timestamp_seconds": "When the lease began.",
    "admit_lease_end_timestamp_seconds": "A reservation's deadline.",
    "admit_lease_last_renewal_timestamp_seconds": "When the key in Redis was last renewed.",
    "admit_lease_last_active_timestamp_seconds": "When the device was last seen working.",
    "admit_lease_stale": "Whether the lease is stale for this reason.",
    "admit_lease_intruders": "Processes on the device that belong to none of its leases.",
    "admit_lease_memory_used_bytes": "Memory of the processes traced to the lease.",
    "admit_lease_share_bytes": "The memory that a share declared.",
    "admit_lease_over_share": "Whether a share uses more than it declared.",
    "admit_queue_waiters": "Requests that wait on this host.",
    "admit_queue_user_waiters": "Requests that wait on this host, by user.",
    "admit_queue_oldest_since_timestamp_seconds": "When the user's oldest waiter arrived.",
    "admit_submitted_jobs": "Submitted jobs on this host, as their runner last counted them.",
    "admit_runner_silent": "Whether the runner of the user's submitted jobs has gone silent.",
    "admit_runner_silence_seconds": "For how long that runner has given no sign of life.",
    _WAITS: "Time from a request's arrival to its start.",
    "admit_leased_gpu_seconds_total": "GPU time held under leases.",
    "admit_active_gpu_seconds_total": "Leased GPU time in which the device was seen working.",
    "admit_unmeasured_gpu_seconds_total": "Leased GPU time in which work could not be told.",
}


class ClaimsCollector(Collector):
    def __init__(
        self, host: str, reading: ClaimsReading, gpus: Gpus, from_redis: RedisReading | None
    ) -> None:
        super().__init__(host, _HELP)
        self._from_redis = from_redis
        # Serve no use of a card whose reading has grown too old since the claims were read.
        self._readable = {device.uuid for card in gpus.cards if card.up for device in card.devices}
        labels_by_uuid = {
            occupancy.device.uuid: labelled(
                uuid=occupancy.device.uuid, device=occupancy.state and occupancy.device.label
            )
            for occupancy in reading.devices
        }
        for occupancy in reading.devices:
            uuid = occupancy.device.uuid
            self._device(occupancy, reading.kept_for.get(uuid), labels_by_uuid[uuid])
        self._memory_by_user(reading.devices)
        self._queue(reading.waiters)
        self._submitted(reading.runners)
        self._totals(reading.totals, labels_by_uuid)

    def _type_of(self, name: str) -> str:
        return "histogram" if name == _WAITS else super()._type_of(name)

    def _device(self, occupancy: Occupancy, keeper: Claim | None, labels: Labels) -> None:
        if state := occupancy.state:
            for name in STATES:
                self.add("admit_device_state", name == state.name, labels, state=name)
            self.add("admit_device_kept", keeper is not None, labels)
            room = 0 if keeper else occupancy.share_room
            if not room or occupancy.device.uuid in self._readable:
                self.add("admit_device_share_room_bytes", room, labels)
            if keeper:
                who = labelled(user=keeper.user, name=keeper.name)
                self.add("admit_device_keeper_info", 1, labels | who)
            if state.name in (DRAINED, UNHEALTHY):
                why = labelled(state=state.name, reason=state.reason)
                self.add("admit_device_reason_info", 1, labels | why)
        alike: defaultdict[tuple[str, str, str], list[Held]] = defaultdict(list)
        for held in occupancy.leases:
            alike[held.claim.user, held.claim.name, held.claim.sweep or ""].append(held)
        for (user, name, sweep), leases in alike.items():
            lease_labels = labels | labelled(user=user, name=name, sweep=sweep)
            self._leases(leases, lease_labels)
            self._staleness(leases, lease_labels)
            if occupancy.device.uuid in self._readable:
                self._use(occupancy, leases, lease_labels)
        if occupancy.device.uuid in self._readable:
            for user, count in occupancy.use.outside_processes_by_user.items():
                self.add("admit_outside_processes", count, labels | labelled(user=user))
            for user, memory in occupancy.use.outside_memory_by_user.items():
                self.add("admit_outside_use_memory_bytes", memory, labels | labelled(user=user))

    def _leases(self, leases: Sequence[Held], labels: Labels) -> None:
        claims = [held.claim for held in leases]
        outermost = min(claims, key=lambda claim: len(claim.ancestors))
        kind = "share" if outermost.share_bytes and outermost.has_process else outermost.kind
        self.add("admit_lease_info", 1, labels | labelled(kind=kind))
        self.add("admit_lease_claims", len(claims), labels)
        self.add("admit_lease_gpus", _gpus(claims), labels)
        preemptible = (claim for claim in claims if claim.request.preemptible)
        self.add("admit_lease_preemptible_gpus", _gpus(preemptible), labels)
        if at_home := [c for c in claims if c.at_home and not c.request.preemptible]:
            self.add("admit_lease_at_home_gpus", _gpus(at_home), labels)
        self.add(
            "admit_lease_start_timestamp_seconds", _least(c.started_at for c in claims), labels
        )
        self.add("admit_lease_end_timestamp_seconds", _most(c.until for c in claims), labels)
        shares = (held.status.share_bytes for held in leases if not held.claim.parent)
        self.add("admit_lease_share_bytes", _sum(shares), labels)

    def _staleness(self, leases: Sequence[Held], labels: Labels) -> None:
        if from_redis := self._from_redis:
            renewed_at = _least(from_redis.renewed_at.get(held.claim.id) for held in leases)
            self.add("admit_lease_last_renewal_timestamp_seconds", renewed_at, labels)
            for reason in ("silent", "orphaned"):
                stale = any(held.status.stale == reason for held in leases)
                self.add("admit_lease_stale", stale, labels, reason=reason)
        # Merged leases share a device, so if any has seen it idle for long enough, it is.
        idle = any(held.observation.idle for held in leases)
        self.add("admit_lease_stale", idle, labels, reason="idle")

    def _use(self, occupancy: Occupancy, leases: Sequence[Held], labels: Labels) -> None:
        last_active = _least(held.observation.last_active for held in leases)
        self.add("admit_lease_last_active_timestamp_seconds", last_active, labels)
        self.add("admit_lease_intruders", occupancy.use.intruders, labels)
        ids, processes = {held.claim.id for held in leases}, occupancy.device.processes
        sizes = [process.memory for process in processes or () if process.claim in ids]
        is_known = processes is not None and None not in sizes
        if is_known:
            used = _sum(held.status.memory_used_bytes for held in leases)
            self.add("admit_lease_memory_used_bytes", used, labels)
        is_over = any(held.status.over_share for held in leases)
        if any(held.status.share_bytes for held in leases) and (is_known or is_over):
            self.add("admit_lease_over_share", is_over, labels)

    def _memory_by_user(self, occupancies: Sequence[Occupancy]) -> None:
        by_gpu: defaultdict[str, list[tuple[str, int | None]]] = defaultdict(list)
        for occupancy in occupancies:
            if occupancy.device.uuid in self._readable:
                by_gpu[occupancy.device.gpu] += occupancy.use.memory_by_user.items()
        for uuid, sizes in by_gpu.items():
            for user, memory in sum_by_user(sizes).items():
                self.add("admit_gpu_user_memory_bytes", memory, labelled(uuid=uuid, user=user))

    def _queue(self, waiters: Sequence[Claim]) -> None:
        self.add("admit_queue_waiters", sum(claim.wait.count for claim in waiters), {})
        by_user: defaultdict[str, list[Claim]] = defaultdict(list)
        for claim in waiters:
            by_user[claim.user].append(claim)
        for user, claims in by_user.items():
            labels, arrived = labelled(user=user), min(claim.since for claim in claims)
            self.add("admit_queue_user_waiters", sum(claim.wait.count for claim in claims), labels)
            self.add("admit_queue_oldest_since_timestamp_seconds", arrived, labels)

    def _submitted(self, runners: Sequence[RunnerStatus]) -> None:
        by_user: defaultdict[str, list[RunnerStatus]] = defaultdict(list)
        for runner in runners:  # a user has one for each pool and claim folder
            by_user[runner.user].append(runner)
        for user, own in by_user.items():
            labels = labelled(user=user)
            self.add("admit_submitted_jobs", sum(r.queued for r in own), labels, state="queued")
            self.add("admit_submitted_jobs", sum(r.running for r in own), labels, state="running")
            self.add("admit_runner_silent", any(r.silent for r in own), labels)
            self.add("admit_runner_silence_seconds", max(r.silent_seconds for r in own), labels)

    def _totals(self, totals: Totals, labels_by_uuid: dict[str, Labels]) -> None:
        for name, table in (
            ("admit_leased_gpu_seconds_total", totals.leased),
            ("admit_active_gpu_seconds_total", totals.active),
            ("admit_unmeasured_gpu_seconds_total", totals.unmeasured),
        ):
            for user, seconds in table.items():
                self.add(name, seconds, labelled(user=user))
        for name, endings in (
            ("admit_leases_ended_total", totals.endings),
            ("admit_lease_lost_timestamp_seconds", totals.lost_at),
        ):
            for (uuid, user, reason), value in endings.items():
                if uuid in labels_by_uuid:  # not for a MIG instance that has been deleted
                    self.add(name, value, labels_by_uuid[uuid] | labelled(user=user), reason=reason)
        counts = list(itertools.accumulate(totals.waits[limit] for limit in WAIT_BUCKETS))
        for limit, count in zip(WAIT_BUCKETS, counts, strict=True):
            self.add(_WAITS, count, {}, "_bucket", le=floatToGoString(limit))  # type: ignore[no-untyped-call]
        self.add(_WAITS, counts[-1], {}, "_count")
        self.add(_WAITS, totals.waited, {}, "_sum")


def _gpus(claims: Iterable[Claim]) -> float:
    """What these leases count as on one of their devices."""
    return sum(claim.weight / len(claim.devices) for claim in claims if not claim.parent)


def _least(values: Iterable[float | None]) -> float | None:
    return min(filter(None, values), default=None)


def _most(values: Iterable[float | None]) -> float | None:
    return max(filter(None, values), default=None)


def _sum(values: Iterable[int | None]) -> int | None:
    known = [value for value in values if value is not None]
    return sum(known) if known else None
