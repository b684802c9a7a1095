"""Bookings under the races and outages that are too narrow for a storm to hit."""

import json
import os
import time
from dataclasses import replace

import pytest

from admit.claims import calendar as calendar_files
from admit.claims.calendar import Calendar
from admit.errors import AdmitError
from admit.machine.calendar import exchange, pool_calendar
from admit.machine.machine import Machine
from admit.manage.bookings import Wish, book
from admit.manage.drains import new_drain
from admit.manage.maintenance import schedule
from admit.model.booking import ended
from admit.model.claim import RESERVATION, Claim, Hardware
from admit.model.request import Request
from admit.store.recent_use import read_standing
from admit.util.ids import new_id
from admit.util.users import current_user
from faults import disk
from faults.checks import ONE_CARD, WAIT, stopped
from support import until
from support.proxy import is_commit

HOUR = 3600
_HELD_UP_AFTER_THE_PLAN = """
import subprocess, time
import admit
from admit.admission import waiter

def take_late(*given, take=waiter.take, now=time.time):
    time.time = lambda: now() + 120
    return take(*given)

subprocess.run(["admit", "reserve", "--begin=+1h"], check=True)
waiter.take = take_late
try:
    admit.acquire(max_wait=0, time_limit="58m")
except admit.Unavailable:
    print("waits")
"""
_BOOKED_AFTER_THE_PLAN = """
import subprocess
import admit
from admit.admission import waiter

def take_late(*given, take=waiter.take):
    subprocess.run(["admit", "reserve", "--begin=+1h"], check=True)
    return take(*given)

waiter.take = take_late
try:
    admit.acquire(max_wait=0)
except admit.Unavailable:
    print("waits")
"""


@pytest.fixture
def node(make_host, redis):
    return make_host(1, redis)


@pytest.fixture
def machine(node, redis):
    with Machine(node.settings(redis_url=redis.url)) as machine:
        yield machine


def booking_on(host, begins_in, ends_in):
    now, booking_id = time.time() // 1, new_id()
    times = dict.fromkeys(("since", "started_at", "begins_at"), now + begins_in)
    where = {"host": host.name, "devices": tuple(host.uuids), "weight": 1.0, "token": booking_id}
    return Claim(booking_id, kind=RESERVATION, user="user1", until=now + ends_in, **times, **where)


def store(machine, version):
    pool_calendar(machine).put(version)
    pool_calendar(machine).take_due_steps()


def recent_hours(machine):
    return read_standing(machine.connection, "user1").gpu_seconds / HOUR


def reported_hours(host):
    report = json.loads(host.admit("report", "--leases", "--json", "--since=1d").out)
    return [round(lease["leased_gpu_hours"], 1) for lease in report["leases"]]


def test_a_booking_that_comes_after_the_plan_keeps_the_card(make_host):
    ran = make_host(1).python(_BOOKED_AFTER_THE_PLAN)
    assert ran.out.endswith("waits\n"), "a job started on a booked card"


def test_a_booking_from_another_container_just_before_the_lease_keeps_the_card(
    make_host, redis, proxy
):
    first = make_host(ONE_CARD, proxy)
    proxy.holds = is_commit
    late = first.queue("late", env=WAIT)
    until(lambda: proxy.held)
    with stopped(late):
        make_host(None, redis, like=first).admit("reserve", "--begin=+1h")
        proxy.heal()
    until(lambda: "booked by" in late.err or first.ledger.runs())
    assert not first.ledger.runs(), "a job started on a booked card"


def test_a_job_whose_start_is_held_up_until_it_no_longer_fits_does_not_start(make_host):
    ran = make_host(1).python(_HELD_UP_AFTER_THE_PLAN)
    assert ran.out.endswith("waits\n"), "a job started on a booked card"


def test_an_extension_that_redis_hears_of_after_the_end_counts_no_hour_twice(node, machine):
    store(machine, first := booking_on(node, -3 * HOUR, -2 * HOUR))
    assert recent_hours(machine) == pytest.approx(1, abs=0.1)
    store(machine, replace(first, until=first.until + HOUR))
    assert recent_hours(machine) == pytest.approx(2, abs=0.2)
    assert reported_hours(node) == [2]


@pytest.mark.parametrize("was_counted", [True, False])
def test_a_release_that_redis_hears_of_late_has_the_hours_that_were_held(
    node, machine, was_counted
):
    booking = booking_on(node, -3 * HOUR, -HOUR)
    pool_calendar(machine).put(booking)
    if was_counted:
        pool_calendar(machine).take_due_steps()
    machine.folder.calendar.put(ended(booking, "released", booking.begins_at + HOUR / 2))
    node.admit("run", "true")
    assert reported_hours(node) == [0.5, 0]


