"""What is true of the whole pool: quotas, recent use, sweeps and retired hosts."""

from admit_exporter.collectors.base import Collector, labelled
from admit_exporter.sources.claims import ClaimsReading
from admit_exporter.sources.redis import RedisReading

_ON_A_HOST = ("running", "done", "failed")
_HELP = {
    "admit_user_quota_gpus": "Pool-wide: the most GPUs that the user may hold.",
    "admit_user_recent_use_gpu_seconds": "Pool-wide: the user's GPU time, fading with half_life.",
    "admit_user_weight": "Pool-wide: what the user's recent use is divided by in the queue.",
    "admit_sweep_trials": "Pool-wide: the trials of an active sweep.",
    "admit_sweep_host_trials": "The trials of an active sweep that ran or run on this host.",
    "admit_host_forgotten_timestamp_seconds": "Pool-wide: when `admit forget` retired a host.",
}


class PoolCollector(Collector):
    def __init__(
        self, host: str, from_redis: RedisReading | None, claims: ClaimsReading | None
    ) -> None:
        super().__init__(host, _HELP)
        if from_redis and claims:
            holders = (held.claim for occupancy in claims.devices for held in occupancy.leases)
            for user in sorted({claim.user for claim in (*holders, *claims.waiters)}):
                quota = from_redis.policy.max_gpus(user)
                self.add("admit_user_quota_gpus", quota, labelled(user=user))
        if not (pool := from_redis or claims):
            return
        for use in pool.recent_use:
            self.add("admit_user_recent_use_gpu_seconds", use.gpu_seconds, labelled(user=use.user))
            self.add("admit_user_weight", use.weight, labelled(user=use.user))
        for name, moment in pool.forgotten.items():
            self.add("admit_host_forgotten_timestamp_seconds", moment, labelled(forgotten=name))
        for sweep in pool.sweeps:
            labels = labelled(user=sweep.user, sweep=sweep.name)
            for state, count in sweep.counts.items():
                self.add("admit_sweep_trials", count, labels, state=state)
            if (here := sweep.by_host.get(host)) is not None:
                for state in _ON_A_HOST:
                    self.add("admit_sweep_host_trials", here.get(state, 0), labels, state=state)
