"""Which preemptible jobs must end, so that a waiter gets all its devices."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from admit.model.claim import Claim
from admit.planner.holdings import Holdings


class Preemption(NamedTuple):
    victims: tuple[Claim, ...]
    """Empty if its victims have left, and their devices are still clearing."""
    devices: tuple[str, ...]
    """The UUIDs that the waiter will then have."""


def may_preempt(claim: Claim) -> bool:
    """Whether a waiter ends preemptible work. One that can't wait for that to end does not."""
    return not claim.request.preemptible and claim.request.max_wait != 0


def may_end(claim: Claim, holder: Claim) -> bool:
    """Whether a waiter may name this holder, which looks for its name in its own folder only.

    It never names a lease of its own process, which would end the waiter too.
    """
    if not holder.request.preemptible or holder.id in claim.also_holds:
        return False
    return holder.folder == claim.folder and may_preempt(claim)


def longest_ending(claim: Claim, holders: Sequence[Claim]) -> float:
    """The most seconds that a waiter's possible victims among these holders may take to end."""
    return max((c.request.kill_after for c in holders if may_end(claim, c)), default=0.0)


def can_win(holdings: Holdings, claim: Claim, uuid: str) -> bool:
    """Whether a device would serve a waiter, if all that it may end there had ended."""
    rivals = holdings.rivals(claim, uuid)
    return holdings.fits_without(claim, uuid, {r.id for r in rivals if may_end(claim, r)})


def find(
    holdings: Holdings,
    claim: Claim,
    unheld: Sequence[str],
    leased: Sequence[str],
    fewest: int,
    doomed: Collection[str],
) -> Preemption | None:
    """The victims that give a waiter `fewest` devices, newest first. None if none would.

    It may count on the `unheld` devices, and win the `leased` ones. `doomed` are the ids of
    holders that are ending anyway, so that they are chosen before any other.
    """
    rivals = {r.id: r for uuid in leased for r in holdings.rivals(claim, uuid)}
    possible = [rival for rival in rivals.values() if rival.devices and may_end(claim, rival)]
    possible.sort(key=lambda c: (c.id in doomed, c.started_at or c.since, c.id), reverse=True)
    intruded = [uuid for uuid in leased if possible and holdings.has_outsider(claim, uuid)]

    def gained(victims: Sequence[Claim]) -> list[str]:
        gone = {victim.id for victim in victims}
        busy = {u for u in intruded if gone.issuperset(r.id for r in holdings.rivals(claim, u))}
        fitting = (uuid for uuid in leased if holdings.fits_without(claim, uuid, gone))
        return [*unheld, *(uuid for uuid in fitting if uuid not in busy)]

    if not (possible or claim.wait.victims) or len(gained(possible)) < fewest:
        return None
    victims = possible
    for spared in reversed(possible):  # the oldest has most to lose
        if len(gained(others := [c for c in victims if c is not spared])) >= fewest:
            victims = others
    if not victims and not claim.wait.victims:
        return None
    return Preemption(tuple(victims), tuple(gained(victims)[:fewest]))
