"""`--table`: a trial for each row of a CSV or TSV file, whose columns fill the command's names."""

import csv
import hashlib
import itertools
import json
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence

from admit.errors import BadRequest
from admit.sweep.trials.base import MAX_TRIALS, Template, misread
from admit.sweep.trials.cell_checks import CellChecker
from admit.sweep.trials.placeholders import BUILT_IN, TRIAL
from admit.sweep.trials.rows import BOM, Rows, file_name, read_lines
from admit.util.portable_text import native
from admit.util.text import Say, quoted

_SEPARATORS = "\t;|,"
_HEADINGS_WITHIN = 30
"""Lines, since a sheet may begin with a title."""
# A comment, a fence, or a rule as Markdown and `psql` draw one.
_NO_ROW = re.compile(r"(#|//)(\s.*)?|```\w*|(?=.*(---|\|))[-=:+|,;\s]*")
_WIDE_NUMBER = re.compile(r"[-+\uff0d\u2212]?[\d.\uff0e]+")
_LIST_OF_NUMBERS = re.compile(r"[-+.\deE]+(\\, ?[-+.\deE]+)+")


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


def read_table(path: str, command: Sequence[str], say: Say, literal: bool) -> Iterator[bytes]:
    """The rows for a `Table`. It raises at the first that may not be what was meant."""
    name, template = file_name(path), Template(command)
    lines = read_lines(path, "--table", say)
    top = list(itertools.islice(lines, _HEADINGS_WITHIN))
    skipped, separator, headings = _find_headings(top, template.names, name)
    columns = _columns(headings, template.names, name)
    unused = {at: h for at, h in enumerate(headings) if h and at not in columns.values()}
    heading_names, checker, count = list(map(_as_a_name, headings)), CellChecker(columns, unused), 0
    width = max(at for at, heading in enumerate(headings) if heading) + 1
    needed = [each for each in columns if each not in template.may_be_empty]
    last_blank = None
    for where, cells in _rows(itertools.chain(top[skipped:], lines), separator, skipped, name):
        if not any(cells):
            last_blank = where
            continue
        if last_blank and not (needed or unused or literal):
            fix = "remove it, or for a trial with no values add a column that names each row"
            raise misread(last_blank, "is empty, and would be skipped", fix)
        if _as_a_name(cells[0]) == heading_names[0] and [*map(_as_a_name, cells)] == heading_names:
            continue  # files joined by `cat` repeat their headings
        if (count := count + 1) > MAX_TRIALS:
            raise BadRequest(f"{name} has over {MAX_TRIALS:,} rows", "split it")
        if any(cells[width:]):
            fix = "put quotes round a value that has the separator in it"
            raise BadRequest(f"{where} has more cells than there are headings", fix)
        cells = (cells + [""] * width)[:width]
        values = {each: cells[at] for each, at in columns.items()}
        if not literal:
            checker.check(where, cells)
        if empty := next((each for each in needed if not values[each]), None):
            fix = f"fill it in, or write {{{empty}?}} to drop its word there"
            raise BadRequest(f"{where} has no value for {empty}", fix)
        yield json.dumps({each: _as_passed(value) for each, value in values.items()}).encode()
    if not count:
        raise BadRequest(f"{name} has no rows under its headings", "write one for each trial")
    if unused:
        say(f"the command doesn't use {', '.join(map(quoted, [*unused.values()][:10]))} of {name}")


def _rows(
    lines: Iterable[str], separator: str, skipped: int, name: str
) -> Iterator[tuple[str, list[str]]]:
    """Each row that is no comment: where it begins, and its cells."""
    lines, copies = itertools.tee(lines)
    reader, lines_read = csv.reader(lines, delimiter=separator, skipinitialspace=True), 0
    try:
        for cells in reader:
            where = f"line {skipped + lines_read + 1} of {name}"
            text = "".join(itertools.islice(copies, reader.line_num - lines_read))
            if not _NO_ROW.fullmatch(text.rstrip().lstrip(" ")):
                yield where, [_as_written(cell, text) for cell in cells]
            lines_read = reader.line_num
    except csv.Error as error:
        cause = f"line {skipped + lines_read + 1} of {name} is not CSV ({error})"
        raise BadRequest(cause, 'close its quotes, and write a " inside them twice') from None


def _as_written(cell: str, row: str) -> str:
    """A quoted cell whole, and any other less the spaces around it. `row` is the text it is from.

    The reader's `strict` would find a stray quote too, but it refuses spaces after a closing one.
    """
    if cell and '"' in row:
        for text in cell, cell.rstrip(" "):
            if '"' + text.replace('"', '""') + '"' in row:
                return text
        if cell not in row or "\n" in cell:
            raise csv.Error("a quote is out of place")
    return cell.lstrip(BOM).strip()


def _find_headings(top: list[str], names: list[str], name: str) -> tuple[int, str, list[str]]:
    """The first line that has a column for each name: its number, its separator and its cells."""
    needed = {_as_a_name(each) for each in names if each not in BUILT_IN}
    if not (needed := needed or set(names) - {TRIAL}):
        raise BadRequest(f"the command uses no column of {name}", "put {COLUMN} in it")
    found = []
    for number, line in enumerate(top, 1):
        separator = max(_SEPARATORS, key=lambda one: _fitness(one, line, top[number:]))
        if any(cells := _cells(line, separator)):
            found.append((number, separator, cells))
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


def _fitness(separator: str, headings: str, rows: list[str]) -> tuple[bool, bool, int]:
    """How well a separator explains a line of headings, and the rows under it.

    Headings often have commas and never tabs, but a tab may be padding after a comma.
    """
    cells = _cells(headings, separator)
    if len(cells) < 2 or any(cell.endswith((",", ";", "|")) for cell in cells):
        return False, separator == ",", 0
    return True, separator == "\t", sum(len(_cells(row, separator)) == len(cells) for row in rows)


def _cells(line: str, separator: str) -> list[str]:
    cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    return [cell.strip() for cell in cells]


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


def _as_passed(value: str) -> str:
    if not value.isascii() and _WIDE_NUMBER.fullmatch(value):  # as an East Asian keyboard types it
        return unicodedata.normalize("NFKC", value).replace("\u2212", "-")
    return value.replace("\\", "") if _LIST_OF_NUMBERS.fullmatch(value) else value  # as in a grid


def _as_a_name(heading: str) -> str:
    """A heading as a placeholder may spell it: `Batch size` is `{batch_size}`."""
    return re.sub(r"[\s_-]+", "_", heading.casefold().strip(f'#- "{BOM}'))
