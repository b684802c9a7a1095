"""What 100 bookings on a host's card add to the gap between two jobs, and to `admit run`'s start.

Two hosts differ only in their bookings. They take turns, so a busy machine slows both alike.
"""

import contextlib
import os
import time

from admit.machine.machine import Machine
from admit.manage.bookings import Wish, book
from admit.model.request import Request
from admit.util.ids import new_id
from admit.util.users import current_user
from bench import host_with_redis
from bench.handover import C_LOCALE, GAPS, JOB, median_in
from bench.startup import medians
from support.host import ADMIT

BOOKINGS = 100
MOST = 1.15
RUN = "run", "--time-limit=10m"
GATE = "sh", "-c", "echo ready >&2; read line <gate"
HOUR = 3600


@contextlib.contextmanager
def booked_host(count, has_redis):
    with host_with_redis(1) as (host, redis):
        url = redis.url if has_redis else None
        host.env["ADMIT_REDIS_URL"] = url or ""
        with Machine(host.settings(redis_url=url), keep_helper=True) as machine:
            for number in range(count):
                begins_at = time.time() // 1 + HOUR + number * 900
                book(machine, Wish(new_id(), current_user(), Request(), begins_at, 600))
        assert len(host.status()["bookings"]) == count
        yield host


def starts(hosts):
    def command(host):
        own = (f"{name}={value}" for name, value in host.env.items() if name.startswith("ADMIT_"))
        return ["env", *own, ADMIT, *RUN, "-q", "--", "true"]

    return medians(list(map(command, hosts)), hosts[0].env)


def gaps(hosts):
    """The second host's jobs are a quarter of a second behind, so no two hand-overs meet."""
    for host in hosts:
        os.mkfifo(host.folder / "gate")
        (host.folder / "times").touch()
        host.start(*RUN, *GATE).says("ready")
    for _ in range(GAPS + 1):
        for waiter in [host.start(*RUN, *JOB, env=C_LOCALE) for host in hosts]:
            waiter.says("is waiting")
    for host in hosts:
        (host.folder / "gate").write_text("\n")
        time.sleep(0.25)
    time.sleep(GAPS * 0.5)
    return [median_in(host.folder / "times") for host in hosts]


def measure():
    for where, has_redis in ("with Redis", True), ("without Redis", False):
        with booked_host(0, has_redis) as plain, booked_host(BOOKINGS, has_redis) as booked:
            for what, measured in ("admit run -- true", starts), ("median gap", gaps):
                usual, taken = measured([plain, booked])
                figure = f"{taken * 1000:.1f} ms, {taken / usual:.2f} times {usual * 1000:.1f} ms"
                title = f"{what}, {BOOKINGS} bookings, {where}"
                yield title, figure, f"{MOST} times", taken <= MOST * usual
