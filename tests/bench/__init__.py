"""Benchmarks. Each module's `measure()` gives rows of (what, figure, target, whether met).

A target for a time or a share of a core is a ratio to something measured in the same run, so that
it holds on a slow machine too. A row with no target only informs.
"""

import contextlib
import statistics
import tempfile
from pathlib import Path

from support.host import Host
from support.redis_server import RedisServer

NAMES = sorted({path.stem for path in Path(__file__).parent.glob("[a-z]*.py")} - {"slurm"})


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


def in_turns(*measures, rounds=25):
    """The median of each. They take turns, so that a change in the machine's pace falls on all."""
    found = [[measure() for measure in measures] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*found, strict=True)]


def milliseconds(seconds):
    return f"{seconds * 1000:,.1f} ms"


def of_a_core(share):
    return f"{share:.2%} of a core"


def row(what, ours, theirs, beside, most=None, shown=milliseconds):
    """`ours` as a multiple of `theirs`, which `beside` describes. `most` is the target, if any."""
    figure = f"{shown(ours)}, {ours / theirs:.2f} times {shown(theirs)} {beside}"
    if most is None:
        return remark(what, figure)
    return what, figure, f"{most} times", ours <= most * theirs


def remark(what, text):
    """A row with no target."""
    return what, text, None, None
