"""The cap on how many elements of an array run at once, as in `--array=0-99%4`.

Only an array's first few unfinished elements have their turn. Every host has the elements in the
same order, and an element that has ended stays so. A host that hears late of an ending therefore
starts too few, and never too many, so the cap holds across hosts with no lock.
"""

import bisect
import time

from admit.model.job import JobRecord

_Place = tuple[float, int, str]


class Caps:
    """The unfinished elements of a runner's capped arrays."""

    def __init__(self) -> None:
        self._lines: dict[str, list[_Place]] = {}
        self._caps: dict[str, int] = {}
        self._places: dict[str, tuple[str, _Place]] = {}
        self._turns: dict[str, float] = {}
        self._changed: set[str] = set()
        self.has_newcomers = False
        """Set by `add`, for the caller to clear once it has looked for their earlier fellows."""

    def add(self, job: JobRecord) -> None:
        if not (job.element and job.element.cap) or job.id in self._places:
            return
        array, place = job.element.array, (job.submitted_at, job.element.index, job.id)
        bisect.insort(self._lines.setdefault(array, []), place)
        self._caps[array], self._places[job.id] = job.element.cap, (array, place)
        self._changed.add(array)
        self.has_newcomers = True

    def remove(self, job_id: str) -> None:
        if job_id in self._places:
            array, place = self._places.pop(job_id)
            del self._lines[array][bisect.bisect_left(self._lines[array], place)]
            self._turns.pop(job_id, None)
            self._changed.add(array)

    def turn_of(self, job: JobRecord) -> float | None:
        """Since when no cap has held a job back. None while one does."""
        return self._turns.get(job.id) if job.element and job.element.cap else 0.0

    def give_turns(self) -> set[str]:
        """Returns the ids of the jobs whose turn has just come."""
        first = set[str]()
        for array in self._changed:
            first.update(job_id for *_, job_id in self._lines[array][: self._caps[array]])
            if not self._lines[array]:
                del self._lines[array], self._caps[array]
        self._changed.clear()
        first -= self._turns.keys()
        self._turns |= dict.fromkeys(first, time.time())
        return first
