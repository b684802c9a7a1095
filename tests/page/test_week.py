"""Bookings and owners on the page: the coming week, and the terms of what is free."""

import contextlib
import json
import shlex
from dataclasses import replace
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest
from bench import host_with_redis
from exporter.harness import Exporter

from admit.views import describe
from admit.views.schema import BlockerStatus, BookingStatus, DrainStatus, HostStatus, Status
from page.browser import PHONE, Tab
from page.test_browser import HOSTILE, LEAST_CONTRAST
from support.host import playing
from support.plain import gpu

ZONE = "Europe/Berlin"
MACHINE = """
[[gpu]]
count = 2
[[gpu]]
mig = ["3g.40gb"]
"""
# Where a block is, as parts of its track's width and height.
BOX = """(block) => {
  const [a, b] = [block, block.parentElement].map((e) => e.getBoundingClientRect());
  return [(a.x - b.x) / b.width, a.width / b.width, (a.y - b.y) / b.height, a.height / b.height];
}"""


def at(day, hour):
    """In March 2027, on whose Sunday the 28th the clocks go forward."""
    return datetime(2027, 3, day, hour, tzinfo=ZoneInfo(ZONE)).timestamp()


NOW = at(24, 12)


def made_up_host(name, **whose):
    devices = describe.devices([gpu(index, uuid=f"{name}-{index}") for index in range(8)], [], {})
    return HostStatus(name, False, devices, NOW, False, **whose)


def booking(number, user, host, devices, begins_at, until, blocked_by=(), **more):
    labels = list(map(str, devices))
    return BookingStatus(f"{number:012}", user, host, labels, begins_at, until, blocked_by, **more)


@pytest.fixture(scope="module")
def served():
    with host_with_redis(1) as (host, _):
        yield Exporter(host, interval="10s").url


@pytest.fixture
def show(browser, served):
    """Opens the exporter's page in Berlin, with a made-up status in place of its own."""
    headers = {"Admit-Scope": "pool", "Admit-Read-At": str(NOW)}
    headers |= {"Admit-Age": "0", "Admit-Next-In": "600"}
    with contextlib.closing(Tab(browser, timezone_id=ZONE)) as tab:

        def opened(status, query=""):
            body = json.dumps(status, default=vars)
            tab.page.route("**/status.json", lambda r: r.fulfill(body=body, headers=headers))
            return tab.open(f"{served}/{query}")

        yield opened


def test_the_commands_that_it_offers_start_at_once(make_host, redis, export, tab):
    host = make_host(MACHINE, redis)
    host.env |= playing("admin")
    tab.open(export(host).url).shows(".offer", "2 free")
    assert tab.texts("#week, .terms, .how") == []

    host.admit("reserve", "--devices", 0, "--begin", "+5h", "--for", "2h", env=playing("vision"))
    host.admit("drain", "--begin", "+30h", "--until", "+1h", "--reason", "new driver")
    host.admit("policy", "set", "owners", "vision,speech", "--host", host.name)
    tab.shows("#week", "new driver · all 3 GPUs").shows("#week", "vision · GPU 0")
    tab.shows(".offer", "for vision, speech · until").fits("week")
    assert tab.texts(".how") == [
        f"admit run {flags} or less; guests need --preemptible"
        for flags in ("--time-limit 1d5h", "--time-limit 4h", "--mig 3g.40gb --time-limit 1d5h")
    ]
    commands = tab.texts(".how > code:first-child")
    for command, device in zip(commands, ("1", "0", "2:0"), strict=True):
        rest = "--no-wait", "--devices", device, "true"
        host.admit(*shlex.split(command)[1:], *rest, env=playing("speech"))
    host.admit("run", "--preemptible", "--no-wait", "-n", 2, "true", env=playing("guest"))
    assert "(--time-limit 4h or less)" in host.admit("status", "--free").out

    host.admit("policy", "set", "guests", "none", "--host", host.name)
    tab.shows(".offer", "only for vision, speech")
    assert "guests" not in tab.text(".offer")


