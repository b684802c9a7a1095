"""Refusing a grid's values that were written for a shell or another tool."""

import itertools
import re

from admit.sweep.trials.base import Misreading
from admit.sweep.trials.grid import Axis, Numbers
from admit.util.text import quoted

_NUMBER = r"[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?"
_RANGE = "write a range like 0..4, which includes both ends"
_LIST = "for several, put only commas between them"
_NEVER_A_VALUE = {
    re.compile(
        r"\{-?\w+\.\.-?\w+(?:\.\.\d+)?\}|\$?\(seq .*\)|\.{3}|\u2026"
        r"|(?:np\.|numpy\.)?(?:range|arange|linspace|logspace|interval)\(.*\)"
    ): _RANGE,
    re.compile(r".*\n.*|\{[^{}:]*,[^{}:]*\}|(?:choice|glob)\(.*\)", re.S): _LIST,
}
# Several of one of these forms are labels, as in `16:9,4:3`. One alone, or among others, is not.
_A_VALUE_AMONG_ITS_LIKE = {
    re.compile(r"(\d{1,18})\s*(?:[-\u2013]|to)\s*(\d{1,18})|\d+:\d+(?::\d+)?"): _RANGE,
    re.compile(rf"{_NUMBER}(?:[\s;|\uff0c\u3001]+{_NUMBER})+"): _LIST,
}
_SEVERAL_IN_ONE = re.compile(r"\[.*,.*\]|\(.*,.*\)|.*[\s;|*\uff0c\u3001].*")
_PROSE = re.compile(r"\b(?:an|the|of|in|on|is|to|with)\s|^[~./][^*]* [^~./*][^*]*$", re.I)
_CUT_NUMBER = re.compile(r"-?[1-9]\d{0,2},0\d\d(?:\.\d+)?|-?0,0\d+")


def misreading_of_axis(axis: Axis) -> Misreading | None:
    parts = (part for part in axis.parts if part != ("",))
    values = ["" if isinstance(part, Numbers) else part[0] for part in parts]
    for pair in map(",".join, itertools.pairwise(values)):
        if _CUT_NUMBER.fullmatch(pair):
            return f"has {quoted(pair)}, which would be two values", "write 1000 or 0.01"
    forms = dict(_NEVER_A_VALUE)
    for form, fix in _A_VALUE_AMONG_ITS_LIKE.items():
        if axis.size == 1 or not all(map(form.fullmatch, values)):
            forms[form] = fix
    if axis.size == 1 and not _PROSE.search(values[0]):
        forms[_SEVERAL_IN_ONE] = _LIST
    for value, (form, fix) in itertools.product(values, forms.items()):
        # A pair that runs downwards, like 2026-01, is no range.
        if (ends := form.fullmatch(value)) and (ends.lastindex != 2 or int(ends[1]) < int(ends[2])):
            return f"has {quoted(value)}, which would be one value", fix
    return None
