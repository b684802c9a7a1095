"""What a backup holds. The field names are JSON keys, and all times are on Redis's clock.

It has what is over, and the rules. It has nothing that would hold a device or start a job, since
the hosts put back what is live, and only they know what has ended since.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import chain

from admit.store.cards import Stay

Flat = tuple[str, ...]
"""A hash as field, value, field, value, or a sorted set as member, score, member, score."""

SWEEP_HASHES, SWEEP_SETS = ("trials", "runners", "hosts"), ("returned", "failed", "deadlines")


@dataclass(frozen=True)
class Heading:
    namespace: str
    taken_at: float
    origin: str = ""
    """Names the data that it was taken from. A Redis that has lost that data has another name."""
    version: str = ""
    """That of the admit that wrote it."""


@dataclass(frozen=True)
class Use:
    """A user's recent use when the backup was taken."""

    user: str
    gpu_seconds: float


@dataclass(frozen=True)
class Gap:
    since: float
    until: float


@dataclass(frozen=True)
class Mark:
    """A name, and when it was marked as over."""

    name: str
    at: float


@dataclass(frozen=True)
class Pool:
    """All that is small enough to be read at once."""

    policy: Flat = ()
    recent_use: tuple[Use, ...] = ()
    stays: tuple[Stay, ...] = ()
    gaps: tuple[Gap, ...] = ()
    forgotten: tuple[Mark, ...] = ()
    undrained: tuple[Mark, ...] = ()
    drains: Flat = ()
    """The host of each drain, by id. They are never restored, only missed."""

    def __post_init__(self) -> None:
        _check_pairs(self.policy, self.drains)


@dataclass(frozen=True)
class Running:
    """A lease that ran, as an entry of the history that would end it when the backup was taken."""

    id: str
    fields: Flat

    def __post_init__(self) -> None:
        _check_pairs(self.fields)


@dataclass(frozen=True)
class Job:
    """A submitted job that is over, or cancelled."""

    id: str
    user: str
    changed_at: float
    fields: Flat

    def __post_init__(self) -> None:
        _check_pairs(self.fields)


@dataclass(frozen=True)
class SweepPage:
    """Some of one of a sweep's keys. It counts only if a `Sweep` follows the last."""

    id: str
    part: str
    fields: Flat

    def __post_init__(self) -> None:
        _check_pairs(self.fields)
        if self.part not in SWEEP_HASHES + SWEEP_SETS:
            raise ValueError("no part of a sweep")


@dataclass(frozen=True)
class Sweep:
    """A sweep that no machine ran."""

    id: str
    heard_at: float
    fields: Flat
    """Its `meta`."""

    def __post_init__(self) -> None:
        _check_pairs(self.fields)


@dataclass(frozen=True)
class Past:
    """An entry of the history."""

    ms: int
    fields: Flat

    def __post_init__(self) -> None:
        _check_pairs(self.fields)


Item = Pool | Running | Job | SweepPage | Sweep | Past


def flat(pairs: Mapping[str, str] | Iterable[tuple[str, str]]) -> Flat:
    return tuple(chain.from_iterable(dict(pairs).items()))


def unflat(fields: Flat) -> dict[str, str]:
    return dict(zip(fields[::2], fields[1::2], strict=True))


def _check_pairs(*lists: Flat) -> None:
    if any(len(fields) % 2 for fields in lists):
        raise ValueError("a field has no value")
