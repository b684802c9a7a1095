"""`reserve --begin` and `drain --begin` on one host, with real users."""

import json
import shutil
import time

from support import until
from support.host import job, playing
from support.submitting import submit

QUICK = "--kill-after", "1s"


def book(host, begin, *arguments, **options):
    return host.admit("reserve", "--begin", begin, *arguments, **options).out.strip()


def bookings(host, *arguments, **options):
    return host.status(*arguments, **options)["bookings"]


def test_others_use_booked_cards_until_the_start_and_the_owner_has_them_then(
    make_host, any_redis, users
):
    host, (owner, other) = make_host(2, any_redis), users
    booking = book(host, "+12s", "-n", 2, "--for", "1h", user=owner)
    begins_at = bookings(host)[0]["begins_at"]
    filler = host.hold("filler", "--preemptible", *QUICK, user=other)
    host.admit("run", "--time-limit", "2s", *QUICK, "--", *job(tag="short"), user=other)
    long = host.queue("long", *QUICK, user=other).says(f"booked by {owner}")
    assert "with --time-limit " in long.err
    mine = job(tag="mine", until=host.ledger.path.with_name("mine.done"))
    submit(host, "--in", booking, "-n", 2, "--", *mine, user=owner)
    assert 0 <= host.running("mine").start - begins_at < 3
    filler.ends()
    assert f"preempted by the booking of {owner}" in filler.err
    host.finish("mine")
    until(lambda: host.ledger.runs("mine")[0].end)
    host.refuses("run", "--no-wait", "--preemptible", "true", status=75, user=other)
    assert not host.ledger.runs("long")
    host.admit("release", user=owner)
    host.running("long")
    assert bookings(host) == []
    assert not host.ledger.overlaps()


def test_a_booking_ends_no_job_and_names_who_may_be_there(make_host, any_redis):
    host = make_host(2, any_redis)
    staying = host.hold("staying", "--devices", 0)
    made = host.admit("reserve", "--begin", "now", "-n", 2)
    assert f"(staying) may still be there: {staying.id} has no limit" in made.err
    assert [lease["id"] for lease in bookings(host)[0]["blocked_by"]] == [staying.id]
    host.admit("run", "--in", made.id, "--no-wait", "true")
    host.wait_in_line("mine", "--in", made.id, "-n", 2)
    host.finish("staying")
    assert (staying.ends(), staying.err.count("\n")) == (0, 1)
    host.running("mine")
    assert bookings(host)[0]["blocked_by"] == []


def test_a_job_in_a_booking_waits_for_outside_use_unless_that_is_its_own_users(make_host):
    host, owner = make_host("[[gpu]]"), playing("user1")
    booking = book(host, "now", env=owner)
    outsider = host.spawn(*job(tag="outsider", until="outsider.done"), env=playing("user2"))
    until(lambda: host.devices(env=owner)[0]["strangers"])
    waiting = host.wait_in_line("mine", "--in", booking, env=owner)
    assert f"outside admit by pid {outsider.pid}" in waiting.err
    host.finish("outsider", "mine")
    assert waiting.ends() == 0
    host.spawn(*job(tag="by hand", work=600), env=owner)
    until(lambda: host.devices(env=owner)[0]["leases"][0]["memory_used_bytes"])
    host.admit("run", "--in", booking, "--no-wait", "true", env=owner)


def test_a_job_in_one_booking_is_gone_before_the_next(make_host):
    host = make_host(1)
    first = book(host, "now", "--for", "4s")
    book(host, "+4s", env=playing("user1"))
    ran = host.admit("run", "--in", first, "sleep", 600, status=124)
    assert time.time() < bookings(host)[-1]["begins_at"] + 1
    assert "until the next booking" in ran.err


def test_people_who_book_at_once_get_one_booking(make_host, any_redis, users):
    host = make_host(2, any_redis)
    asking = [host.start("reserve", "--begin", "+1h", "-n", 2, user=user) for user in users * 3]
    assert sorted(process.ends() for process in asking) == [0] + [125] * 5
    assert sum("the first time that would do is" in process.err for process in asking) == 5
    assert len(bookings(host)) == 1


def test_bookings_drains_and_rules_outlast_a_reboot_and_a_wiped_redis(make_host, redis):
    host, alone = make_host(2, redis), {"ADMIT_REDIS_URL": ""}
    host.admit("policy", "set", "max_time", "9h")
    kept, dropped = book(host, "+1h", "--devices", 0), book(host, "+5h", "--devices", 0)
    host.admit("drain", "--devices", 1)
    snapshot = redis.snapshot()
    host.admit("release", dropped)
    shutil.rmtree(host.lock_dir)
    assert "booked by" in host.admit("run", "--no-wait", "true", status=75, env=alone).err
    too_long = host.admit("run", "--time-limit", "10h", "true", status=125, env=alone)
    assert "at most 9h" in too_long.err
    assert host.states(env=alone) == ["free", "drained"]
    for lose_data in lambda: redis.restore(snapshot), redis.client.flushall:
        lose_data()
        assert [found["id"] for found in bookings(host)] == [kept]
        assert [found["id"] for found in bookings(make_host(0, redis), "--all")] == [kept]
    host.admit("undrain", env=alone)
    assert host.states() == ["free", "free"]
    shutil.rmtree(host.lasting_dir)
    assert [found["id"] for found in bookings(host)] == [kept]


