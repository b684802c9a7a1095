import os

import pytest

from admit import ConfigError, settings
from admit.store.url import parse_url

CLEAN = 'ttl = "1m"\nnamespace = "Lab"\non_outage = "wait"\n'


@pytest.fixture
def config(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("ADMIT_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    monkeypatch.setattr(settings, "SYSTEM_CONFIG", tmp_path / "system.toml")
    settings.user_config().parent.mkdir()
    return settings.user_config()


def test_a_flag_beats_a_variable_beats_the_users_file_beats_the_systems(config, monkeypatch):
    settings.SYSTEM_CONFIG.write_text('ttl = "1s"\nhost = "system"\nredis_url = "redis://a"')
    config.write_text('ttl = "2s"\nhost = "user"\nnamespace = "user"')
    monkeypatch.setenv("ADMIT_TTL", "3s")
    monkeypatch.setenv("ADMIT_NAMESPACE", "variable")
    found = settings.load_settings(ttl="4s")
    assert (found.ttl, found.namespace, found.host) == (4, "variable", "user")
    assert found.redis_url == "redis://a"
    monkeypatch.setenv("ADMIT_REDIS_URL", "")
    assert settings.load_settings().redis_url is None


@pytest.mark.parametrize(
    "data",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n\r\n").encode(),
        b'# mine\n  TTL=" 1M "\nnamespace = "Lab"\nOn-Outage = "WAIT"',
    ],
)
def test_a_file_as_people_save_it(config, data):
    config.write_bytes(data)
    found = settings.load_settings()
    assert (found.ttl, found.namespace, found.on_outage) == (60, "Lab", "wait")


@pytest.mark.parametrize(
    ("data", "complaint"),
    [
        (b"ttl = 30", "ttl: '30' needs a unit"),
        (b'ttl = "10ms"', "1s or more"),
        (b"redis_url = redis://:hunter2@host", "not valid TOML"),
        (b'[admit]\nttl = "1m"', "no sections"),
        (b'ttl = "1m"\nTTL = "2m"', "set twice"),
        (b'host = ["a"]', "one value"),
        (b'namespace = "a}b"', "letters, digits"),
        (b'host = "\xe9"', "not UTF-8"),
        pytest.param(b"#" * (2**20 + 1), "larger than 1 MiB", id="huge"),
        pytest.param(("#" + "é" * 2**19).encode(), "larger than 1 MiB", id="huge in bytes"),
    ],
)
def test_a_bad_file_is_named_with_its_fix(config, data, complaint):
    config.write_bytes(data)
    with pytest.raises(ConfigError, match=complaint) as raised:
        settings.load_settings()
    assert str(config) in str(raised.value)
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize("unknown", [b'colour = "hunter2"', b'[later]\nkey = "hunter2"'])
def test_an_unknown_key_is_a_warning(config, unknown):
    config.write_bytes(b'ttl = "1m"\n' + unknown)
    warnings = []
    assert settings.load_settings(warnings.append).ttl == 60
    [warning] = warnings
    assert warning.startswith(f"warning: {config}: unknown key")
    assert "hunter2" not in warning


@pytest.mark.parametrize(
    ("line", "meant"),
    [
        ('redis-uri = "hunter2"', "redis_url"),
        ('pool = "redis://:hunter2@host"', "redis_url"),
        ('lockdir = "/tmp"', "lock_dir"),
        ('ADMIT_NAMESPACE = "lab"', "namespace"),
    ],
)
def test_a_key_that_is_nearly_known_is_refused_but_not_under_a_running_job(config, line, meant):
    config.write_text(f'ttl = "1m"\n{line}')
    with pytest.raises(ConfigError, match=f"unknown key .* did you mean {meant}") as raised:
        settings.load_settings(print)
    assert "hunter2" not in str(raised.value)
    assert settings.load_settings().ttl == 60


def test_so_is_such_a_variable_and_none_that_a_job_has(config, monkeypatch):
    of_a_job = "LEASE JOB JOB_NAME JOB_STATE LOG SWEEP PROJECT SIMULATE_USER ALLOWED_DEVICES SOURCE"
    for name in of_a_job.split():
        monkeypatch.setenv(f"ADMIT_{name}", "1")
    assert settings.load_settings(print) == settings.Settings()
    monkeypatch.setenv("ADMIT_REDIS_URI", "redis://host")
    with pytest.raises(ConfigError, match="did you mean ADMIT_REDIS_URL"):
        settings.load_settings(print)


@pytest.mark.parametrize(
    ("hosts", "own", "used"),
    [
        ("", "1s", None),
        ("", "2d", "2d"),
        ("1h", "1s", "1h"),
        ("1h", "2h", "2h"),
        ("", "none", "none"),
    ],
)
def test_only_the_systems_file_shortens_the_half_life(config, hosts, own, used):
    settings.SYSTEM_CONFIG.write_text(f'half_life = "{hosts}"')
    config.write_text(f'half_life = "{own}"')
    said = []
    assert settings.load_settings(said.append).half_life == used
    assert len(said) == (used != own)


@pytest.mark.parametrize("names", ['["obs", "ollama"]', '"obs, ollama"', '"obs;/bin/ollama,"'])
def test_programs_to_ignore_as_people_list_them(config, names):
    config.write_text(f"ignore_processes = {names}")
    assert settings.load_settings().ignore_processes == ("obs", "ollama")


def test_settings_never_show_the_password():
    url = "redis://:hunter2@host"
    assert "hunter2" not in repr(settings.Settings(redis_url=url)) + repr(parse_url(url))


@pytest.mark.parametrize(
    ("url", "address"),
    [
        (" REDIS://user:hunter2@host:7/1\n", "host:7"),
        ("rediss://[::1]?password=hunter2", "[::1]"),
        ("unix://:hunter2@/run/redis.sock", "/run/redis.sock"),
        ("redis+sentinel://:hunter2@a:1,b/admit/2", "a:1,b/admit"),
    ],
)
def test_good_urls(url, address):
    assert parse_url(url).address == address


@pytest.mark.parametrize(
    "url",
    [
        "hunter2@host:6379",
        "http://:hunter2@host",
        "redis://:hunter2",
        "redis://:hunter2/x@host",
        "redis://:hunter2#@host",
        "redis://:hunter2@host/zero",
        "redis://:hunter2@",
        "unix://hunter2.sock",
        "redis+sentinel://:hunter2@a:1",
    ],
)
def test_a_bad_url_is_never_repeated(url):
    with pytest.raises(ConfigError, match="redis_url is not a valid URL; ") as raised:
        parse_url(url)
    assert "hunter2" not in str(raised.value)
