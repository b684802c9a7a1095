import contextlib
import os
import signal
import subprocess

import redis

from admit.store.keys import Keys
from support import free_port, until


class RedisServer:
    """A throw-away Redis on loopback. TEST_REDIS_SERVER names another program to try."""

    def __init__(self, folder, *options, password=None, port=None, sentinel=False):
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.port = folder, port or free_port()
        self._mode = ["--save", ""]
        if sentinel:  # one that watches nothing
            (folder / "sentinel.conf").touch()
            self._mode = [folder / "sentinel.conf", "--sentinel"]
        self.options = [*options, *(["--requirepass", password] if password else [])]
        self.url = f"redis://{f':{password}@' if password else ''}127.0.0.1:{self.port}/0"
        self.client = redis.Redis.from_url(self.url, decode_responses=True, protocol=2)
        self.keys = Keys("default")
        self.start()

    def start(self, *options):
        program = os.environ.get("TEST_REDIS_SERVER", "redis-server")
        address = ["--bind", "127.0.0.1", "--port", str(self.port)]
        with (self.folder / "redis.log").open("ab") as log:
            command = [program, *self._mode, *address, *map(str, self.options), *options]
            self.process = subprocess.Popen(command, cwd=self.folder, stdout=log, stderr=log)
        log_text = (self.folder / "redis.log").read_text
        until(lambda: self.process.poll() is not None or self._answers(), what=log_text)
        assert self.process.poll() is None, log_text()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def snapshot(self):
        """The bytes of a backup, for `restore`."""
        self.client.save()
        data = (path := self.folder / "dump.rdb").read_bytes()
        path.unlink()
        return data

    def restore(self, snapshot):
        """Restart with what it held then, as an admin would."""
        self.kill()
        self.erase()
        (self.folder / "dump.rdb").write_bytes(snapshot)
        self.start("--appendonly", "no")  # else it would load no snapshot
        (self.folder / "dump.rdb").unlink()
        if "--appendonly" in self.options:
            self.client.config_set("appendonly", "yes")
            busy = "aof_rewrite_in_progress", "aof_rewrite_scheduled"
            until(lambda: not any(map(self.client.info("persistence").get, busy)))

    def erase(self):
        """Delete its files, once it is killed."""
        for file in list(self.folder.rglob("*")):
            if file.is_file() and file.name != "redis.log":
                file.unlink()

    @contextlib.contextmanager
    def frozen(self):
        self.process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)

    def leases(self):
        """The token of each leased device, by UUID."""
        prefix = self.keys.lease("")
        keys = self.client.keys(f"{prefix}*")
        return {key.removeprefix(prefix): self.client.get(key) for key in keys}

    def live_keys(self):
        """The keys that should be gone once every claim has ended."""
        kinds = ("lease:", "device:", "claims", "deadlines", "usage:", "cancels", "activity")
        return [key for kind in kinds for key in self.client.keys(f"{self.keys.prefix}{kind}*")]

    def _answers(self):
        try:
            return self.client.ping()
        except redis.RedisError:
            return False
