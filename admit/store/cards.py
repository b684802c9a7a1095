"""Which cards the pool has had, on which host and when. Reports work the capacity out from that.

It is one hash. A card's present stay is under its UUID, and each earlier one under `UUID FIRST`.
A stay is `FIRST LAST LEFT HOST`, with the times in ms on Redis's clock.
"""

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from admit.store.connection import Connection

MISSED_AFTER = 86400.0
"""A card is no longer its host's once the host has not seen it for this long."""


@dataclass(frozen=True)
class Stay:
    """One card's time on one host. The field names are JSON keys, in a backup."""

    uuid: str
    host: str
    first_seen: float
    last_seen: float
    """To within an hour."""
    left_at: float = 0.0
    """When its host was forgotten. 0 if it has not been."""


def note_cards(connection: Connection, host: str, gpus: Sequence[str]) -> None:
    connection.run("cards", [_key(connection)], host, round(MISSED_AFTER * 1000), *gpus)


def retire_cards(connection: Connection, host: str) -> None:
    now = connection.now()
    for field, stay in _stored(connection):
        if stay.host == host and not stay.left_at:
            connection.call("HSET", _key(connection), field, _text(replace(stay, left_at=now)))


def read_stays(connection: Connection) -> list[Stay]:
    """Oldest first. Of a stay that a restore has stored again, it gives the later state."""
    by_age = sorted((stay for _, stay in _stored(connection)), key=_progress)
    return sorted({_field(stay): stay for stay in by_age}.values(), key=lambda s: s.first_seen)


def restore_stays(connection: Connection, stays: Iterable[Stay]) -> None:
    known = {_field(stay): _progress(stay) for stay in read_stays(connection)}
    for stay in stays:
        if _progress(stay) > known.get(_field(stay), (0, 0)):
            connection.call("HSET", _key(connection), _field(stay), _text(stay))


def _key(connection: Connection) -> str:
    return f"{connection.keys.prefix}cards"


def _stored(connection: Connection) -> Iterator[tuple[str, Stay]]:
    for field, text in connection.call("HGETALL", _key(connection)).items():
        with contextlib.suppress(ValueError):  # junk
            *times, host = text.split(" ", 3)
            first, last, left = (int(milliseconds) / 1000 for milliseconds in times)
            yield field, Stay(field.partition(" ")[0], host, first, last, left)


def _field(stay: Stay) -> str:
    return f"{stay.uuid} {stay.first_seen * 1000:.0f}"


def _text(stay: Stay) -> str:
    times = stay.first_seen, stay.last_seen, stay.left_at
    return " ".join([*(f"{moment * 1000:.0f}" for moment in times), stay.host])


def _progress(stay: Stay) -> tuple[float, float]:
    return stay.left_at, stay.last_seen
