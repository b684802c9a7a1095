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
    if not possible and not claim.wait.victims:
        return None
    # A share may join others beside outside use, but the device is busy once they have all left.
    # So a victim can cost the waiter one device while it frees another.
    held = (uuid for uuid in (*unheld, *leased) if holdings.rivals(claim, uuid))
    intruded = [uuid for uuid in held if holdings.has_outsider(claim, uuid)]

    def gained(victims: Sequence[Claim]) -> list[str]:
        gone = {victim.id for victim in victims}
        busy = {u for u in intruded if gone.issuperset(r.id for r in holdings.rivals(claim, u))}
        fitting = (uuid for uuid in leased if holdings.fits_without(claim, uuid, gone))
        return [uuid for uuid in (*unheld, *fitting) if uuid not in busy]

    def one_spared(victims: list[Claim]) -> list[Claim] | None:
        """Less the oldest that is not needed, since the oldest has most to lose."""
        enough = min(len(gained(victims)), fewest)
        fewer = ([c for c in victims if c is not spared] for spared in reversed(victims))
        return next((others for others in fewer if len(gained(others)) >= enough), None)

    if len(gained(victims := possible)) + len(intruded) < fewest:
        return None
    while (others := one_spared(victims)) is not None:
        victims = others
    if len(devices := gained(victims)) < fewest or not (victims or claim.wait.victims):
        return None
    return Preemption(tuple(victims), tuple(devices[:fewest]))