def test_an_ending_reaches_a_wiped_redis_so_that_no_other_copy_revives_it(make_host, redis):
    first = make_host(ONE_CARD, redis)
    second = make_host(None, redis, like=first)
    booking_id = first.admit("reserve", "--begin=+1h").out.strip()
    assert len(second.status()["bookings"]) == 1
    second.admit("run", "--time-limit=1m", "true")
    first.admit("release", booking_id)
    redis.client.flushall()
    first.admit("run", "true")
    second.admit("run", "--max-wait=0", "true")


def test_a_version_that_comes_during_an_exchange_goes_with_the_next(node, machine, monkeypatch):
    calendar, pool, late = machine.folder.calendar, pool_calendar(machine), booking_on(node, 9, 99)
    store(machine, booking_on(node, HOUR, 2 * HOUR))
    monkeypatch.setattr(calendar, "copy", lambda claim: [calendar.put(c) for c in (claim, late)])
    exchange(machine, calendar, pool.stamp())
    exchange(machine, calendar, pool.stamp())
    assert late in pool.live()


@pytest.mark.parametrize("on_outage", ["wait", "local"])
def test_two_containers_do_not_both_book_a_card_when_redis_goes(make_host, redis, proxy, on_outage):
    first = make_host(ONE_CARD, redis)
    second = make_host(None, redis, like=first)
    first.admit("run", "true")
    proxy.holds = lambda request: b'"action":"book"' in request
    wish = Wish(new_id(), current_user(), Request(), time.time() // 1 + HOUR, HOUR)
    with (
        Machine(second.settings(redis_url=proxy.url, on_outage=on_outage)) as machine,
        pytest.raises(AdmitError, match=f"whether it has {wish.id}"),
    ):
        book(machine, wish)
    assert not Calendar(second.lasting_dir).entries()


def test_a_container_that_is_cut_off_from_redis_promises_no_window(make_host, redis):
    first = make_host(ONE_CARD, redis)
    second = make_host(None, redis, like=first)
    for host in first, second:
        host.admit("run", "true")
    redis.kill()
    assert "try again when it is back" in second.admit("drain", "--begin=+1h", status=125).err
    assert not Calendar(second.lasting_dir).entries()
    second.admit("drain")


def test_a_booking_that_is_extended_and_tidied_during_a_reading_is_not_missed(host, monkeypatch):
    first, writer = booking_on(host, HOUR, 2 * HOUR), Calendar(host.lasting_dir)
    writer.put(first)
    (path,), longer = host.lasting_dir.iterdir(), replace(first, until=first.until + 1)
    read = calendar_files._version_in

    def read_too_late(name):
        if path.exists():
            writer.put(longer)
            path.unlink()
        return read(name)

    monkeypatch.setattr(calendar_files, "_version_in", read_too_late)
    assert Calendar(host.lasting_dir).entries() == [longer]


def test_a_drain_that_is_ended_on_a_full_disk_does_not_come_back(host):
    with disk.small_disk(host.lasting_dir) as mounted:
        if not mounted:
            pytest.skip("this user may not mount a tmpfs")
        host.admit("drain")
        with disk.full(host.lasting_dir):
            host.admit("undrain")
            host.admit("run", "--max-wait=0", "true")
        host.admit("run", "--max-wait=0", "true")


def test_a_killed_bookers_draft_is_removed_once_it_is_old(host):
    host.lasting_dir.mkdir()
    old, new = (host.lasting_dir / f"{new_id()}.0.draft" for _ in range(2))
    old.touch()
    new.touch()
    os.utime(old, (0, time.time() - 2 * HOUR))
    Calendar(host.lasting_dir).tidy(time.time())
    assert list(host.lasting_dir.iterdir()) == [new]


def test_a_booking_that_is_made_late_takes_no_time_that_has_passed(host):
    with Machine(host.settings()) as machine:
        asked_at = time.time() // 1
        made = book(machine, Wish(new_id(), current_user(), Request(), asked_at - 60, HOUR)).booking
        assert asked_at <= made.begins_at == made.started_at == made.until - HOUR
        times = dict.fromkeys(("since", "started_at", "begins_at"), asked_at - 60)
        window = new_drain(
            machine, host.name, "1" if made.request.devices == ("0",) else "0", None, Hardware()
        )
        schedule(machine, [window.changed(**times, until=asked_at + HOUR)], machine.probe.devices)
        stored = machine.folder.calendar.get(window.id)
        assert asked_at <= stored.begins_at < stored.until == asked_at + HOUR


def test_a_preemptible_jobs_holder_spends_no_time_on_giving_a_wiped_redis_its_bookings(
    make_host, redis
):
    host = make_host(2, redis)
    host.admit("reserve", "--begin", "+1h")
    filler = host.hold("filler", "--preemptible", "--ttl", "1s")
    redis.client.flushall()
    until(lambda: redis.client.zscore(redis.keys.deadlines, filler.id))
    renewed = redis.client.zscore(redis.keys.deadlines, filler.id)
    until(lambda: redis.client.zscore(redis.keys.deadlines, filler.id) > renewed)
    assert not redis.client.exists(redis.keys.calendar)
    assert len(host.status()["bookings"]) == redis.client.hlen(redis.keys.calendar) == 1
