"""Each user's recent use, as `admit policy show` and the exporter give it."""

import time
from collections.abc import Collection
from dataclasses import dataclass, replace

from admit.claims.folder import FolderScan
from admit.machine.fair_share import advanced
from admit.machine.machine import Machine
from admit.model.policy import Policy
from admit.model.standing import Standing

# Use never fades to nothing, and a user who has left should not be listed for ever.
_LEAST_GPU_SECONDS = 0.01


@dataclass(frozen=True)
class RecentUse:
    """The field names are JSON keys."""

    user: str
    gpu_seconds: float
    """Before it is divided by the weight."""
    weight: float


def pool_policy(machine: Machine) -> Policy:
    """The pool's rules, with everyone's standing as Redis has it."""
    from admit.store.recent_use import read_standings

    policy = machine.registry.policy()
    standings = read_standings(machine.connection, policy)
    return replace(policy, standings=standings, by_arrival=policy.half_life() is None)


def host_policy(machine: Machine, scan: FolderScan) -> Policy:
    """The rules of a host with no Redis, with everyone's standing as of now.

    A published standing goes on growing after its job is killed, so the claims correct it.
    """
    policy, now = machine.local_policy, time.time()
    claims = scan.lately_held(now)
    last = {c.user: policy.under_its_rules(c.user, Standing()) for c in claims if c.holds_lease}
    last |= machine.folder.standings.read(scan.standings)
    return replace(policy, standings={u: advanced(last[u], u, claims, now) for u in last})


def describe_recent_use(policy: Policy, also: Collection[str] = ()) -> list[RecentUse]:
    """The users who have some recent use, and those in `also`, in the order of the queue."""
    now = time.time()
    newcomers = {user: policy.under_its_rules(user, Standing()) for user in also}
    uses = [
        RecentUse(user, round(standing.use_at(now), 3), standing.weight)
        for user, standing in {**newcomers, **policy.standings}.items()
        if user in newcomers or standing.gpus or standing.use_at(now) >= _LEAST_GPU_SECONDS
    ]
    return sorted(uses, key=lambda use: (use.gpu_seconds / use.weight, use.user))
