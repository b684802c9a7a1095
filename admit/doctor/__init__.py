"""The checks of `admit doctor`. Each problem comes with its fix."""

from collections.abc import Callable, Iterator, Mapping

from admit.doctor.cards import check_cards
from admit.doctor.findings import OK, PROBLEM, WARNING, Finding, Findings
from admit.doctor.folder import check_folder
from admit.doctor.pool import check_pool
from admit.errors import AdmitError
from admit.machine import Machine

__all__ = ["OK", "PROBLEM", "WARNING", "Check", "Finding", "examine"]

Check = Callable[[Machine], Findings]


def examine(machine: Machine, further: Mapping[str, Check] | None = None) -> Iterator[Finding]:
    """Run the usual checks and any `further` ones, by subject. One's failure stops no other."""
    usual: dict[str, Check] = {"driver": check_cards, "claims": check_folder, "redis": check_pool}
    for subject, check in {**usual, **(further or {})}.items():
        try:
            for level, text in check(machine):
                yield Finding(subject, level, text)
        except AdmitError as error:
            yield Finding(subject, PROBLEM, str(error))
