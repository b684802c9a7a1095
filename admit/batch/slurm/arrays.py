"""An array's elements, and the ids of the jobs that an sbatch script makes."""

import os
import re

from admit.batch.records.folder import JobFolder
from admit.batch.records.log_names import NUMBER_DIGITS
from admit.batch.records.sources import Sources
from admit.errors import BadRequest
from admit.model.job import MAX_AT_ONCE, Element
from admit.util.ids import new_id
from admit.util.text import quoted

_RANGE = r"([0-9]{1,9})(?:-([0-9]{1,9})(?::([0-9]{1,9}))?)?"


def parse_array(typed: str) -> list[Element]:
    """The elements of `0-9`, `1,3,5` or `0-99:2%4`, in order. They have no array's number yet."""
    listed, sign, cap = re.sub(r"[][\s]", "", typed).partition("%")
    matches = [re.fullmatch(_RANGE, item) for item in listed.split(",")]
    numbers = [(int(m[1]), int(m[2] or m[1]), int(m[3] or 1)) for m in matches if m]
    is_sound = all(matches) and all(first <= last and step for first, last, step in numbers)
    if not is_sound or (sign and not re.fullmatch("[0-9]{1,9}", cap)):
        raise BadRequest(
            f"{quoted(typed)} is not a list of indices", "write 0-9, 1,3,5 or 0-99:2%4"
        )
    ranges = [range(first, last + 1, step) for first, last, step in numbers]
    if (count := sum(map(len, ranges))) > MAX_AT_ONCE:
        fix = f"split it into arrays of at most {MAX_AT_ONCE:,}, or use `admit sweep`"
        raise BadRequest(f"that is {count:,} jobs", fix)
    indices = sorted({index for some in ranges for index in some})
    shape = len(indices), indices[0], indices[-1], ranges[0].step if len(ranges) == 1 else 1
    return [Element("", index, *shape, int(cap or 0) or None) for index in indices]


def numbered_ids(folder: JobFolder, count: int) -> list[str]:
    """New ids that begin with successive numbers, which none of the user's jobs here has."""
    sources, least = Sources(folder), 10 ** (NUMBER_DIGITS - 1)
    sources.save()
    while True:
        first = least + int.from_bytes(os.urandom(8), "big") % (9 * least - count)
        numbers = list(map(str, range(first, first + count)))
        if not sources.has_record_between(numbers[0], f"{numbers[-1]}~"):
            ending = new_id()[NUMBER_DIGITS:]
            return [number + ending for number in numbers]
