"""`admit invite` and `admit join`, between real users."""

import json
import os
import re
import subprocess
from types import SimpleNamespace

import pytest

from admit.manage.inviting import publish_for_lab
from admit.settings import load_settings
from admit.util.files import read_toml
from support import free_port, terminal
from support.host import ADMIT


@pytest.fixture
def host(host):
    del host.env["ADMIT_REDIS_URL"]  # the config files decide
    yield host
    host.admit("server", "--stop")


def account(host, name, uid=None, config=""):
    """Someone with a home folder of their own. `own` has the options that run a command as them."""
    path = host.folder / name / "admit/config.toml"
    path.parent.mkdir(parents=True)
    path.write_text(config)
    for made in (path, *list(path.parents)[:2]) if uid else ():
        os.chown(made, uid, uid)
    env = {"XDG_CONFIG_HOME": path.parents[1], "ADMIT_STATE_DIR": path.parents[1] / "state"}
    return SimpleNamespace(config=path, own={"env": env, "user": uid})


def answering(host, who, answer):
    process = host.start("join", stdin=subprocess.PIPE, **who.own)
    process.communicate(answer)
    return process


def password_of(who):
    return re.search(":([^:]+)@", read_toml(who.config)["redis_url"])[1]


def test_a_new_user_joins_and_follows_the_password(host, users):
    admin = account(
        host, "admin", users[0], 'hosts = "boss@node0"\nnamespace = "lab"\nssh = "false"'
    )
    user = account(host, "user", users[1], '# mine\nttl = "1m"\n')
    port = free_port()
    host.admit("server", "--detach", "--listen", port, **admin.own)
    try:
        assert "nobody has published" in host.refuses("join", **user.own)
        said = host.admit("invite", **admin.own).err
        assert "every account on this host" in said
        assert host.lasting_dir.stat().st_mode & 0o7777 == 0o1777
        assert "run `admit join`" in host.refuses("report", **user.own)
        assert "run `admit join`" in host.admit("doctor", **user.own).out

        joined = answering(host, user, b"\xef\xbb\xbfYes\r\n")
        assert joined.returncode == 0, joined.err
        assert re.search(rf"published by +{users[0]}\nRedis +127.0.0.1:{port}\n", joined.err)
        assert password_of(admin) not in said + joined.err + joined.out
        assert user.config.read_text().startswith('# mine\nttl = "1m"\n')
        assert (user.config.stat().st_mode & 0o777, user.config.stat().st_uid) == (0o600, users[1])
        assert read_toml(user.config) == {
            "ttl": "1m",
            "redis_url": read_toml(admin.config)["redis_url"],
            "invited_by": str(users[0]),
            "namespace": "lab",
            "hosts": "node0",
        }
        assert "already" in host.admit("join", **user.own).err
        assert "only the admins" in host.refuses("invite", **user.own)

        old = password_of(admin)
        host.admit("server", "--new-password", "--overlap", "0", status=125, **admin.own)
        host.admit("run", "true", **user.own)
        assert password_of(user) == password_of(admin) != old
        leases = json.loads(host.admit("report", "--leases", "--json", **admin.own).out)["leases"]
        assert [lease["user"] for lease in leases] == [str(users[1])]

        assert "withdrew" in host.admit("invite", "--withdraw", **admin.own).err
        assert "nobody has published" in host.refuses("join", **account(host, "late").own)
    finally:
        host.admit("server", "--stop", **admin.own)


def test_nothing_is_connected_to_or_changed_before_a_yes(host, redis):
    host.admit("invite", env={"ADMIT_REDIS_URL": redis.url})
    user = account(host, "user", config='redis_url = "redis://earlier:1"\n')

    def connections():
        return redis.client.info("stats")["total_connections_received"]

    before = connections()
    for answer in b"", b"\n", b"no\n", b"yes please\n", b"\xff" * 1000:
        refused = answering(host, user, answer)
        assert refused.returncode == 125
        assert refused.err.endswith("\nadmit: you have not joined; answer y, or add --yes\n")
    assert re.search("you leave +earlier:1", refused.err)
    assert (connections(), user.config.read_text()) == (before, 'redis_url = "redis://earlier:1"\n')

    host.env |= {name: str(value) for name, value in user.own["env"].items()}
    with terminal.bash(host, ADMIT, host.folder) as shell:
        shell.sendline("$RUN join")
        shell.expect_exact("Join this pool? [y/N] ")
        shell.sendline("y")
        assert terminal.status_of_last(shell) == 0
    assert user.config.read_text().startswith('# redis_url = "redis://earlier:1"\n')
    assert read_toml(user.config)["redis_url"] == redis.url


def test_a_stale_or_unreachable_pool_changes_nothing(host, make_redis):
    server, user = make_redis(password="first"), account(host, "user")
    host.admit("invite", env={"ADMIT_REDIS_URL": server.url})
    server.client.config_set("requirepass", "second")
    assert "out of date" in host.admit("join", "--yes", status=125, **user.own).err
    server.kill()
    assert "unreachable" in host.admit("join", "--yes", status=125, **user.own).err
    assert user.config.read_text() == ""


def test_of_several_publishers_the_user_names_one(host, redis, users):
    host.admit("invite", env={"ADMIT_REDIS_URL": redis.url}, user=users[0])
    other = host.lasting_dir / "0123456789ab.invitation"
    record = {"format": 1, "redis_url": f"{redis.url[:-1]}1", "publisher": str(users[0])}
    other.write_text(json.dumps(record))
    os.chown(other, users[1], users[1])
    user = account(host, "user")
    listed = host.refuses("join", "--yes", **user.own)
    assert all(f"{uid} (127.0.0.1:{redis.port})" in listed for uid in users)
    assert "'boss' has no invitation" in host.refuses("join", "--yes", "boss", **user.own)
    host.admit("join", "--yes", users[0], **user.own)
    assert read_toml(user.config)["redis_url"] == redis.url


def test_the_operators_password_is_never_published(host):
    host.admit("server", "--detach", "--listen", port := free_port())
    settings = next(host.folder.glob("state/server-*/redis.conf")).read_text()
    password = re.search("operator on >([0-9a-f]+)", settings)[1]
    for url in f"operator:{password}@127.0.0.1:{port}", f":{password}@127.0.0.1:{port}":
        assert password not in host.refuses("invite", env={"ADMIT_REDIS_URL": f"redis://{url}"})
    assert not list(host.lasting_dir.glob("*.invitation"))


def test_setup_publishes_a_labs_pool_and_not_a_private_or_withdrawn_one(host, redis, monkeypatch):
    host.admit("invite", env={"ADMIT_REDIS_URL": redis.url})  # to another pool
    host.admit("server", "--detach", "--listen", free_port())
    monkeypatch.delenv("ADMIT_REDIS_URL", raising=False)
    for name, value in host.env.items():
        monkeypatch.setenv(name, value)

    def publishes(servers):
        said = publish_for_lab(settings := load_settings(), servers)
        published = "".join(path.read_text() for path in host.lasting_dir.glob("*.invitation"))
        assert ("every account" in said) == (settings.redis_url in published)
        return "every account" in said

    assert not publishes(servers=False)
    assert publishes(servers=True)
    assert publishes(servers=False)
    host.admit("invite", "--withdraw")
    assert not publishes(servers=True)
    host.admit("invite")
    assert publishes(servers=False)