def test_a_booking_counts_in_the_quota_and_in_reports_with_no_process_on_its_host(make_host, redis):
    there, here, user = make_host(2, redis), make_host(2, redis), playing("user1")
    here.admit("policy", "set", "max_gpus", 2)
    booking = book(there, "+1s", "-n", 2, "--for", "1h", env=user)
    assert "above user1's quota" in here.refuses("reserve", "--begin", "+30m", env=user)
    book(here, "+2h", env=user)
    begins_at = bookings(here, "--all")[0]["begins_at"]
    until(lambda: time.time() > begins_at + 1)
    refusal = here.refuses("run", "--no-wait", "--time-limit", "1m", "true", status=75, env=user)
    assert "holds 2 of a quota of 2" in refusal
    here.admit("release", booking, env=user)
    (lease,) = json.loads(here.admit("report", "--leases", "--json").out)["leases"]
    assert (lease["started_at"], lease["ending"], lease["gpus"]) == (begins_at, "released", 2)
    (use,) = json.loads(here.admit("policy", "show", "--json").out)["recent_use"]
    assert abs(use["gpu_seconds"] - 2 * (lease["ended_at"] - begins_at)) < 1
    assert there.states() == ["free", "free"]


def test_a_booking_that_nobody_noticed_is_in_the_report(make_host, redis):
    host = make_host(1, redis)
    book(host, "+1s", "--for", "1s")
    ends_at = time.time() + 3
    until(lambda: time.time() > ends_at)
    for _ in range(2):
        (lease,) = json.loads(host.admit("report", "--leases", "--json").out)["leases"]
        assert (lease["ended_at"] - lease["started_at"], lease["ending"]) == (1, "time_limit")


def test_what_only_an_admin_may_book(make_host, redis, users):
    host, user = make_host(1, redis), {"user": users[0]}
    for rule in ("max_reserve", "8h"), ("hold_after", "0s"):
        host.admit("policy", "set", *rule)
    host.hold("running")
    host.wait_in_line("overdue")
    for arguments, cause in [
        (["+3d"], "at most 2d ahead"),
        (["+1h", "--for", "9h"], "at most 8h"),
        (["+1h", "--user", "daemon"], "only the admins may book for another user"),
        (["+1h"], "that would delay root (overdue)"),
    ]:
        assert cause in host.refuses("reserve", "--begin", *arguments, **user)
    assert bookings(host) == []
    booking = book(host, "+3d", "--for", "9h", "--user", "Daemon")
    assert bookings(host)[0]["user"] == "daemon"
    assert "is daemon's" in host.refuses("release", booking, **user)
    host.admit("release", booking, user=1)
    assert bookings(host) == []


def test_bad_input_changes_nothing(host):
    for status, arguments, cause in [
        (2, "--begin 2020-01-01", "in the past"),
        (125, "--begin +1h -n 3", "has only 2"),
        (2, "--begin +1h --user no-such-user", "there is no user"),
        (2, "--begin +1h --share 1G", "can't have --share"),
        (2, "--begin +1h --export", "contradict"),
        (2, "--on node9", "add --begin"),
        (125, "--begin +1h --on node9", "needs Redis"),
    ]:
        assert cause in host.refuses("reserve", *arguments.split(), status=status)
    host.lasting_dir.mkdir(exist_ok=True)
    (host.lasting_dir / f"{'0' * 12}.0.booking").write_text('{"format": 1, "id": "000000000000"}')
    assert bookings(host) == []


def test_nothing_is_extended_into_a_booking_and_tidying_up_ends_none(make_host):
    host = make_host(2)
    limited = host.hold("limited", "--time-limit", "10m")
    reserved = host.admit("reserve", "--for", "10m").id
    first, second = book(host, "+1h", "-n", 2), book(host, "+3h", "-n", 2)
    for work in limited.id, reserved, first:
        assert "its devices are booked by" in host.refuses("extend", work, "--for", "2h")
        host.admit("extend", work, "--for", "30m")
    assert [found["until"] - found["begins_at"] for found in bookings(host)] == [5400, 3600]
    assert "your bookings stay" in host.admit("release", "--all").err
    assert second in host.refuses("release")
    assert len(bookings(host)) == 2


def test_a_maintenance_window_clears_the_host_and_ends_by_itself(make_host, redis):
    host, elsewhere = make_host(1, redis), make_host(0, redis)
    booking = book(host, "+1h")
    assert booking in host.refuses("drain", "--begin", "+30m", "--until", "+1h")
    filler = host.hold("filler", "--preemptible", *QUICK, "--ttl", "1s")
    elsewhere.admit("drain", "--host", host.name, "--begin", "+3s", "--until", "+3s")
    window = bookings(elsewhere, "--all")[0]
    filler.says("preempted by the drain").ends()
    until(lambda: host.states() == ["drained"])
    host.hold("after", "--time-limit", "1m")
    assert host.running("after").start >= window["until"]
    host.admit("drain", "--begin", "+5h")
    assert "will not be drained" in host.admit("undrain").err
    assert [found["id"] for found in bookings(host)] == [booking]
