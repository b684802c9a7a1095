"""`--table`: a trial for each row of a CSV or TSV file, whose columns fill the command's names."""

import csv
import hashlib
import itertools
import json
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence

from admit.errors import BadRequest
from admit.sweep.trials.base import MAX_TRIALS, Template
from admit.sweep.trials.placeholders import GPU, TRIAL
from admit.sweep.trials.rows import Rows, file_name, read_lines
from admit.util.portable_text import native
from admit.util.text import Say, quoted

_SEPARATORS = ",\t;|"
_HEADINGS_WITHIN = 30
"""Lines, since a sheet may begin with a title."""
# What a spreadsheet makes of a value, and no program reads as it was meant: the cause, and the fix.
_FORMATTED = {
    re.compile(r"[-+]?\d[\d.\s]*(?:,\d+)+(?:\.\d+)?(?:[eE][-+]?\d+)?%?"): (
        "which may be a number or a list",
        "write a number like 1234.5, or write each comma that is meant as \\,",
    ),
    re.compile(r"[-+]?\d{1,3}(?:[\xa0\u202f\u2009'\u2019]\d{3})+(?:\.\d+)?"): (
        "whose digits are grouped",
        "write a number like 1234.5",
    ),
    re.compile(r"#(?:DIV/0!|N/A|NAME\?|NULL!|NUM!|REF!|VALUE!)"): (
        "which is a spreadsheet's error",
        "correct that cell",
    ),
}
_MONTH = "(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)"
_LIKE_A_DATE = re.compile(rf"\d\d?[- ]{_MONTH}(?:[- ]\d+)?|{_MONTH}[- ]\d+(?:, \d+)?")
# In small letters, "sum" and "average" are common values of a trial.
_LIKE_A_TOTAL = re.compile(r"(?:(?i:(?:sub|grand )?totals?)|Sum|Average):?")
_WIDE_NUMBER = re.compile(r"[-+\uff0d]?[\d.\uff0e]+")


class Table(Template):
    """One command, run for each row. A row is the JSON object of the values that it uses."""

    def __init__(self, command: Sequence[str], rows: Iterable[bytes]) -> None:
        super().__init__(command)
        self.rows = self._rows = Rows(rows)
        digest = hashlib.sha256(b"table\0" + json.dumps(list(command)).encode())
        for row in self._rows:
            digest.update(row)
        self.total, self.digest = len(self._rows), digest.hexdigest()

    def values(self, index: int) -> dict[str, str]:
        return {name: native(value) for name, value in json.loads(self._rows[index]).items()}


def read_table(path: str, command: Sequence[str], say: Say) -> Iterator[bytes]:
    """The rows for a `Table`."""
    name, names = file_name(path), Template(command).names
    lines = read_lines(path, "--table", say)
    top = list(itertools.islice(lines, _HEADINGS_WITHIN))
    skipped, separator, headings = _find_headings(top, names, name)
    columns = _columns(headings, names, name)
    reader = _reader(itertools.chain(top[skipped:], lines), separator)
    heading_names = list(map(_as_a_name, headings))
    count, has_date, has_total = 0, False, False
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            if not any(cells) or list(map(_as_a_name, cells)) == heading_names:
                continue  # files joined by `cat` repeat their headings
            if cells[0].startswith("# ") and not any(cells[1:]):
                continue
            if (count := count + 1) > MAX_TRIALS:
                raise BadRequest(f"{name} has over {MAX_TRIALS:,} rows", "split it")
            where = f"line {skipped + reader.line_num} of {name}"
            values = _values(cells, headings, columns, where)
            if not has_date and (date := next(filter(_LIKE_A_DATE.fullmatch, values.values()), "")):
                has_date = True
                say(
                    f"warning: {where} has {quoted(date)}, which is passed as it is; if a "
                    "spreadsheet made that date, format the column as text and type it again"
                )
            if not has_total and _LIKE_A_TOTAL.fullmatch(label := next(filter(None, cells))):
                has_total = True
                say(
                    f"warning: {where} begins with {quoted(label)}, and runs as a trial; if it "
                    "sums up the other rows, remove it"
                )
            yield json.dumps(values).encode()
    except csv.Error as error:
        cause = f"line {skipped + reader.line_num} of {name} is not CSV ({error})"
        raise BadRequest(cause, 'close its quotes, and write a " inside them twice') from None
    if not count:
        raise BadRequest(f"{name} has no rows under its headings", "write one for each trial")
    if unused := [h for at, h in enumerate(headings) if h and at not in columns.values()]:
        say(f"warning: the command doesn't use {', '.join(map(quoted, unused[:10]))} from {name}")


