"""Benchmarks. Each module's `measure()` returns rows of (what, figure, target, whether met)."""

import contextlib
import tempfile
from pathlib import Path

from support.host import Host
from support.redis_server import RedisServer

NAMES = sorted(path.stem for path in Path(__file__).parent.glob("[a-z]*.py"))


@contextlib.contextmanager
def host_with_redis(gpus):
    with tempfile.TemporaryDirectory(prefix="admit-bench-") as folder:
        redis = RedisServer(Path(folder, "redis"))
        host = Host(Path(folder, "node"), gpus, redis)
        try:
            yield host, redis
        finally:
            host.stop()
            redis.kill()
