"""`reserve`, `extend`, `release`, and requests nested in a lease."""

import shutil

import pytest

from support import until
from support.host import job


def shell(host, script, status=0):
    process = host.spawn("sh", "-c", script)
    assert process.ends() == status, process.err
    return process


def test_a_reservation_holds_with_no_process_until_released(make_host, any_redis):
    host = make_host(2, any_redis)
    reserved = host.admit("reserve", "-n", 2, "--for", "4h")
    assert reserved.out == "0,1\n"
    until(lambda: not host.processes())
    assert not any_redis or any_redis.client.ttl(any_redis.keys.lease(host.uuids[0])) > 14000
    assert "reserved by" in host.wait_in_line("waiter").err
    assert "now has 6h left" in host.admit("extend", "--for", "2h").err.replace("5h59m", "6h")
    assert not any_redis or any_redis.client.ttl(any_redis.keys.lease(host.uuids[0])) > 21000
    assert host.admit("release").err == f"admit: released {reserved.id}\n"
    host.finish("waiter")
    host.assert_clean()
    assert not any_redis or any_redis.live_keys() == []


def test_a_reservation_ends_at_its_deadline(make_host, any_redis):
    host = make_host(1, any_redis)
    host.admit("reserve", "--for", "1s")
    host.admit("run", "true")
    assert "no reservation" in host.refuses("extend", "--for", "1h")
    assert host.states() == ["free"]
    host.assert_clean()


def test_with_several_reservations_release_lists_them(host):
    ids = [host.admit("reserve", "--name", name).id for name in ("one", "two")]
    refusal = host.refuses("release", status=2)
    assert f"{ids[0]} (one, " in refusal
    assert f"{ids[1]} (two, " in refusal
    host.admit("release", "--all")
    host.assert_clean()


def test_a_reservation_lost_by_redis_is_restored_by_the_next_command(make_host, redis):
    host = make_host(1, redis)
    reserved = host.admit("reserve")
    redis.client.flushall()
    assert host.states() == ["leased"]
    assert list(redis.leases().values()) == [reserved.id]


def test_a_reservation_is_released_from_another_machine(make_host, redis):
    there, here = make_host(1, redis), make_host(1, redis)
    here.admit("release", there.admit("reserve").id)
    there.admit("run", "--no-wait", "true")
    assert redis.live_keys() == []


def test_a_reservation_outlasts_a_reboot_and_can_still_be_released(make_host, redis):
    host = make_host(1, redis)
    host.admit("reserve")
    shutil.rmtree(host.lock_dir)
    assert host.states() == ["leased"]
    assert "reserve again" in host.refuses("extend", "--for", "1h")
    host.admit("release")
    assert host.states() == ["free"]


def test_another_users_reservation_needs_force(host, users):
    reserved = host.admit("reserve", "-n", 2, user=users[0])
    assert "add --force" in host.refuses("release", reserved.id, user=users[1])
    assert "only they" in host.refuses("extend", reserved.id, "--for", "1h", user=users[1])
    assert "only the admins" in host.refuses("release", "--force", reserved.id, user=users[1])
    host.admit("release", "--force", reserved.id)
    host.admit("run", "-n", 2, "--no-wait", "true", user=users[1])


def test_jobs_in_an_exported_reservation_share_out_its_devices(make_host, any_redis):
    host = make_host(3, any_redis)
    one = f"admit run -- {' '.join(job(warm_up=0.2))}"
    script = f'eval "$(admit reserve --devices 1,2 -n 2 --export)"; {one} & {one} & {one} & wait'
    done = shell(host, f"{script}; admit run -n 3 true; admit release; admit run true", status=125)
    assert {run.uuids[0] for run in host.ledger.runs() if run.end} <= set(host.uuids[1:])
    assert (len(host.ledger.runs()), host.ledger.overlaps()) == (3, 0)
    assert "(ADMIT_LEASE) has only 2 devices" in done.err
    assert "which has ended; to ask afresh, run `unset ADMIT_LEASE" in done.err


@pytest.mark.parametrize("options", ["-n 9", "--for 4"])
def test_a_failed_export_fails_its_eval(host, options):
    assert shell(host, f'eval "$(admit reserve --export {options})" && echo on', status=1).out == ""


def test_a_nested_job_skips_the_queue_and_outlasts_its_parent(make_host, any_redis):
    host = make_host(1, any_redis)
    parent = host.hold("parent")
    host.wait_in_line("outsider")
    host.hold("child", env={"ADMIT_LEASE": parent.id})
    host.finish("parent")
    parent.ends()
    assert [lease["name"] for lease in host.devices()[0]["leases"]] == ["child"]
    host.finish("child", "outsider")
    assert host.running("outsider").start > host.ledger.runs("child")[0].end
