"""What is true of the whole pool: quotas and sweeps."""

from admit_exporter.collectors.base import Collector, labelled
from admit_exporter.sources.claims import Admission
from admit_exporter.sources.redis import Pool

_ON_A_HOST = ("running", "done", "failed")
_HELP = {
    "admit_user_quota_gpus": "Pool-wide: the most GPUs that the user may hold.",
    "admit_sweep_trials": "Pool-wide: the trials of an active sweep.",
    "admit_sweep_host_trials": "The trials of an active sweep that ran or run on this host.",
}


class PoolCollector(Collector):
    def __init__(self, host: str, pool: Pool | None, admission: Admission | None) -> None:
        super().__init__(host, _HELP)
        if pool and admission:
            holders = (held.claim for place in admission.devices for held in place.leases)
            for user in sorted({claim.user for claim in (*holders, *admission.waiters)}):
                self.add("admit_user_quota_gpus", pool.policy.max_gpus(user), labelled(user=user))
        for sweep in pool.sweeps if pool else admission.sweeps if admission else ():
            labels = labelled(user=sweep.user, sweep=sweep.name)
            for state, count in sweep.counts.items():
                self.add("admit_sweep_trials", count, labels, state=state)
            if (here := sweep.by_host.get(host)) is not None:
                for state in _ON_A_HOST:
                    self.add("admit_sweep_host_trials", here.get(state, 0), labels, state=state)
