"""Running the checks in turn."""

from collections.abc import Callable, Iterator, Mapping

from admit.errors import AdmitError
from admit.machine.machine import Machine
from admit.manage.doctor.cards import check_cards
from admit.manage.doctor.findings import PROBLEM, Finding, Findings
from admit.manage.doctor.folder import check_folder
from admit.manage.doctor.pool import check_pool

Check = Callable[[Machine], Findings]


def examine(machine: Machine, further: Mapping[str, Check] | None = None) -> Iterator[Finding]:
    """Run the usual checks and any `further` ones, by subject. One's failure stops no other."""
    usual: dict[str, Check] = {"driver": check_cards, "claims": check_folder, "redis": check_pool}
    for subject, check in {**usual, **(further or {})}.items():
        yield from findings_of(subject, check(machine))


def findings_of(subject: str, check: Findings) -> Iterator[Finding]:
    """What a check finds. If it fails, that is its last finding."""
    try:
        for level, text in check:
            yield Finding(subject, level, text)
    except AdmitError as error:
        yield Finding(subject, PROBLEM, str(error))
