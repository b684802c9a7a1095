"""Which of the devices that a request may have it should get."""

import itertools
import math
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence

from admit.model.claim import Claim
from admit.model.device import Device
from admit.planner.selection import size_as_sold

# Every set is tried up to here, which covers any request on 8 GPUs.
_MOST_SETS_TRIED = 70


def choose(claim: Claim, free: Sequence[Device], count: int) -> list[Device]:
    """Pick `count` of `free`, which is in the request's own order.

    Every waiter plans for the others too, so even `random` gives each process the same answer.
    """
    order = claim.request.order
    if order == "memory":
        return sorted(free, key=lambda d: (d.memory_used or 0) - (d.capacity or 0))[:count]
    if order == "random":
        return sorted(free, key=lambda d: _shuffled_rank(claim, d))[:count]
    if order == "first" or count == len(free):
        return list(free[:count])
    return best_connected(_of_the_best_model(free, count), count)


def _of_the_best_model(free: Sequence[Device], count: int) -> Sequence[Device]:
    """The cards of the largest model of which enough are free, or else the largest cards.

    A job on mixed cards runs at the pace of the slowest, and in the memory of the smallest.
    """
    models: defaultdict[tuple[int, str], list[Device]] = defaultdict(list)
    for device in free:
        models[size_as_sold(device), device.name or ""].append(device)
    if len(models) == 1 or any(device.kind == "mig" for device in free):
        return free
    if enough := [model for model, cards in models.items() if len(cards) >= count]:
        return models[max(enough, key=lambda model: model[0])]
    least = sorted(map(size_as_sold, free))[-count]
    return [device for device in free if size_as_sold(device) >= least]


def best_connected(free: Sequence[Device], count: int) -> list[Device]:
    """The set with the best links inside it, and then the fewest cut to the devices left over."""
    links = [[_link(one, other) for other in free] for one in free]
    reach = [sum(row) for row in links]

    def merit(members: tuple[int, ...]) -> tuple[int, int, int]:
        inside = [links[one][other] for one, other in itertools.combinations(members, 2)]
        return min(inside, default=0), sum(inside), -sum(reach[member] for member in members)

    sets: Iterator[tuple[int, ...]]
    if math.comb(len(free), count) <= _MOST_SETS_TRIED:
        sets = itertools.combinations(range(len(free)), count)
    else:
        sets = (_grown_from(seed, links, reach, count) for seed in range(len(free)))
    return [free[member] for member in max(sets, key=merit)]


def _grown_from(seed: int, links: list[list[int]], reach: list[int], count: int) -> tuple[int, ...]:
    """A set of `count` cards, made from one card by adding the best-linked each time."""
    members = [seed]
    pull = {other: links[seed][other] for other in range(len(links)) if other != seed}
    while len(members) < count:
        members.append(max(pull, key=lambda other: (pull[other], -reach[other])))
        del pull[members[-1]]
        for other in pull:
            pull[other] += links[members[-1]][other]
    return tuple(sorted(members))


def _link(one: Device, other: Device) -> int:
    return one.links[other.index] if other.index < len(one.links) else 0


def _shuffled_rank(claim: Claim, device: Device) -> int:
    # The multiplication mixes the bits. A CRC alone would rank devices alike for every claim.
    return zlib.crc32(f"{claim.id}{device.uuid}".encode()) * 2654435761 % 2**32
