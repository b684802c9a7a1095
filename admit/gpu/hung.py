"""The rule for a card on which the driver hangs or crashes. Requests and the exporter share it.

Such a card is unhealthy, however many others do the same, and the cards that answer stay in use.
Asking it again can cost a whole deadline, so it is left alone for a pause that doubles each time.
"""

from typing import NamedTuple

_SHORTEST_PAUSE, _LONGEST_PAUSE = 1.0, 300.0


class _Pause(NamedTuple):
    until: float
    seconds: float


class HungCards:
    """The hung cards of one host, by index. The caller gives each time, on any one clock."""

    def __init__(self) -> None:
        self._pauses: dict[int, _Pause] = {}

    def __contains__(self, index: int) -> bool:
        return index in self._pauses

    def __len__(self) -> int:
        return len(self._pauses)

    def may_ask(self, index: int, now: float) -> bool:
        return index not in self._pauses or now >= self._pauses[index].until

    def due(self, now: float) -> list[int]:
        """The hung cards whose pause is over, in the order in which their pauses ended."""
        in_order = sorted(self._pauses, key=self._pauses.__getitem__)
        return [index for index in in_order if self.may_ask(index, now)]

    def note_hang(self, index: int, asked_at: float, now: float) -> None:
        """Leave the card alone for at least as long as it has just cost."""
        last = self._pauses[index].seconds if index in self._pauses else 0.0
        seconds = min(max(2 * last, now - asked_at, _SHORTEST_PAUSE), _LONGEST_PAUSE)
        self._pauses[index] = _Pause(now + seconds, seconds)

    def note_answer(self, index: int) -> None:
        self._pauses.pop(index, None)
