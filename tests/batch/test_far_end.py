"""A host that is offered a job loads no redis-py where it need not, and refuses what it did."""

import dataclasses
import sys

from admit.batch.hosts import known_redis
from admit.settings import Settings
from support.host import ADMIT
from support.submitting import submit


def test_redis_is_asked_only_about_what_has_changed(make_lab, make_redis, scratch):
    lab, trace = make_lab(count=1), scratch / "trace"
    (far,), login = lab.hosts, lab.login
    far.hold("gate")
    traced = {"ADMIT_REMOTE_ADMIT": f"2>{trace} {sys.executable} -X importtime {ADMIT}"}

    def loads_redis():
        submit(login, "--live", "--on", far.name, "true", env=traced)
        return " redis.connection\n" in trace.read_text()

    assert [loads_redis(), loads_redis()] == [True, False]
    other = {"ADMIT_REDIS_URL": make_redis().url}
    assert "another Redis" in login.refuses("submit", "--on", far.name, "true", env=other)
    login.admit("policy", "set", "max_gpus", "0.5")
    for _ in range(2):  # by what Redis says, and then by what the host remembers
        assert "quota of 0.5" in login.refuses("submit", "--on", far.name, "true", env=traced)
    assert " redis.connection\n" not in trace.read_text()
    login.admit("policy", "set", "max_gpus", "1")
    submit(login, "--on", far.name, "true")


def test_a_redis_is_known_only_by_its_url_and_epoch_and_while_it_listens(make_redis, tmp_path):
    redis = make_redis(password="first")
    own = Settings(redis_url=redis.url, state_dir=tmp_path, lasting_dir=tmp_path)
    renewed = dataclasses.replace(own, redis_url=redis.url.replace("first", "second"))

    def is_known(here=own, caller=own, epoch="1"):
        return known_redis.is_known(here, epoch, known_redis.proof_of(caller, epoch))

    assert not is_known()
    known_redis.remember(own, "1")
    assert is_known()
    assert not is_known(epoch="2")
    assert not is_known(caller=renewed)
    assert not is_known(here=renewed, caller=renewed)
    assert not is_known(here=dataclasses.replace(own, host="shares-the-disk"))
    assert all("first" not in path.read_text() for path in tmp_path.glob("redis-*"))
    redis.kill()
    assert not is_known()
