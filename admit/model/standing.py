"""What decides a user's place in a host's queue: recent use, and the rules that it is read by."""

import math
from dataclasses import replace

from admit.util.data import Frozen

HALF_LIFE = PROMOTE_AFTER = 86400.0
_SAME_WITHIN_SECONDS = 0.25


class Standing(Frozen):
    """One user's figures, as their own processes publish them. The field names are JSON keys.

    It carries its own rules, so that waiters who read different policies still find one order.
    """

    gpu_seconds: float = 0.0
    """The recent use at the time `at`."""
    gpus: float = 0.0
    """The rate at which it has grown since."""
    at: float = 0.0
    half_life: float = HALF_LIFE
    weight: float = 1.0
    promote_after: float | None = PROMOTE_AFTER
    by_arrival: bool = False
    """Whether `half_life` is set to `none`. Use is still counted, in case that changes."""
    pool: str = ""
    """The pool whose figure it is. Empty if it was added up on this host."""

    def __post_init__(self) -> None:
        if not self.half_life or not self.weight or self.promote_after == 0:
            raise ValueError("not a standing")

    def use_at(self, now: float) -> float:
        """The recent use in GPU-seconds, if the rate has not changed."""
        seconds = max(now - self.at, 0.0)
        faded = self.gpu_seconds * math.pow(0.5, seconds / self.half_life)
        return faded + self.gpus * self.worth(seconds)

    def worth(self, seconds: float) -> float:
        """What the last `seconds` on one GPU count as, since their beginning has already faded."""
        lifetime = self.half_life / math.log(2)
        return -lifetime * math.expm1(-max(seconds, 0.0) / lifetime)

    def counts_all_of(self, last: "Standing") -> bool:
        """Whether this figure from a pool may replace the last one, and erase none of its use."""
        return self.pool == last.pool or self.gpu_seconds >= 0.99 * last.use_at(self.at)

    def says_the_same(self, newer: "Standing") -> bool:
        """Whether `newer` only repeats this one at a later time, and so need not be published."""
        drift = abs(self.use_at(newer.at) - newer.gpu_seconds)
        alike = replace(self, gpu_seconds=newer.gpu_seconds, at=newer.at) == newer
        return alike and drift <= _SAME_WITHIN_SECONDS * self.gpus + 1e-6 * newer.gpu_seconds
