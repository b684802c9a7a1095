"""One user's slip, or an outage, lifts no rule and costs nobody else their work."""

import json

from support import until
from support.host import playing

ADMIN, OTHER = playing("admin"), playing("other")


def test_the_first_to_set_a_rule_becomes_the_admin(make_host, redis):
    host = make_host(1, redis)
    holder = host.hold("job", env=playing("owner"))
    assert "none are set" in host.refuses("cancel", "--user", "owner", env=OTHER)
    assert "now the pool's admin" in host.admit("policy", "set", "weight", 2, env=ADMIN).err
    assert "ask admin" in host.refuses("policy", "set", "weight", 3, env=OTHER)
    host.admit("cancel", "--force", holder.id, env=playing("root"))
    assert holder.ends()


def test_a_host_keeps_its_pools_rules_with_no_url_another_pool_or_an_outage(make_host, make_redis):
    redis, own = make_redis(), make_redis()
    host = make_host(3, redis)
    for rule in ("max_reserve", "8h"), ("max_gpus", 1):
        host.admit("policy", "set", *rule, env=ADMIN)
    host.admit("drain", "--devices", 2, env=ADMIN)
    host.hold("first", env=OTHER)
    host.admit("policy", "set", "max_gpus", 9, env=OTHER | {"ADMIT_REDIS_URL": own.url})

    def assert_rules_hold(**variables):
        env = OTHER | variables
        assert "ask admin" in host.refuses("undrain", env=env)
        assert "at most 8h" in host.refuses("reserve", "--for", "30d", env=env)
        assert "quota of 1" in host.admit("run", "--no-wait", "true", status=75, env=env).err

    assert_rules_hold(ADMIT_REDIS_URL="")
    assert_rules_hold(ADMIT_NAMESPACE="second")
    assert_rules_hold(ADMIT_REDIS_URL=own.url)
    redis.kill()
    assert_rules_hold()

    redis.start()  # it is empty, and still the host's pool
    host.admit("run", "--no-wait", "true", env=OTHER)


def test_a_second_namespace_erases_no_recent_use(make_host, redis):
    host = make_host(1, redis)
    now = int(redis.client.time()[0] * 1000)
    redis.client.hset(redis.keys.recent_use, "other", f"5000 0 {now}")
    for variables in {}, {"ADMIT_NAMESPACE": "second"}, {"ADMIT_REDIS_URL": ""}:
        host.admit("run", "true", env=OTHER | variables)
    shown = host.admit("policy", "show", "--json", env=OTHER | {"ADMIT_REDIS_URL": ""}).out
    assert json.loads(shown)["recent_use"][0]["gpu_seconds"] > 4900


def test_a_card_that_two_folders_reach_is_not_granted_in_an_outage(make_host, redis):
    one = make_host("[[gpu]]", redis)
    two = make_host(redis=redis, like=one)
    for host in one, two:
        host.admit("run", "true")
    one.hold("loading", job_options={"warm_up": 600})
    redis.kill()
    assert "another claim folder" in two.admit("run", "--no-wait", "true", status=75).err


def test_a_hook_does_not_run_once_its_folder_has_gone(host):
    (work := host.folder / "work").mkdir()
    hook = {"ADMIT_ON_END": f"touch {host.folder}/ran"}
    host.admit("submit", "-n", 0, "rmdir", work, cwd=work, env=hook)
    until(lambda: any("is not run" in p.read_text() for p in host.folder.glob("state/*/hooks.log")))
    assert not (host.folder / "ran").exists()
