"""`admit server` and `admit doctor`."""

import json
import re
import signal
from pathlib import Path

import pytest
import redis

from admit.util.users import current_user
from support import free_port
from support.host import ADMIT


@pytest.fixture
def host(host):
    del host.env["ADMIT_REDIS_URL"]  # the config file decides
    yield host
    host.admit("server", "--stop")


def saved_url(host):
    config = host.folder / "config/admit/config.toml"
    assert config.stat().st_mode & 0o777 == 0o600
    return re.search('^redis_url = "(.*)"', config.read_text(), re.MULTILINE)[1]


def test_a_server_is_locked_durable_and_keeps_its_url(host):
    config = host.folder / "config/admit/config.toml"
    config.parent.mkdir(parents=True)
    config.write_text('ttl = "1m"\r\nredis_url = "redis://old"')
    port = free_port()
    server = host.start("server", "--listen", port).says("Redis listens on 127.0.0.1")
    url = saved_url(host)
    assert config.read_text().startswith('ttl = "1m"\n# redis_url = "redis://old"\n')
    with redis.Redis.from_url(url, decode_responses=True, protocol=2) as client:
        for command in "FLUSHALL", "SHUTDOWN", "CONFIG GET dir", "ACL SETUSER me", "SET other 1":
            with pytest.raises(redis.exceptions.NoPermissionError):
                client.execute_command(*command.split())
    settings = next(host.folder.glob("state/server-*/redis.conf")).read_text()
    operator = f"redis://operator:{re.search('>([0-9a-f]+)', settings)[1]}@127.0.0.1:{port}"
    with redis.Redis.from_url(operator, decode_responses=True, protocol=2) as client:
        found = client.config_get()
    assert f"are {current_user()}; " in server.says("the pool's admins").err
    assert (found["maxmemory-policy"], found["appendonly"]) == ("noeviction", "yes")
    assert found["requirepass"] not in server.err + host.admit("doctor").out
    assert "refused" in host.refuses("--redis-url", f"redis://127.0.0.1:{port}", "report")
    assert "running already" in host.refuses("server")
    host.admit("policy", "set", "max_gpus", "3")
    host.admit("run", "true")
    server.send_signal(signal.SIGINT)
    assert server.ends() == -signal.SIGINT

    assert "it is yours, so start it again" in host.admit("doctor", status=125).out
    host.admit("server", "--detach")
    assert saved_url(host) == url
    assert '"max_gpus": 3' in host.admit("policy", "show", "--json").out
    assert json.loads(host.admit("report", "--json").out)["total"]["leases"] == 1
    assert "stopped Redis" in host.admit("server", "--stop").err


def test_a_server_needs_no_root(host, users):
    host.admit("server", "--detach", "--listen", free_port(), user=users[0])
    assert "takes leases" in host.admit("doctor", user=users[0]).out
    host.admit("server", "--stop", user=users[0])


def test_a_taken_port_and_a_missing_program(host, make_redis):
    assert "in use; give another" in host.refuses("server", "--listen", make_redis().port)
    assert "a fixed port" in host.refuses("server", "--listen", "127.0.0.1:0", status=2)
    assert "conda-forge" in host.refuses("server", env={"PATH": Path(ADMIT).parent})
    assert not (host.folder / "config").exists()


def test_doctor_reports_every_problem_with_its_fix(make_host, make_redis):
    server = make_redis("--maxmemory", "1gb", "--maxmemory-policy", "allkeys-lru")
    host = make_host("[[gpu]]\n[[gpu]]\nneeds_reset = true", server)
    found = host.admit("doctor").out
    for words in ("2 simulated devices", "GPU 1 is never granted", "to noeviction", "appendonly"):
        assert words in found
    assert (host.files(), server.live_keys()) == ([], [])

    server.kill()
    host.set_machine('[[gpu]]\n[[fault]]\ncall = "nvmlInit"\nerror = 18')
    lines = host.admit("doctor", status=125).out.splitlines()
    assert [line.split()[:2] for line in lines] == [
        ["problem", "driver"],
        ["ok", "claims"],
        ["problem", "redis"],
    ]
    assert "ask whoever runs it" in lines[2]
    assert "admit server" not in lines[2]
