"""Times as people say them, read on a clock and in a zone that each test sets."""

import contextlib
import time
from datetime import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from admit.errors import BadRequest
from admit.util import moments
from admit.util.moments import format_in_full, parse_begin

BERLIN = "CET-1CEST,M3.5.0,M10.5.0/3"
WEDNESDAY = "2027-01-06 10:00+01:00"


@pytest.fixture
def set_clock():
    with pytest.MonkeyPatch.context() as patch:

        def set_clock(now=WEDNESDAY, zone=BERLIN):
            patch.setenv("TZ", zone)
            time.tzset()
            clock = type("Clock", (), {"time": datetime.fromisoformat(now).timestamp})
            patch.setattr(moments, "time", clock)

        set_clock()
        yield set_clock
    time.tzset()


def understood(text, after=None):
    return format_in_full(parse_begin(text, after).at)


MEANINGS = {
    "Fri 2027-01-08 09:00 CET": [
        *("fri 09:00", "Friday 9am", "9AM FRI", "fri at 9 a.m.", "on fri. at 09", "this fri 9:00"),
        *("jan 8 09:00", "8 January 2027, 9am", "Fri, Jan 8th at 9am", "9am on the 8th of jan"),
        *("2027-01-08T09:00:00", "2027/1/8 9:00", "2027-01-08 09", "2027-01-08t08:00z"),
        *("2027-01-08 08:00 UTC", "2027-01-08T03:00:00.000-05:00", "2027-01-08 13:30 +0530"),
        *("fri 10:00 utc+2", "fri 8am gmt", "Fri Jan  8 09:00:00 CET 2027", "8. Jan 9:00"),
    ],
    "Thu 2027-01-07 17:00 CET": ["tomorrow 5pm", "5 PM tomorrow", "tomorrow at 17", "thurs 17:00"],
    "Wed 2027-01-06 17:30 CET": ["today 17:30", "5:30 PM", "5.30pm", "wed 17:30", "in 7h30m"],
    "Wed 2027-01-06 12:00 CET": ["noon", "12pm", "12 noon", "In 2 hours", "2h from now", "at noon"],
    "Thu 2027-01-07 00:00 CET": ["midnight", "12am", "tomorrow", "today 24:00", "thu"],
    "Fri 2027-01-08 00:00 CET": ["8 jan", "jan8", "2027-01-08", "fri"],
    "Thu 2027-01-07 09:00:05 CET": ["09:00:05"],
    "Wed 2027-01-06 11:00 CET": ["in an hour", "+01:00:00"],
    "Wed 2027-01-13 09:00 CET": ["wed 9am", "next wed 9am"],
    "Mon 2027-01-11 09:00 CET": ["next monday 9am"],
    "Tue 2027-07-20 09:00 CEST": ["jul 20 9am", "20 jul 09:00 cest"],
    "Tue 2028-02-29 00:00 CET": ["feb 29"],
    "Sun 2027-10-31 02:30 CEST": ["2027-10-31 02:30 CEST", "2027-10-31 02:30 +02:00"],
    "Sun 2027-10-31 02:30 CET": ["2027-10-31 02:30 CET", "2027-10-31 02:30+01:00"],
}


@pytest.mark.parametrize("meant", MEANINGS)
def test_what_is_understood(set_clock, meant):
    texts = [meant, *MEANINGS[meant]]
    assert {text: understood(text) for text in texts} == dict.fromkeys(texts, meant)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("9", "could be an hour, a day or a delay; write 09:00 or +9h"),
        ("fri at 9", "could be before noon or after; write 9am or 9pm"),
        ("fri 17", "has a bare 17"),
        ("next fri 9am", "could be 2027-01-08 or 2027-01-15"),
        ("next sun", "could be 2027-01-10 or 2027-01-17"),
        ("fri midnight", "write 00:00 or 24:00"),
        ("1/8", "more than one way"),
        ("1-8", "more than one way"),
        ("8.1.2027 09:00", "more than one way"),
        ("2027-03-28 02:30", "skipped when the clocks go forward"),
        ("2027-10-31 02:30", "add +02:00 for the first, or +01:00 for the second"),
        ("jul 20 09:00 CET", "this host is on CEST"),
        ("fri 9am PST", "zone that is not known"),
        ("thu jan 8", "2027-01-08 is a Friday"),
        ("tomorrow fri 9am", "2027-01-07 is a Thursday"),
        ("today 9am", "in the past; it is now Wed 2027-01-06 10:00 CET"),
        ("this wed 9am", "in the past"),
        ("jan 5", "in the past"),
        ("dec 31", "in the past"),
        ("feb 30", "not in the calendar"),
        ("13pm", "not a time of day"),
        ("24:01", "not a time of day"),
        ("in 5", "not a length of time"),
        ("fri sat", "is not a time"),
        ("9am 5pm", "is not a time"),
        ("fri 09:00-11:00", "a range"),
        ("fri 09:00 +2h", "is not a time"),
        ("9" * 5000, "is not a time"),
    ],
    ids=lambda text: text[:20],
)
def test_what_is_refused_and_why(set_clock, text, said):
    with pytest.raises(BadRequest) as refusal:
        parse_begin(text)
    assert said in str(refusal.value)


def test_an_end_is_read_from_its_beginning(set_clock):
    friday = datetime(2027, 1, 8, 9)
    ends = {
        "17:00": "Fri 2027-01-08 17:00 CET",
        "8am": "Sat 2027-01-09 08:00 CET",
        "+4h": "Fri 2027-01-08 13:00 CET",
        "thu noon": "Thu 2027-01-14 12:00 CET",
        "in 3d": "Sat 2027-01-09 10:00 CET",
    }
    assert {text: understood(text, friday) for text in ends} == ends
    assert parse_begin("+4h", friday).delay is None
    for text in "tomorrow 5pm", "+0", "now", "jan 8 09:00":
        with pytest.raises(BadRequest, match="give a time after Fri 2027-01-08 09:00 CET"):
            parse_begin(text, friday)


def test_a_time_of_day_keeps_to_the_clock_across_a_change(set_clock):
    set_clock("2027-03-27 12:00+01:00")
    assert understood("09:00") == "Sun 2027-03-28 09:00 CEST"
    set_clock("2027-03-28 03:10+02:00")
    assert understood("02:00") == "Mon 2027-03-29 02:00 CEST"
    set_clock("2027-10-31 02:45+02:00")
    assert understood("02:30") == "Sun 2027-10-31 02:30 CET"


def test_a_day_whose_midnight_is_skipped_in_a_zone_with_no_name(set_clock):
    set_clock(zone="<-04>4<-03>,M9.1.6/24,M4.1.6/24")
    assert understood("sep 5") == "Sun 2027-09-05 01:00 -03:00"
    assert understood("Sun 2027-09-05 01:00 -03:00") == "Sun 2027-09-05 01:00 -03:00"


WORDS = "fri next jan 8 31 9 0 am pm : - + / . at in h utc t z 2027 0000 9999 noon today ٩ ² |"


@given(st.lists(st.sampled_from([*WORDS.split(), " ", " "]), max_size=8).map("".join))
def test_any_text_is_a_time_to_come_or_is_refused(text):
    now = time.time()
    with contextlib.suppress(BadRequest):
        assert parse_begin(text).at >= now
