"""What `admit status` prints of bookings, maintenance windows and owners."""

import io
import re
import time
from dataclasses import replace
from datetime import datetime

import pytest
from rich.console import Console

from admit.cli.render.status import render_status
from admit.cli.render.status_calendar import free_until, when
from admit.util.device_labels import in_ranges
from admit.util.units import parse_duration
from admit.views import describe
from admit.views.schema import BlockerStatus, BookingStatus, DrainStatus, HostStatus, Status
from admit.views.selection import EVERYTHING, Selection
from support.plain import gpu

HOUR, DAY = 3600, 86400
NOW = datetime(2027, 1, 6, 12).timestamp()  # a Wednesday


@pytest.fixture(autouse=True)
def at_noon(monkeypatch):
    monkeypatch.setattr(time, "time", lambda: NOW)


def printed(status, selection=EVERYTHING, **screen):
    console = Console(file=io.StringIO(), **{"width": 200} | screen)
    console.print(render_status(status, selection), crop=False)
    text = re.sub(r"\x1b\[[0-9;]*m", "", console.file.getvalue())
    return [" ".join(line.split()) for line in text.splitlines()]


def host(name, count=2, booked_from=None, **whose):
    devices = describe.devices([gpu(index) for index in range(count)], [], {})
    devices[0] = replace(devices[0], booked_from=booked_from)
    return HostStatus(name, False, devices, NOW, False, **whose)


def booking(hours, length=12, user="vision", devices="01", **more):
    begins_at = NOW + hours * HOUR
    until = length and begins_at + length * HOUR
    more = {"blocked_by": []} | more
    return BookingStatus("0" * 12, user, "a", list(devices), begins_at, until, **more)


@pytest.mark.parametrize(
    ("later", "words"),
    [
        (11 * HOUR, "today 23:00"),
        (12 * HOUR, "Thu 00:00"),
        (6 * DAY, "Tue 12:00"),
        (7 * DAY - HOUR, "Wed 2027-01-13 11:00"),
    ],
)
def test_a_weekday_is_given_alone_only_where_it_can_mean_one_day(later, words):
    assert when(NOW + later, NOW) == words


@pytest.mark.parametrize("left", [181, 600, 1921, 3 * HOUR, 3 * HOUR + 121, 2 * DAY + 5000])
def test_the_limit_that_is_offered_still_fits_a_minute_later_and_wastes_little(left):
    limit = parse_duration(re.search(r"limit (\w+)", free_until(NOW + left, NOW)[1][0])[1])
    assert 0.7 * left - 180 < limit <= left - 30 - 60


def test_no_limit_is_offered_just_before_a_booking():
    assert [text for text, _ in free_until(NOW + 150, NOW)] == ["until today 12:02"]


def test_labels_are_written_as_devices_takes_them():
    assert in_ranges(["10", "0", "1", "2", "9", "4", "5:1"]) == "0-2,4,9-10,5:1"


def test_it_says_who_where_and_when_and_whose_a_host_is():
    late = [BlockerStatus(f"{n}" * 12, "speech", "asr" * (n > 0) or None, None) for n in range(5)]
    status = Status(
        [
            host("a", booked_from=NOW + 45 * HOUR),
            host("b", owners=["@vision", "speech"], guests="preemptible"),
            host("c", owners=["@biology"], guests="none"),
        ],
        [],
        drains=[DrainStatus("b", ["1"], "admin", "fan", NOW - HOUR, False, NOW + HOUR)],
        bookings=[
            booking(-1, 2, devices="1", blocked_by=late[1:2]),
            booking(45, name="deadline\x1b[2J", blocked_by=late),
            booking(200, None, "admin", "", name="new driver", kind="drain"),
        ],
    )
    lines = printed(status)
    assert [line.removeprefix("0" * 12 + " ") for line in lines[-5:]] == [
        "now vision GPU 1 of a until today 13:00 (still there: speech asr)",
        "Fri 09:00 vision deadline\\x1b[2J GPU 0-1 of a until Fri 21:00 "
        "(may still be there: speech 000000000000, speech asr, speech asr and 2 more)",
        "Thu 2027-01-14 20:00 maintenance new driver every GPU of a with no end",
        "",
        "GPU 1 of b drained 1h ago by admin, until today 13:00: fan",
    ]
    for shown in (lines, printed(status, Selection(free=True))):
        endings = [line.partition(") ")[2] for line in shown if " of 2 free" in line]
        assert endings == [
            "",
            "(for @vision, speech; guests need --preemptible)",
            "(only for @biology)",
        ]
        assert sum("until Fri 09:00 (--time-limit 1d20h or less)" in line for line in shown) == 1


def test_a_hundred_bookings_leave_one_host_on_one_screen():
    status = Status([host("a", 8)], [], bookings=[booking(n + 1, 1) for n in range(100)])
    screen = printed(status, width=80, height=24, force_terminal=True)
    assert len(screen) <= 22
    assert "and 98 more; --json lists all" in screen
    assert "and 70 more; --json lists all" in printed(status)
