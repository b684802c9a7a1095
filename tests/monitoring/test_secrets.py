"""deploy/make-secrets, and the Redis that its files set up."""

import re
import subprocess

import pytest
from redis import AuthenticationError, Redis
from redis.exceptions import NoPermissionError

from admit.manage.exporter_password import exporter_passwords
from admit.settings import Settings
from admit.store.url import parse_url
from admit.util.files import read_toml
from support import ROOT
from support.acl import denials, make_secrets, redis_under_shipped_acl

from .programs import DEPLOY, output_of

SCRIPT = DEPLOY / "make-secrets"


def test_passwords_are_fresh_private_and_kept(tmp_path):
    said = output_of(SCRIPT, tmp_path / "one", "head")
    first = make_secrets(tmp_path / "one", "head")
    other = make_secrets(tmp_path / "other", "head")
    assert len({*first.values(), *other.values()}) == 2 * len(first)
    assert make_secrets(tmp_path / "one", "moved") == first
    assert (tmp_path / "one").stat().st_mode & 0o077 == 0
    public = said + (tmp_path / "one/users.acl").read_text()
    assert [name for name, password in first.items() if password in public] == []


def test_prometheus_gets_the_password_that_each_exporter_derives(tmp_path):
    made = make_secrets(tmp_path / "secrets", "a", "b", "c")
    settings = Settings(**read_toml(tmp_path / "secrets/config.toml"))
    assert exporter_passwords(settings) == [made["exporter"]]


def test_a_password_typed_in_an_editor_works(tmp_path):
    folder = tmp_path / "secrets"
    folder.mkdir(mode=0o700)
    (folder / "admit.password").write_bytes(b"\xef\xbb\xbf chosen-by-the-admin \r\n\r\n")
    assert make_secrets(folder, "head")["admit"] == "chosen-by-the-admin"
    assert ":chosen-by-the-admin@" in read_toml(folder / "config.toml")["redis_url"]


def test_three_hosts_get_a_sentinel_url(tmp_path):
    passwords = make_secrets(tmp_path / "secrets", "a", "b", "c")
    url = parse_url(read_toml(tmp_path / "secrets/config.toml")["redis_url"])
    assert url.sentinels == (("a", 29379), ("b", 29379), ("c", 29379))
    assert url.sentinel_password == passwords["discovery"]
    assert "sentinel monitor admit a 19379 2" in (tmp_path / "secrets/sentinel.conf").read_text()


@pytest.mark.parametrize(
    ("arguments", "fix"),
    [
        (["new"], "see --help"),
        (["new", "a", "b"], "three or more"),
        (["new", "head:6379"], "with no port"),
        (["open", "head"], "chmod 700"),
    ],
)
def test_a_mistake_gets_one_line_and_writes_nothing(tmp_path, arguments, fix):
    (tmp_path / "open").mkdir()
    (tmp_path / "open").chmod(0o755)
    done = subprocess.run([SCRIPT, *arguments], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert fix in done.stderr
    assert list(tmp_path.rglob("*")) == [tmp_path / "open"]


def test_redis_needs_a_password_and_fences_admit_in(make_redis):
    server = redis_under_shipped_acl(make_redis)
    with pytest.raises(AuthenticationError):
        Redis("127.0.0.1", server.port, protocol=2, retry=None).get("admit:x")
    # With `nopass` on the default user, Redis's protected mode would turn other hosts away.
    assert "nopass" not in server.client.acl_getuser("default")["flags"]

    client = Redis.from_url(server.url, protocol=2)
    assert client.set("admit:x", 1)
    for command in (["GET", "other"], ["FLUSHALL"], ["KEYS", "*"], ["PUBLISH", "news", ""]):
        with pytest.raises(NoPermissionError):
            client.execute_command(*command)
    assert denials(server) >= {"other", "flushall", "keys", "news"}


def test_the_acl_allows_the_commands_that_admit_sends_and_no_others(redis):
    """A load can't reach every branch, so this reads the source."""
    files = [*(ROOT / "admit").rglob("*.py"), *(ROOT / "admit").rglob("*.lua")]
    files += (ROOT / "exporter").rglob("*.py")
    # A command's name is the first word of a call, a tuple or a list.
    first_word = r"""(?:\(|\[|= )\s*["']([A-Z]+)["']\s*[,)]"""
    words = {word.lower() for file in files for word in re.findall(first_word, file.read_text())}
    sent = words & set(redis.client.command())
    sent -= {"shutdown", "memory", "wait"}  # for `admit server`'s own Redis, and columns' headings
    sent |= {"select", "subscribe", "unsubscribe"}  # redis-py's
    rules = re.search(
        r"^user admit .*?\n\n", (ROOT / "admit/store/users.rules").read_text(), re.M | re.S
    )
    assert set(re.findall(r"\+(\w+)", rules[0])) == sent, "update admit/store/users.rules"
