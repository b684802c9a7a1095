"""A primary, a replica and three Sentinels, started from the files in deploy/redis."""

import os
import subprocess

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from admit.store.keys import Keys
from admit.util.files import read_toml
from support import free_port, until
from support.acl import SETTINGS, make_secrets
from support.redis_server import RedisServer

_SHIPPED_PORT, _SHIPPED_SENTINEL_PORT = "19379", "29379"
# A Sentinel that was kept off the CPU distrusts its own clock for 30 seconds.
_PATIENCE = 80


class _Server(RedisServer):
    """Unlike its parent it has a config file, which Sentinel rewrites."""

    def __init__(self, folder, port, config, password, *options):
        folder.mkdir()
        self.folder, self.port, self.options = folder, port, options
        (folder / "redis.conf").write_text(f"{config}\nbind 127.0.0.1\n")
        self.keys = Keys("default")
        url = f"redis://operator:{password}@127.0.0.1:{port}"
        again = Retry(NoBackoff(), 2)  # a change of role closes every connection
        self.client = redis.Redis.from_url(url, decode_responses=True, protocol=2, retry=again)

    def start(self):
        program = os.environ.get("TEST_REDIS_SERVER", "redis-server")
        with (self.folder / "redis.log").open("ab") as log:
            command = [program, self.folder / "redis.conf", *self.options]
            self.process = subprocess.Popen(command, cwd=self.folder, stdout=log, stderr=log)
        until(self._answers, what=self.log)

    def log(self):
        return (self.folder / "redis.log").read_text()


class SentinelPool:
    """Only ports, paths and waiting times differ from the shipped files."""

    def __init__(self, folder):
        folder.mkdir()
        self._folder, self._secrets = folder, folder / "secrets"
        self.passwords = make_secrets(self._secrets, *["127.0.0.1"] * 3)
        self.servers, self.sentinels = [], []

    def start(self):
        primary = self._start_server("")
        self._start_server(f"replicaof 127.0.0.1 {primary.port}")
        until(self._is_replicating, what=primary.log)
        self.url = read_toml(self._secrets / "config.toml")["redis_url"]
        for _ in range(3):
            port = self._start_sentinel(primary).port
            self.url = self.url.replace(f":{_SHIPPED_SENTINEL_PORT}", f":{port}", 1)
        return self

    @property
    def primary(self):
        """As the last Sentinel sees it."""
        port = self.sentinels[-1].client.sentinel_get_master_addr_by_name("admit")[1]
        return next(server for server in self.servers if server.port == int(port))

    def can_fail_over(self):
        def is_ready(sentinel):
            replicas = sentinel.client.sentinel_slaves("admit")
            linked = [
                r for r in replicas if r["flags"] == "slave" and r["master-link-status"] == "ok"
            ]
            return linked and len(sentinel.client.sentinel_sentinels("admit")) == 2

        return self._is_replicating() and all(map(is_ready, self.sentinels))

    def wait_for_successor(self, old):
        until(lambda: self.primary is not old, _PATIENCE, self.sentinels[-1].log)

    def leases(self):
        return self.primary.leases()

    def kill(self):
        for server in self.sentinels + self.servers:
            server.kill()

    def _is_replicating(self):
        states = [server.client.info("replication") for server in self.servers]
        return any(state.get("master_link_status") == "up" for state in states)

    def _start_server(self, role):
        port = free_port()
        shipped = SETTINGS.read_text().replace(_SHIPPED_PORT, str(port))
        config = shipped.replace("/etc/admit/redis", str(self._secrets))
        config += (self._secrets / "replication.conf").read_text()
        return self._start(self.servers, port, f"{config}repl-diskless-sync-delay 0\n{role}")

    def _start_sentinel(self, primary):
        port = free_port()
        shipped = (self._secrets / "sentinel.conf").read_text()
        config = shipped.replace(f"port {_SHIPPED_SENTINEL_PORT}", f"port {port}")
        config = config.replace(f"1 {_SHIPPED_PORT} ", f"1 {primary.port} ")
        config += "sentinel down-after-milliseconds admit 1500\n"
        config += "sentinel failover-timeout admit 5000\n"
        return self._start(self.sentinels, port, config, "--sentinel")

    def _start(self, group, port, config, *options):
        server = _Server(
            self._folder / str(port), port, config, self.passwords["operator"], *options
        )
        group.append(server)
        server.start()
        return server