def _reader(lines: Iterable[str], separator: str) -> "csv._reader":  # type: ignore[name-defined]
    # Spaces may pad a quoted cell, and `strict` is what notices a quote that never closes.
    padding = re.compile(rf'("(?:[^"]|"")*")(?: +(?={re.escape(separator)}|$))?')
    lines = (padding.sub(r"\1", line) for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)


def _find_headings(top: list[str], names: list[str], name: str) -> tuple[int, str, list[str]]:
    """The first line that has a column for each name: its number, its separator and its cells."""
    needed = {_as_a_name(each) for each in names if each not in (TRIAL, GPU)}
    if not needed and GPU not in names:
        raise BadRequest(f"the command uses no column of {name}", "put {COLUMN} in it")
    needed = needed or {GPU}
    found = [
        (number, separator, [cell.strip() for cell in cells])
        for number, line in enumerate(top, 1)
        for separator in _SEPARATORS
        for cells in csv.reader([line], delimiter=separator, skipinitialspace=True)
        if any(cells)
    ]
    if not found:
        raise BadRequest(f"{name} is empty", "write a line of headings, and a row for each trial")
    best = max(found, key=lambda each: (len(needed & set(map(_as_a_name, each[2]))), -each[0]))
    present = set(map(_as_a_name, best[2]))
    if missing := [each for each in names if _as_a_name(each) in needed - present]:
        raise BadRequest(
            f"the command has {{{missing[0]}}}, and {name} has no such column "
            f"in {quoted(top[best[0] - 1].strip())}",
            f"add that heading, or write {{{{{missing[0]}}}}} to keep the braces",
        )
    return best


def _columns(headings: list[str], names: list[str], name: str) -> dict[str, int]:
    """By each name that the command uses, the place of its column."""
    columns = {}
    for each in names:
        places = [at for at, heading in enumerate(headings) if heading == each]
        places = places or [a for a, h in enumerate(headings) if _as_a_name(h) == _as_a_name(each)]
        if len(places) > 1:
            raise BadRequest(f"{name} has {len(places)} columns named {each}", "rename the others")
        if places and each == TRIAL:
            raise BadRequest("{trial} is the trial's own number", f"rename that column of {name}")
        if places:
            columns[each] = places[0]
    return columns


def _values(
    cells: list[str], headings: list[str], columns: dict[str, int], where: str
) -> dict[str, str]:
    last = max(at for at, heading in enumerate(headings) if heading)
    if any(cells[last + 1 :]):
        fix = "put quotes round a value that has the separator in it"
        raise BadRequest(f"{where} has more cells than there are headings", fix)
    values = {}
    for name, at in columns.items():
        if not (value := cells[at] if at < len(cells) else ""):
            raise BadRequest(f"{where} has no value for {name}", "fill it in, or remove the line")
        for pattern, (cause, fix) in _FORMATTED.items():
            if pattern.fullmatch(value):
                raise BadRequest(f"{where} has {name} {quoted(value)}, {cause}", fix)
        if not value.isascii() and _WIDE_NUMBER.fullmatch(value):
            value = unicodedata.normalize("NFKC", value)  # as an East Asian keyboard types it
        values[name] = value.replace("\\,", ",")
    return values


def _as_a_name(heading: str) -> str:
    """A heading as a placeholder may spell it: `Batch size` is `{batch_size}`."""
    return re.sub(r"[\s_-]+", "_", heading.casefold().strip("#- "))
