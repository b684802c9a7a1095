"""Bookings, maintenance windows and owners, as a real exporter reports them."""

import time

import pytest

from admit.claims.calendar import Calendar
from admit.util.ids import new_id
from admit_exporter.collectors.calendar import MOST_BOOKINGS
from support import until
from support.host import playing

LEASED = "admit_leased_gpu_seconds_total"


def book(host, user, device, begin, length):
    options = "--devices", device, "--begin", begin, "--for", length, "--name", user
    host.admit("reserve", *options, env=playing(user))
    return next(booking for booking in host.status()["bookings"] if booking["user"] == user)


def test_a_booking_counts_once_from_its_beginning_to_its_end_and_is_never_stale(
    make_host, any_redis, export
):
    host = make_host(4, any_redis)
    exporter = export(host)
    host.hold("early", "--devices", 2)
    later = book(host, "later", 2, "+1h", "2h")
    host.wait_in_line("inside", "--in", later["id"], env=playing("later"))
    assert not exporter.after_cycles(2).find("admit_queue_oldest_since_timestamp_seconds")
    scrape = exporter.shows(lambda s: s.find("admit_booking_start_timestamp_seconds"))
    labels = {"booking": later["id"], "user": "later", "kind": "reservation", "devices": "2"}
    assert scrape.value("admit_booking_start_timestamp_seconds", **labels) == later["begins_at"]
    assert scrape.value("admit_booking_end_timestamp_seconds", **labels) == later["until"]
    assert scrape.value("admit_booking_blocking_leases", **labels) == 1
    assert scrape.value("admit_device_booked_timestamp_seconds", device="2") == later["begins_at"]
    assert len(scrape.find("admit_device_booked_timestamp_seconds")) == 1
    host.admit("release", later["id"], env=playing("later"))

    # Past the two seconds for which any new lease may be missing from Redis.
    released = book(host, "released", 1, "+2s", "1h")
    full = book(host, "full", 0, "+2s", "4s")
    host.admit("drain", "--devices", 3, "--begin", "+2s", "--until", "+4s", "--reason", "fan")
    states = set()

    def watch(ending):
        scrape = exporter.scrape()
        assert not scrape.stale
        states.add(tuple(scrape.states))
        return ending in scrape.endings and scrape.states[3] == "free"

    until(lambda: watch("time_limit"))
    before = time.time()
    host.admit("release", released["id"], env=playing("released"))
    held_for = before - released["begins_at"], time.time() - released["begins_at"]
    until(lambda: watch("released"))
    scrape = exporter.after_cycles(3)
    assert ("leased", "leased", "leased", "drained") in states
    assert scrape.endings == {"time_limit": 1, "released": 1}
    assert scrape.value(LEASED, user="full") == pytest.approx(full["until"] - full["begins_at"])
    assert held_for[0] <= scrape.value(LEASED, user="released") <= held_for[1]
    assert not scrape.value(LEASED, user="later")
    assert scrape.value("admit_queue_wait_seconds_count") == 1  # the job's
    assert scrape.total("admit_bookings") == 0
    assert not scrape.find("admit_lease_lost_timestamp_seconds")


def test_owners_are_still_reported_when_redis_is_down(make_host, redis, export):
    host = make_host(1, redis)
    host.env |= playing("speech")
    exporter = export(host)
    host.admit("policy", "set", "owners", "speech,vision", "--host", host.name)
    host.hold("at-home")
    exporter.shows(lambda s: s.value("admit_lease_at_home_gpus") == 1)
    redis.kill()
    exporter.shows(lambda s: s.up("redis") == 0)
    scrape = exporter.after_cycles()
    found = {(s.labels["owner"], s.labels["guests"]) for s in scrape.find("admit_host_owner_info")}
    assert found == {("speech", "preemptible"), ("vision", "preemptible")}


def test_a_full_calendar_is_counted_and_only_its_soonest_have_series(host, export):
    first, calendar = book(host, "vision", 0, "+1h", "1m"), Calendar(host.lasting_dir)
    claim = calendar.get(first["id"])
    for minutes in range(1, 100):
        times = dict.fromkeys(("since", "started_at", "begins_at"), claim.since + 60 * minutes)
        calendar.put(claim.changed(id=new_id(), until=claim.until + 60 * minutes, **times))
    scrape = export(host).shows(lambda s: s.value("admit_bookings", kind="reservation") == 100)
    starts = sorted(sample.value for sample in scrape.find("admit_booking_start_timestamp_seconds"))
    assert starts == pytest.approx([claim.since + 60 * n for n in range(MOST_BOOKINGS)], abs=0.01)
