import time
from datetime import datetime, timedelta

import pytest

from admit.errors import BadRequest
from admit.util.moments import parse_begin, parse_since


@pytest.mark.parametrize("hours", [-1, 1])
def test_a_time_of_day_is_its_next_coming(hours):
    then = (datetime.now() + timedelta(hours=hours)).replace(second=0, microsecond=0)
    expected = then + timedelta(days=hours < 0)
    assert parse_begin(f" {then.hour}:{then.minute:02} ").at == expected.timestamp()


@pytest.mark.parametrize("text", ["2035-01-07 09:00", "2035-01-07t09:00:00", "2035-01-07  9:00"])
def test_a_date(text):
    assert parse_begin(text).at == datetime(2035, 1, 7, 9).timestamp()


def test_a_date_in_another_zone():
    assert parse_begin("2035-01-07 09:00+02:00") == parse_begin("2035-01-07 07:00+00:00")


@pytest.mark.parametrize("value", ["+2h", "2H", "now + 120m", timedelta(hours=2)])
def test_a_delay(value):
    assert parse_begin(value).at - time.time() == pytest.approx(7200, abs=60)


@pytest.mark.parametrize(
    "value", ["", "22", "25:00", "07/01/2035", "2020-01-01", "2035-13-01", "9999-12-31", "-2h", 5]
)
def test_what_is_refused(value):
    with pytest.raises(BadRequest):
        parse_begin(value)


def test_since_takes_a_month_and_refuses_the_future():
    assert parse_since("2020-01") == datetime(2020, 1, 1).timestamp()
    with pytest.raises(BadRequest, match="not a date in the past"):
        parse_since("2999-01-01")


@pytest.mark.parametrize("value", [timedelta(hours=5), "+5h"])
def test_a_delay_is_a_length_of_time_on_the_night_when_the_clocks_change(monkeypatch, value):
    now = time.gmtime()
    zone = f"WIN0SUM,{now.tm_yday - 1}/{now.tm_hour + 2},{(now.tm_yday + 100) % 365}"
    try:
        with monkeypatch.context() as patch:
            patch.setenv("TZ", zone)
            time.tzset()
            begin = parse_begin(value)
    finally:
        time.tzset()
    assert (begin.at - time.time(), begin.delay) == (pytest.approx(5 * 3600, abs=60), 5 * 3600)
