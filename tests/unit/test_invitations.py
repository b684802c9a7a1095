"""What an invitation may hold, what joining changes, and when a user follows one."""

import json
import os

import pytest

from admit.machine.invitations import Invitation, digest_of, followed_url, read_invitations
from admit.manage import joining
from admit.manage.joining import Joining
from admit.settings import Settings, as_variables, user_config
from admit.util.users import user_name

ME = user_name(os.geteuid())
OLD, NEW = "redis://:old@head:1/0", "redis://:new@head:1/0"


@pytest.fixture
def publish(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))

    def write(text=None, mode=0o644, **record):
        path = tmp_path / "0123456789ab.invitation"
        path.write_text(text or json.dumps({"format": 1, "redis_url": NEW} | record))
        path.chmod(mode)

    return write


@pytest.mark.parametrize(
    "junk",
    [
        {"text": "\x00junk"},
        {"text": "[" * 100_000},
        {"text": " " * 300_000},
        {"mode": 0o666},
        {"format": 2},
        {"redis_url": 5},
        {"redis_url": "http://head"},
        {"redis_url": "redis://head\x1b[2K:1"},
        {"redis_url": "redis://h\u0435ad:1"},
        {"redis_url": "redis://head%2Eelsewhere:1"},
        {"redis_url": "unix:///run/a%1Bb"},
        {"redis_url": f"redis://{'h' * 3000}"},
        {"redis_url": "redis://head?port=22"},
        {"redis_url": "rediss://head?ssl_keyfile=.ssh/key"},
        {"namespace": "a\x1b[2K"},
        {"hosts": ["-oProxyCommand=true"]},
        {"hosts": ["a,b"]},
        {"hosts": ["root@a"]},
    ],
    ids=lambda junk: ascii(junk)[:50],
)
def test_junk_is_no_invitation(tmp_path, publish, junk):
    publish(**junk)
    said = []
    assert read_invitations(Settings(lasting_dir=tmp_path), said.append) == {}
    assert [line.startswith(f"{ME}'s invitation") and line.isprintable() for line in said] == [True]
    assert ":new@" not in said[0]


def test_only_the_pool_is_taken_from_the_file(tmp_path, publish):
    publish(publisher="boss", ssh="true", remote_admit="true", on_start="true")
    invitation = read_invitations(Settings(lasting_dir=tmp_path))[ME]
    assert Joining(invitation, {}, {}).changes == {"redis_url": NEW, "invited_by": ME}


def test_all_of_a_url_is_shown_but_its_passwords():
    url = "redis+sentinel://lab:secret@a:1,b:2/pool/3?sentinel_password=secret&ssl_ca_certs=/ca.pem"
    rows = dict(Joining(Invitation(url, publisher="boss"), {}, {}).rows())
    assert rows["in full"] == "redis+sentinel://lab@a:1,b:2/pool/3?ssl_ca_certs=/ca.pem"
    assert "secret" not in str(rows)


JOINED = {"redis_url": NEW, "invited_by": "boss", "hosts": "a,b"}


@pytest.mark.parametrize(
    ("own", "system", "changes", "asks"),
    [
        ({}, {}, JOINED, True),
        (JOINED, {}, {}, False),
        ({}, {"redis_url": NEW}, {}, False),
        ({}, {"redis_url": "redis://other"}, JOINED, True),
        ({"hosts": "mine"}, {}, {"redis_url": NEW, "invited_by": "boss"}, True),
        ({"redis_url": NEW, "hosts": "mine"}, {}, {"invited_by": "boss"}, True),
        ({"redis_url": "redis://other", "hosts": "mine"}, {}, JOINED, True),
        ({"namespace": "mine"}, {}, JOINED | {"namespace": "default"}, True),
        (JOINED | {"redis_url": OLD}, {}, {"redis_url": NEW}, False),
        (JOINED | {"redis_url": "redis://:new@head:2/0"}, {}, {"redis_url": NEW}, True),
        (JOINED | {"hosts": "a"}, {}, {"hosts": "a,b"}, True),
        (JOINED | {"invited_by": "other"}, {}, {"invited_by": "boss"}, True),
    ],
)
def test_what_joining_changes_and_whether_it_asks(own, system, changes, asks):
    one = Joining(Invitation(NEW, hosts=("a", "b"), publisher="boss"), own, system)
    assert one.changes == changes
    assert one.needs_confirming == asks


def test_a_hosts_own_file_has_joined_everyone(tmp_path, publish, monkeypatch):
    monkeypatch.setattr(joining, "SYSTEM_CONFIG", path := tmp_path / "etc.toml")
    path.write_text(f'redis_url = "{NEW}"')
    assert joining.present_pool() == f"you are in the pool at head:1 already, by {path}"


@pytest.mark.parametrize(
    ("invitation", "user", "follows", "is_warned"),
    [
        ({}, {}, True, False),
        ({}, {"invited_by": "other"}, False, True),
        ({}, {"invited_by": None}, False, True),
        ({}, {"url_is_from_file": False}, False, True),
        ({"replaces": []}, {}, False, False),  # this host's is the older
        ({"redis_url": "redis://:new@other:1/0"}, {}, False, False),
        ({"redis_url": "redis://:new@head:1/1"}, {}, False, False),
        ({"redis_url": "redis://other:new@head:1/0"}, {}, False, False),
        ({"redis_url": f"{NEW}?ssl_ca_certs=/ca.pem"}, {}, False, False),
    ],
)
def test_a_user_follows_only_their_publishers_newer_password(
    tmp_path, publish, invitation, user, follows, is_warned
):
    publish(**{"replaces": [digest_of("old")], "hosts": ["added"]} | invitation)
    user_config().parent.mkdir()
    user_config().write_text(f'redis_url = "{OLD}"\n')
    joined, said = {"invited_by": ME, "url_is_from_file": True} | user, []
    url = followed_url(Settings(OLD, lasting_dir=tmp_path, **joined), said.append)
    assert (url, bool(said)) == (NEW if follows else OLD, is_warned)
    assert user_config().read_text() == f'redis_url = "{url}"\n'


def test_joining_gives_a_user_no_other_runner():
    assert as_variables(Settings(invited_by="boss")) == as_variables(Settings())
