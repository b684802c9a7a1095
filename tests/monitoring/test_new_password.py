"""Changing the pool's password, for `admit server` and for a deployed Redis."""

import json
import shutil
import subprocess

import pytest
import redis
from page.test_login import basic, far_exporter

from admit.demo.prometheus import prometheus_command
from admit.manage.exporter_password import derived_from
from admit.store.url import parse_url
from admit.util.files import read_toml
from admit.util.programs import PASSWORD_TIMER
from support import free_port, until, warm
from support.acl import redis_under_shipped_acl
from support.host import job
from support.sshd import Network
from support.submitting import kill, submit

from .programs import DEPLOY
from .prometheus import series


@pytest.fixture
def head(make_host):
    host = by_config_file(make_host(2))
    yield host
    host.admit("server", "--stop")


def by_config_file(host, url=None):
    del host.env["ADMIT_REDIS_URL"]
    if url:
        give_url(host, url)
    return host


def give_url(host, url):
    (host.folder / "config/admit").mkdir(parents=True, exist_ok=True)
    (host.folder / "config/admit/config.toml").write_text(f'redis_url = "{url}"\n')


def url_of(host, folder="config"):
    return read_toml(host.folder / folder / "admit/config.toml")["redis_url"]


def works(url):
    with redis.Redis.from_url(url, protocol=2, retry=None) as client:
        try:
            return client.ping()
        except redis.AuthenticationError:
            return False


def page_status(exporter, url):
    """For the exporters' password that goes with this URL."""
    return exporter.get("/metrics", **basic(derived_from(parse_url(url).login_password)))[0]


def timers(host):
    return host._processes_with(PASSWORD_TIMER)


def test_it_changes_under_running_and_queued_jobs_with_no_alert(head, make_host, scratch):
    head.admit("server", "--detach", "--listen", free_port())
    old = url_of(head)
    node, missed = (by_config_file(make_host(2), old) for _ in range(2))
    network = Network(scratch / "network", [node, missed], [head])
    network.stop(missed)
    head.env |= warm.remote_admit()
    for host in head, node, missed:
        host.admit("invite")
    head.admit("setup")
    exporters = [far_exporter(host) for host in (head, node, missed)]
    password_file = str(head.folder / "config/admit/monitoring/exporter.password")
    scraping = {
        "job_name": "admit",
        "basic_auth": {"username": "admit", "password_file": password_file},
        "static_configs": [{"targets": [e.url.removeprefix("http://") for e in exporters]}],
    }
    often = {"global": {"scrape_interval": "500ms", "evaluation_interval": "1s"}}
    prometheus = f"127.0.0.1:{free_port()}"
    head.spawn(*prometheus_command(head.folder, prometheus, (), scrape_configs=[scraping], **often))

    user = {"env": {"XDG_CONFIG_HOME": node.folder / "user", "ADMIT_TTL": "6s"}}
    node.admit("join", "--yes", **user)
    gate = node.folder / "gate"
    sweep = "sweep", "--name", "s", "--count", 2, "--parallel", 1, *job(until=gate)
    work = [node.start(*sweep, **user)]
    until(node.ledger.runs)
    work += node.hold("running", **user), node.wait_in_line("waiting", **user)
    submitted = submit(node, "--name", "submitted", "true", **user)

    def scrapes():
        counts = [count for _, count in series(prometheus, "count_over_time(up[9m])")]
        return min(counts) if len(counts) == len(exporters) else 0

    def let_prometheus_look():
        before = until(scrapes)
        until(lambda: scrapes() >= before + 6)

    until(scrapes)
    said = head.admit("server", "--new-password", status=125).err
    assert "on 2 of 3 hosts" in said
    assert f"`admit server --send-password {missed.name}`" in said
    new = url_of(head)
    assert parse_url(new).login_password not in said
    assert (url_of(node), url_of(missed), works(old), works(new)) == (new, old, True, True)
    assert [page_status(e, url) for e in exporters for url in (old, new)] == [200] * 6
    assert "run `admit join`" in node.admit("report", env={"ADMIT_REDIS_URL": old}).err
    let_prometheus_look()
    network.start(missed)
    head.admit("server", "--send-password", missed.name)
    assert url_of(missed) == new

    assert url_of(node, "user") == old  # so the work below has to find the new one by itself
    with redis.Redis.from_url(old, protocol=2, retry=None) as connected:
        connected.ping()
        head.admit("server", "--end-old-password")
        with pytest.raises(redis.RedisError):
            connected.ping()
    assert "or run `admit join`" in node.refuses("report", env={"ADMIT_REDIS_URL": old})
    until(lambda: url_of(node, "user") == new)
    let_prometheus_look()
    gate.touch()
    node.finish("running", "waiting")
    assert [process.ends() for process in work] == [0, 0, 0]
    node.admit("wait", submitted, **user)
    assert not [process.err for process in work if "Redis" in process.err]
    leases = json.loads(head.admit("report", "--leases", "--json").out)["leases"]
    names = ["running", "s", "s", "submitted", "waiting"]
    assert sorted((one["name"], one["ending"]) for one in leases) == [
        (n, "finished") for n in names
    ]

    assert [page_status(e, url) for e in exporters for url in (new, old)] == [200, 401] * 3
    for lowest in "up", 'admit_source_up{source="redis"}':
        assert [v for _, v in series(prometheus, f"min_over_time({lowest}[9m])")] == [1, 1, 1]
    assert series(prometheus, "host:admit_metrics:latest")
    assert series(prometheus, "count_over_time(ALERTS[9m])") == []
    until(lambda: not timers(head))