def test_a_week_is_drawn_to_scale_in_the_viewers_zone_and_told_in_words(show):
    late = [BlockerStatus("f" * 12, "speech", "asr", at(27, 8))]
    status = Status(
        [made_up_host("a"), made_up_host("b", owners=["@biology"], guests="none")],
        [],
        drains=[
            DrainStatus("b", ["7"], "admin", "fan", at(1, 0), False),
            DrainStatus("b", ["0"], "admin", "cable", at(24, 9), False, at(24, 17)),
        ],
        bookings=[
            booking(1, "admin", "b", [0], at(24, 9), at(24, 17), name="cable", kind="drain"),
            booking(2, "vision", "a", range(8), at(26, 9), at(26, 21), late, name="deadline"),
            booking(3, "speech", "a", [0, 4, 5], at(29, 0), at(30, 0)),
            booking(4, "admin", "a", range(8), at(31, 8), None, kind="drain"),
            booking(5, "language", "a", [2], at(31, 0) + 10 * 86400, at(31, 3) + 10 * 86400),
        ],
    )
    tab = show(status)
    tab.page.set_viewport_size(PHONE)
    assert "Times in Europe/Berlin" in tab.text("#week .heading")
    assert tab.text(".scale") == "Wed 24 Thu 25 Fri 26 Sat 27 Sun 28 Mon 29 Tue 30 Wed 31"
    assert tab.texts("#week .name") == ["a 1 after this week", "b only for @biology"]

    hours = 8 * 24 - 1
    monday = [(5 * 24 - 1) / hours, 24 / hours]
    boxes = [b.evaluate(BOX) for b in tab.page.locator(f"[data-entry='{3:012}']").all()]
    assert boxes == [
        pytest.approx([*monday, 0, 1 / 8], abs=0.002),
        pytest.approx([*monday, 4 / 8, 2 / 8], abs=0.002),
    ]
    assert tab.page.locator(".past").first.evaluate(BOX)[1] == pytest.approx(12 / hours, abs=0.002)

    tab.page.click("#week .more")
    assert tab.texts(".entry") == [
        f"Fri 09:00–21:00 vision deadline · all 8 GPUs {2:012} "  # noqa: RUF001
        "May still be there: speech asr (until Sat 08:00)",
        f"Mon 00:00 – Tue 00:00 speech · 3 GPUs (0,4-5) {3:012}",  # noqa: RUF001
        f"Wed 31 Mar 08:00, with no end maintenance · all 8 GPUs {4:012}",
        f"Sat 10 Apr 00:00–03:00 language · GPU 2 {5:012}",  # noqa: RUF001
        "now, with no end maintenance fan · GPU 7",
        f"now – today 17:00 maintenance cable · GPU 0 {1:012}",  # noqa: RUF001
    ]
    for scheme in ("light", "dark"):
        tab.page.emulate_media(color_scheme=scheme)
        assert tab.page.evaluate(LEAST_CONTRAST) >= 4.5

    show(status, "?user=speech&host=a")
    assert tab.texts(".entry .who > :nth-child(2)") == ["vision", "speech", "maintenance"]


def test_thirty_hosts_with_a_hundred_bookings_are_short_and_each_can_be_reached(show):
    hosts = [made_up_host(f"gpu{number}") for number in range(1, 31)]
    starts = ((n, NOW + 5400 * (n + 1)) for n in range(100))
    bookings = [booking(n, "vision", f"gpu{11 + n % 20}", range(4), t, t + 7200) for n, t in starts]
    tab = show(Status(hosts, [], bookings=bookings))
    tab.page.set_viewport_size(PHONE)
    assert tab.texts("#week h3") == [f"gpu{number}" for number in range(11, 17)]
    assert tab.page.locator("#week").bounding_box()["height"] < 1.25 * PHONE["height"]

    tab.page.click(".sheet > .more")
    assert (len(tab.texts("#week h3")), len(tab.texts(".block"))) == (30, 100)
    tab.page.click(f"[data-entry='{99:012}']")
    picked = tab.page.locator(".entry[data-look=picked]")
    assert f"{99:012}" in picked.inner_text()
    assert tab.is_in_view(picked)


def test_hostile_names_stay_text(show):
    hosts, bookings = [], []
    for number, text in enumerate(HOSTILE):
        host = made_up_host(text, owners=[text, text], guests="preemptible")
        hosts.append(replace(host, devices=[replace(host.devices[0], booked_from=at(25, 0))]))
        late = [BlockerStatus("f" * 12, text, text, None)]
        bookings.append(booking(number, text, text, [0], at(25, 0), at(28, 0), late, name=text))
    tab = show(Status(hosts, [], bookings=bookings))
    tab.page.click(".offer .more")
    tab.fits("week-hostile")
    assert tab.page.locator("main :is(img, script)").count() == 0
    for text in HOSTILE:
        for part in (".offer .terms", "#week .name", ".block", ".entry .who", ".entry .caution"):
            assert text in tab.text(part)
