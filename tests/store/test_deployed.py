"""Redis as labs run it: restarted, failed over, given a new password, or the wrong kind."""

import contextlib
import socket
import threading

import pytest

from admit.errors import StoreDown
from admit.store.connection import Connection
from admit.store.leases import Leases
from support import free_port
from support.acl import redis_under_shipped_acl
from support.connecting import refusal, takes_a_lease
from support.plain import gpu, holder
from support.proxy import Proxy


def test_a_restart_under_the_shipped_files_keeps_every_key(make_host, make_redis):
    server = redis_under_shipped_acl(make_redis)
    host = make_host(1, server)
    host.admit("policy", "set", "max_gpus", 3)
    host.admit("sweep", "--name", "s", "--count", 1, "--", "true")
    lasting = {key for key in server.client.keys("*") if not 0 <= server.client.ttl(key) < 3600}
    server.process.terminate()
    server.process.wait()
    server.start()
    assert {server.keys.policy, server.keys.history} < lasting <= set(server.client.keys())


def test_a_failover_behind_one_address_is_followed(make_redis):
    old, new = make_redis(), make_redis()
    with (
        contextlib.closing(Proxy(old)) as proxy,
        contextlib.closing(Connection(proxy.url, "default")) as connection,
    ):
        leases = Leases(connection)
        assert leases.commit(holder([gpu(0)]), [0])
        proxy.port = new.port
        old.client.replicaof("127.0.0.1", new.port)
        assert leases.commit(holder([gpu(1)]), [0])
    assert list(new.leases()) == [gpu(1).uuid]


def test_dns_that_does_not_answer_is_an_outage(monkeypatch):
    over = threading.Event()
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: over.wait())
    try:
        with pytest.raises(StoreDown, match="does not answer"):
            takes_a_lease("redis://head.invalid")
    finally:
        over.set()


@pytest.mark.parametrize("kind", ["Redis Cluster", "Sentinel's port"])
def test_the_wrong_kind_of_server_is_no_outage(make_redis, kind):
    if kind == "Redis Cluster":
        # Its bus takes the port 10,000 higher, which must be one that no connection takes first.
        server = make_redis("--cluster-enabled", "yes", port=free_port() - 10000)
    else:
        server = make_redis(sentinel=True)
    assert kind in refusal(server.url)


def test_a_wrong_sentinel_password_is_no_outage_while_one_is_down(make_redis):
    sentinel = make_redis(sentinel=True, password="right")
    addresses = f"127.0.0.1:{sentinel.port},127.0.0.1:{free_port()}"
    url = f"redis+sentinel://{addresses}/admit?sentinel_password=wrong"
    assert "refused the password" in refusal(url)


def test_a_new_password_reaches_a_holder_and_a_waiter(make_host, make_redis):
    server = make_redis(password="old")
    host = make_host(1)
    del host.env["ADMIT_REDIS_URL"]
    config = host.folder / "config/admit/config.toml"
    config.parent.mkdir(parents=True)
    config.write_text(f'redis_url = "{server.url}"')
    jobs = host.hold("holder"), host.wait_in_line("waiter")
    config.write_text(f'redis_url = "{server.url.replace(":old@", ":new@")}"')
    server.client.config_set("requirepass", "new")
    server.client.client_kill_filter(_type="normal", skipme=True)
    host.finish("holder", "waiter")
    assert [job.ends() for job in jobs] == [0, 0]
    assert (server.client.xlen(server.keys.history), server.leases()) == (2, {})