@pytest.mark.parametrize("how", [["--detach"], []], ids=["detached", "as a unit"])
def test_the_old_password_ends_on_time_across_a_restart(head, how):
    head.admit("server", "--detach", "--listen", free_port())
    head.admit("policy", "set", "max_gpus", "3")
    urls = [url_of(head)]
    for overlap in "5s", "1h":
        head.admit("server", "--new-password", "--overlap", overlap)
        urls.append(url_of(head))
    head.admit("server", "--stop")
    kill(timers(head))
    head.start("server", *how).says("Redis listens")
    assert list(map(works, urls)) == [True, True, True]
    assert '"max_gpus": 3' in head.admit("policy", "show", "--json").out
    until(lambda: not works(urls[0]))
    assert list(map(works, urls)) == [False, True, True]
    head.admit("server", "--new-password", "--overlap", "0")
    head.admit("server", "--stop")
    head.admit("server", "--detach")
    assert list(map(works, [*urls, url_of(head)])) == [False, False, False, True]
    assert "#" not in (head.folder / "config/admit/config.toml").read_text()


def test_with_a_shared_home_an_exporter_renews_its_hosts_invitation(head, make_host):
    head.admit("server", "--detach", "--listen", free_port())
    node = by_config_file(make_host(1))
    node.env["XDG_CONFIG_HOME"] = head.env["XDG_CONFIG_HOME"]
    node.admit("invite")
    far_exporter(node)
    head.admit("server", "--new-password", "--overlap", "0")
    until(lambda: url_of(head) in next(node.lasting_dir.glob("*.invitation")).read_text())


def test_a_mistake_changes_nothing(head):
    assert "no `admit server` on this machine" in head.refuses("server", "--new-password")
    head.admit("server", "--detach", "--listen", free_port())
    url = url_of(head)
    for flags in (
        "--new-password --overlap soon",
        "--new-password --detach",
        "--new-password --end-old-password",
        "--overlap 1h",
        "--send-password=,",
    ):
        head.refuses("server", *flags.split(), status=2)
    head.admit("server", "--stop")
    assert "not running" in head.refuses("server", "--new-password")
    assert url_of(head) == url


@pytest.mark.parametrize("can_save", [True, False], ids=["a system unit", "as under Compose"])
def test_a_deployed_redis_has_both_until_the_old_one_is_ended(make_host, make_redis, can_save):
    server = redis_under_shipped_acl(make_redis)
    secrets, old = server.folder / "secrets", server.url
    if can_save:  # it has a copy of its own
        server.options += ["--aclfile", shutil.copy(secrets / "users.acl", server.folder)]
        server.kill()
        server.start()
    host = by_config_file(make_host(1), old)
    exporter = far_exporter(host)
    # The script knows only the deployed port, so this redis-cli has the test's in its place.
    client = host.folder / "redis-cli"
    refusal = "" if can_save else '[ "${*: -1}" != SAVE ] || exit 1\n'
    real = shutil.which("redis-cli")
    client.write_text(f'#!/bin/bash\n{refusal}exec {real} "${{@/#19379/{server.port}}}"\n')
    client.chmod(0o755)

    def make_secrets(flag):
        command = DEPLOY / "make-secrets", flag, secrets, "127.0.0.1"
        env = {"PATH": f"{host.folder}:{host.env['PATH']}"}
        return subprocess.run(command, env=env, capture_output=True, text=True)

    def restart():
        server.kill()
        server.start()

    done = make_secrets("--new-password")
    assert done.returncode == 0, done.stderr
    new = read_toml(secrets / "config.toml")["redis_url"].replace(":19379/", f":{server.port}/")
    assert (new != old, works(old), works(new)) == (True, True, True)
    assert exporter.get("/metrics", **basic((secrets / "exporter.password").read_text()))[0] == 200
    restart()
    give_url(host, new)
    assert (works(old), page_status(exporter, new), page_status(exporter, old)) == (True, 200, 200)

    with redis.Redis.from_url(old, protocol=2, retry=None) as connected:
        connected.ping()
        assert make_secrets("--end-old-password").returncode == 0
        with pytest.raises(redis.RedisError):
            connected.ping()
    until(lambda: page_status(exporter, old) == 401)
    restart()
    assert (works(old), works(new)) == (False, True)

    server.kill()
    password = (secrets / "admit.password").read_text()
    refused = make_secrets("--new-password")
    assert (refused.returncode, refused.stderr.count("\n")) == (2, 1)
    assert (secrets / "admit.password").read_text() == password
