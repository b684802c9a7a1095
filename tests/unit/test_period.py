import math
from datetime import datetime

import pytest

from admit.errors import BadRequest
from admit.views.period import months_of, period_between

DAY = 86400
NOW = datetime(2026, 6, 15, 12).timestamp()
MAY = datetime(2026, 5, 1).timestamp()


@pytest.mark.parametrize(
    ("since", "until", "meant"),
    [
        (None, None, (NOW - 7 * DAY, math.inf)),
        (None, "2026-05", (MAY - 7 * DAY, MAY)),
        ("30d", "2 days", (NOW - 30 * DAY, NOW - 2 * DAY)),
        (" 2026/5/1\r\n", "Now", (MAY, math.inf)),
        ("2026-05", "2026-07", (MAY, math.inf)),
        ("2026-05-01t9:30", "2026-05-01  10:00:30", (MAY + 34200, MAY + 36030)),
        ("1970-01-02T00:00z", "1970-01-02 02:00+01:00", (DAY, DAY + 3600)),
    ],
)
def test_a_period_as_people_write_it(since, until, meant):
    assert period_between(since, until, NOW) == meant


@pytest.mark.parametrize(
    ("since", "until", "words"),
    [
        ("2026-13", None, "--since: '2026-13' is not a date"),
        ("0001-01-01", None, "is not a date"),
        (None, "2026-02-30", "--until: '2026-02-30' is not a date"),
        ("2026-07", None, "not a date in the past"),
        ("2026-05", "2026-05", "not after --since"),
        (None, "7", "needs a unit"),
    ],
)
def test_one_that_makes_no_sense(since, until, words):
    with pytest.raises(BadRequest, match=words):
        period_between(since, until, NOW)


@pytest.mark.parametrize(
    ("until", "first", "last"), [(None, "2025-07", "2026-06"), ("2026-01", "2025-01", "2025-12")]
)
def test_a_report_by_month_is_of_twelve(until, first, last):
    since, end = period_between(None, until, NOW, in_months=True)
    months = list(months_of((since, min(end, NOW))))
    assert (len(months), months[0], months[-1]) == (12, first, last)
    assert since == datetime.fromisoformat(f"{first}-01").timestamp()
