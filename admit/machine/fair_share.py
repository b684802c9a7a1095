"""Publishing this user's standing in the claim folder, and reading everyone's from there."""

import contextlib
import time
from collections.abc import Sequence
from dataclasses import replace

from admit.claims.folder import ClaimFolder, FolderScan
from admit.errors import ConfigError, StoreError
from admit.machine.machine import Machine
from admit.model.claim import Claim
from admit.model.policy import Policy
from admit.model.standing import Standing
from admit.util.users import current_user


def with_standings(
    folder: ClaimFolder, scan: FolderScan, policy: Policy, foreign: Sequence[Claim] = ()
) -> Policy:
    """The policy, with all else that decides the order of this folder's queue.

    `foreign` are waiters in other claim folders, which bring their standings with them.
    """
    standings = folder.standings.read(scan.standings)
    for claim in foreign:
        if (
            claim.wait.standing
            and claim.wait.standing.at > standings.get(claim.user, Standing()).at
        ):
            standings[claim.user] = claim.wait.standing
    waiters = [claim for claim in scan.waiters if claim.id not in scan.holders]
    for_arrival = {user for user, standing in standings.items() if standing.by_arrival}
    # A killed waiter's file stays until its user returns, so only the live have a say.
    objectors = (claim for claim in waiters if claim.user not in for_arrival)
    return replace(
        policy,
        standings=standings,
        by_arrival=bool(for_arrival) and not any(map(folder.check_waiter, objectors)),
    )


def publish_standing(machine: Machine, from_redis: Standing | None = None) -> None:
    """Bring this user's standing up to date. It is safe from any thread, and never raises.

    With no Redis, call it before an ended claim's file is removed, or that use is not counted.
    Another pool's smaller figure, as from a second namespace, does not replace the host's.
    """
    # The machine's own is for the thread that waits.
    folder = ClaimFolder(machine.settings.lock_dir, machine.settings.lasting_folder)
    if machine.has_redis and not from_redis:
        from admit.store.recent_use import read_standing

        with contextlib.suppress(StoreError):
            from_redis = read_standing(machine.connection, current_user())
    if from_redis and not machine.is_guest:
        standing = replace(from_redis, pool=machine.pool)
        if standing.counts_all_of(folder.standings.own() or Standing()):
            folder.standings.publish(standing)
            return
    with contextlib.suppress(ConfigError):
        # The claims first: a job that has just left them is then in the standing.
        scan = folder.scan(with_waiters=False)
        last = folder.standings.own() or Standing()
        if from_redis or not machine.has_redis:  # in an outage, the pool's last rules stand
            last = machine.local_policy.under_its_rules(current_user(), replace(last, pool=""))
        now = time.time()
        folder.standings.publish(advanced(last, current_user(), scan.lately_held(now), now))


def advanced(last: Standing, user: str, claims: Sequence[Claim], now: float) -> Standing:
    """A standing as of `now`, with what the user's leases among these claims have used since."""
    value, rate = replace(last, gpus=0.0).use_at(now), 0.0
    for claim in claims:
        if claim.user == user and claim.holds_lease and claim.is_charged and claim.started_at:
            start = max(claim.started_at, last.at)
            end = claim.ended_at or (start if claim.ended == "died" else now)
            value += claim.weight * max(last.worth(now - start) - last.worth(now - end), 0.0)
            rate += 0.0 if claim.ended else claim.weight
    return replace(last, gpu_seconds=value, gpus=rate, at=now)
