import shutil

from support import until


def test_a_running_job_finishes_and_waiters_are_told_why(make_host, any_redis):
    host = make_host(1, any_redis)
    holder = host.hold("holder")
    assert "1 lease left to end" in host.admit("drain", "--devices", 0, "--reason", "fan").err
    host.admit("drain", "--devices", 0, "--reason", "new fan on Friday")
    waiter = host.wait_in_line("waiter").says(": new fan on Friday")
    host.finish("holder", "waiter")
    assert holder.ends() == 0
    assert (host.states(), waiter.poll()) == (["drained"], None)
    assert "back in service" in host.admit("undrain", "--devices", host.uuids[0]).err
    host.assert_clean()
    assert "was not drained" in host.admit("undrain").err


def test_a_host_is_drained_from_another_and_it_outlasts_an_outage_and_a_reboot(
    make_host, make_redis
):
    redis = make_redis("--appendonly", "yes", "--appendfsync", "always")
    there, here = make_host(2, redis), make_host(1, redis)
    assert "no host named" in here.refuses("drain", "--host", there.name)
    here.env["ADMIT_HOSTS"] = there.name
    here.admit("drain", "--host", there.name)
    assert (there.states(), here.states()) == (["drained"] * 2, ["free"])
    assert "with no --devices" in here.refuses("undrain", "--host", there.name, "--devices", 0)

    redis.kill()
    assert "drained by" in there.admit("run", "--no-wait", "true", status=75).err
    shutil.rmtree(there.lock_dir)  # as a reboot would
    redis.start()
    waiter = there.wait_in_line("waiter")
    here.admit("undrain", "--host", there.name.upper())
    there.finish("waiter")
    assert waiter.ends() == 0
    there.assert_clean()


def test_a_drain_made_in_an_outage_or_lost_by_redis_gets_there_later(make_host, redis):
    host = make_host(2, redis)
    redis.kill()
    assert "holds on this host" in host.admit("drain", "--devices", 1).err
    redis.start()
    assert host.states() == ["free", "drained"]
    shutil.rmtree(host.lock_dir)
    assert host.states() == ["free", "drained"]


def test_a_drain_follows_its_card_and_covers_its_instances(make_host):
    cards = [
        '[[gpu]]\nuuid = "GPU-aa"\n',
        '[[gpu]]\nuuid = "GPU-bb"\nmig = ["1g.10gb", "1g.10gb"]\n',
    ]
    host = make_host("".join(cards))
    host.admit("drain", "--devices", 1)
    host.set_machine("".join(reversed(cards)))
    assert host.states() == ["drained", "drained", "free"]


def test_another_user_ends_a_drain(host, users):
    host.admit("drain", user=users[0])
    host.admit("undrain", user=users[1])
    until(lambda: host.states(user=users[1]) == ["free", "free"])


def test_an_empty_or_unknown_device_drains_nothing(host):
    assert "the list is empty" in host.refuses("drain", "--devices", "", status=2)
    assert "no device 7" in host.refuses("drain", "--devices", "0,7")
    assert "needs Redis" in host.refuses("drain", "--host", "elsewhere")
    assert host.files() == []
