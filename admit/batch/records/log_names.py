"""A job's log files, from patterns such as `%x-%j.out`. The symbols are Slurm's."""

import os
import re
from collections.abc import Iterable

from admit.model.job import JobRecord, Offer

NUMBER_DIGITS = 9
"""So many fit a seed of 31 bits."""
_SYMBOL = r"%([0-9]{0,2})([%AabJjNnstux])"
_WIDEST = 10


def number_of(job_id: str) -> str:
    """What an sbatch script gets for its id. A new one's id begins with that, so finds it too."""
    beginning = job_id[:NUMBER_DIGITS]
    is_a_number = beginning.isdecimal() and not beginning.startswith("0")
    return beginning if is_a_number else str(int(job_id, 16) % 10**NUMBER_DIGITS)


def symbols_of(job: JobRecord, host: str) -> dict[str, str]:
    """What each letter of a pattern stands for, if the job runs on this host."""
    own = number_of(job.id) if job.sbatch else job.id
    array, index = (job.element.array, job.element.index) if job.element else (own, 0)
    of_the_job = {"j": own, "J": own, "x": job.name, "u": job.user, "N": host}
    of_its_array = {"A": array, "a": str(index), "b": str(index % 10)}
    return of_the_job | of_its_array | {"n": "0", "t": "0", "s": "batch", "%": "%"}


def expanded(pattern: str, symbols: dict[str, str]) -> str:
    """A path. A name stays one piece of text in it: it is no pattern, and leads to no folder."""

    def value_of(match: re.Match[str]) -> str:
        value = re.sub(r"[/\0]|^\.\.?$", "_", symbols[match[2]])
        is_padded = match[1] and match[2] not in "xuN" and value.isdecimal()
        return value.zfill(min(int(match[1]), _WIDEST)) if is_padded else value

    return re.sub(_SYMBOL, value_of, pattern)


def offers_for(job: JobRecord, offers: Iterable[Offer]) -> tuple[Offer, ...]:
    """The offers that hosts have made for a whole submission, with the logs of one of its jobs.

    As a host makes it, an offer has the default log of the submission's first job.
    """

    def fitted(offer: Offer) -> Offer:
        log, error_log = f"{offer.log.rpartition('/')[0]}/{job.id}.log", None
        if job.log or job.error_log:
            symbols = symbols_of(job, offer.host)
            log = expanded(job.log, symbols) if job.log else log
            error_log = job.error_log and expanded(job.error_log, symbols)
        return Offer(offer.host, offer.address, log, offer.folder, error_log)

    return tuple(map(fitted, offers))


def as_pattern(path: str) -> str:
    """The pattern that stands for just this path."""
    return path.replace("%", "%%")


def makes_its_folder(job: JobRecord, pattern: str) -> bool:
    """Whether a log's folder is made if it is missing. For any other log, that is likely a slip."""
    letters = {letter for _, letter in re.findall(_SYMBOL, os.path.dirname(pattern))}
    return bool(job.sbatch or letters - {"%"})
