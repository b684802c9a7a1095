"""Comparing a new definition with a sweep's present one: to extend it, or to say what differs."""

import shlex
from collections import Counter
from collections.abc import Hashable, Iterator

from admit.errors import AdmitError
from admit.sweep.definition import Definition
from admit.sweep.trials.grid import Axis, Grid
from admit.util.text import counted, quoted

_MOST_SHOWN = 3
_MOST_EARLIER = 20
"""Each report carries these digests. A machine that has missed more extensions must stop."""


def extended(old: Definition, new: Definition) -> Definition | None:
    """The new trials, under the old ones' numbers. None unless every old one is among them."""
    if _how_the_command_differs(old, new):
        return None
    places, added = _match(old, new)
    if None in places:
        return None
    order = [place for place in places if place is not None] + added
    in_order = all(trial == place for trial, place in enumerate(order))
    result = Definition(new.source, new.trials, () if in_order else order)
    result.earlier = (*old.earlier, old.digest)[-_MOST_EARLIER:]
    return result if added else old  # the same trials, typed in another order


def refusal(name: str, old: Definition, new: Definition) -> AdmitError:
    """Why a sweep can't be joined with this definition."""
    title = f"sweep {quoted(name)}"
    otherwise = "choose another --name, or add --restart to forget its results"
    if difference := _how_the_command_differs(old, new):
        return AdmitError(f"{title} was begun with {difference}", otherwise)
    places, added = _match(old, new)
    dropped = [old.index(trial) for trial, place in enumerate(places) if place is None]
    changes = [
        f"{verb} {counted(len(indices), 'trial')}{_examples(one, other, indices)}"
        for verb, one, other, indices in (("lacks", old, new, dropped), ("adds", new, old, added))
        if indices
    ]
    cause = f"this differs from {title}: it {' and '.join(changes) or 'has another order'}"
    if dropped:
        return AdmitError(cause, f"--extend needs all the old trials too; or {otherwise}")
    return AdmitError(cause, f"add --extend to run only what is new, or {otherwise}")


def _match(old: Definition, new: Definition) -> tuple[list[int | None], list[int]]:
    """Each old trial's index among the new ones, and the indices that no old trial has."""
    places = {key: index for index, key in enumerate(_keys(new.as_typed()))}
    return [places.pop(key, None) for key in _keys(old)], list(places.values())


def _keys(definition: Definition) -> Iterator[tuple[Hashable, int]]:
    """A key for each trial. Of trials that are alike, the first matches the first."""
    seen: Counter[Hashable] = Counter()
    for trial in range(definition.total):
        key = definition.trials.key(definition.index(trial))
        seen[key] += 1
        yield key, seen[key]


def _how_the_command_differs(old: Definition, new: Definition) -> str | None:
    before, after = old.source.command, new.source.command
    if not before or not after:
        return None if before == after else "a command" if before else "a --file"
    if before == after:  # `{gpu}` can be a grid's in one, and admit's in the other
        return None if old.values(0).keys() == new.values(0).keys() else "other names in its grids"
    pairs = enumerate(zip(before, after, strict=False))
    same = next((at for at, (one, other) in pairs if one != other), min(len(before), len(after)))
    start = max(same - 1, 0)
    was, now = (quoted("... " * bool(start) + shlex.join(w[start:])) for w in (before, after))
    return f"the command {was}, and this has {now}"


def _examples(one: Definition, other: Definition, indices: list[int]) -> str:
    """What only `one` has, in brackets: its grids' values, or else some of these trials."""
    if isinstance(one.trials, Grid) and isinstance(other.trials, Grid):
        theirs = {axis.name: set(_values(axis)) for axis in other.trials.axes}
        axes = one.trials.axes
        found = [f"{a.name}={v}" for a in axes for v in _values(a) if v not in theirs[a.name]]
    else:
        found = [one.trials.label(index, index) for index in indices[: _MOST_SHOWN + 1]]
    shown = [*map(quoted, found[:_MOST_SHOWN]), *["..."] * (len(found) > _MOST_SHOWN)]
    return f" ({', '.join(shown)})" if shown else ""


def _values(axis: Axis) -> Iterator[str]:
    return (part[index] for part in axis.parts for index in range(len(part)))
