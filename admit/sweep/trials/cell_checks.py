"""Refusing a table's rows and cells that are not what their writer meant for a trial."""

import re
from collections.abc import Mapping, Sequence

from admit.sweep.trials.base import misread
from admit.util.text import quoted

_MONTH = "(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)"
_DATE = "may be a date that a spreadsheet made", "format the column as text, and type it again"
_NEVER_A_VALUE = {
    r"(?:\d+|\d{1,3}(?:[.\s]\d{3})+),\d+(?:[eE][-+]?\d+)?%?|\(\d+\.\d+\)|[\d.]+-"
    r"|\d{1,3}(?:(?:,\d\d\d?)*,\d{3}|(?:[\xa0\u202f\u2009'\u2019]\d{3})+)(?:\.\d+)?": (
        "may be a formatted number",
        "write one like -1234.5",
    ),
    r"#(?:[^\sa-z]+[!?]|N/[AD]|NV|GETTING_DATA|##+)|Err:\d{3}|=[A-Z]+\d*[(*/+-].*": (
        "is a spreadsheet's error or formula",
        "correct that cell",
    ),
    rf"\d\d?[-. /]+(?i:{_MONTH})(?:[-. /]+\d+)?|{_MONTH}[- ]\d+(?:, \d+)?": _DATE,
}
# Each of these is refused only beside a plain number. A whole column of them is meant.
_NO_NUMBER = {
    r"\d\d?([/.])\d\d?\1\d{4}|\d{4}-\d\d-\d\d(?: 00:00:00)?": _DATE,
    r"\([^\d,]+\)|\[[^\d,]+\]|\(\d+\)|[a-z]+ [\d.]+": ("is no number", "correct or remove it"),
}
_FORMS = _NEVER_A_VALUE | _NO_NUMBER
_ANY_FORM = re.compile("[-+]?(?:" + "|".join(_FORMS) + ")")
_NUMBER = re.compile(r"[-+]?(?:\d*\.)?\d+(?:[eE][-+]?\d+|-\d+)?")
_SUM = re.compile(r"\W*((?i:(sub|grand )?-?totals?)|Sum|SUM|Average|AVERAGE|Avg|Mean)(\W*| \(.*\))")
_CHOICE = re.compile(r"sum|average|avg|mean|max|min|none|cls|first|last", re.I)


class CellChecker:
    """Is shown a table's rows in turn, and raises BadRequest at the first that may be misread."""

    def __init__(self, columns: Mapping[str, int], unused: Mapping[int, str]) -> None:
        self._columns, self._unused = columns, unused
        self._first: tuple[str, Sequence[str]] | None = None
        self._alike: dict[int, list[int]] = {}
        """By the hash of a row's used cells, the hashes of the first such row's unused ones."""

    def check(self, where: str, cells: Sequence[str]) -> None:
        self._first = first_where, first = self._first or (where, cells)
        if cells is not first and _is_footer(cells, first):
            label = quoted(next(filter(None, cells)))
            raise misread(where, f"begins with {label}, like a sum or a note", "remove that row")
        self._compare(where, cells, first)
        self._compare(first_where, first, cells)
        own = [hash(cells[place]) for place in self._unused]
        used = hash(tuple(cells[place] for place in self._columns.values()))
        if own and own != (earlier := self._alike.setdefault(used, own)):
            pairs = zip(self._unused.values(), own, earlier, strict=True)
            headings = ", ".join([quoted(heading) for heading, a, b in pairs if a != b][:5])
            cause = f"differs from an earlier row only in {headings}, which the command doesn't use"
            raise misread(where, cause, "put its {COLUMN} in the command")

    def _compare(self, where: str, cells: Sequence[str], other: Sequence[str]) -> None:
        for name, place in self._columns.items():
            if _ANY_FORM.fullmatch(value := cells[place]):
                form = next(form for form in _FORMS if re.fullmatch(f"[-+]?(?:{form})", value))
                if form in _NEVER_A_VALUE or _NUMBER.fullmatch(other[place]):
                    raise misread(f"{where} has {name} {quoted(value)}, which", *_FORMS[form])
        if cells[0].startswith(("#", "//")) and not other[0].startswith(("#", "//")):
            raise misread(where, "may be commented out", "put a space after the #, or remove it")


def _is_footer(cells: Sequence[str], first: Sequence[str]) -> bool:
    place, label = next((place, cell) for place, cell in enumerate(cells) if cell)
    if _SUM.fullmatch(label):
        return any(map(_NUMBER.fullmatch, (*cells, *first))) and not _CHOICE.fullmatch(first[place])
    is_alone = not any(cells[place + 1 :]) and any(first[place + 1 :])
    return is_alone and " " in label and bool(_NUMBER.fullmatch(first[place]))
