"""Whether a site is clean once everything on it has ended."""

import os
import time

from admit.claims.calendar import Calendar
from admit.model.booking import is_later, is_live
from admit.model.claim import Claim
from admit.util.records import loads
from support.host import job

_STRAY_FILE_AGE = 120


def sweep_up(site):
    """Do what the site's next user would, by running one job on each host, and `admit jobs`.

    admit removes a killed process's pipe once it is a minute old, so pipes are made to look older.
    So are the drafts of bookings, and those of jobs' records, which it keeps for an hour.
    """
    for host in site.hosts:
        for name in host.files():
            if name.endswith((".bell", ".front", ".draft", ".preempts")):
                os.utime(host.lock_dir / name, (0, time.time() - _STRAY_FILE_AGE))
        for path in host.lasting_dir.glob("*.draft"):
            os.utime(path, (0, 0))
        for pattern in "tidied", "open/.draft-*":
            for path in host.folder.glob(f"*/jobs-*/spools/*/{pattern}"):
                os.utime(path, (0, 0))
    # It lasts until its first renewal, which is what clears lapsed records away.
    brooms = [host.start("run", "--max-wait=40s", "--", *job(warm_up=1.2)) for host in site.hosts]
    for home in site.homes:
        site.command(home.host.name, "jobs")
    return brooms + [host.start("jobs") for host in site.hosts if site.has_submitted_jobs]


def leftovers(site):
    for host in site.hosts:
        # A sweep's counts are shown for a while after it ends, and the next sweep removes them.
        files = [name for name in host.files() if not name.endswith(".sweep")]
        yield from (f"{host.name} has the file {name}" for name in files)
        unclosed = host.folder.glob("*/jobs-*/spools/*/open/*")
        yield from (f"{host.name} has yet to close the job {path.name}" for path in unclosed)
        yield from (f"{host.name} has {process}" for process in host.processes())
        yield from _in_the_calendar(host)
    if site.redis:
        yield from _in_redis(getattr(site.redis, "primary", site.redis))


def _in_the_calendar(host):
    """The last version of a booking that is over stays for some days."""
    latest = {booking.id: booking for booking in Calendar(host.lasting_dir).entries()}
    for path in host.lasting_dir.iterdir():
        if path.suffix == ".booking":
            version = Claim.from_record(loads(path.read_text()))
            if is_live(version, time.time()) or is_later(latest[version.id], version):
                yield f"{host.name} has the booking {path.name}"
        elif path.suffix not in (".lock", ".rules"):
            yield f"{host.name} has the lasting file {path.name}"


def _in_redis(redis):
    """A killed waiter's record holds nothing, and may stay until its deadline.

    Nor does a count of GPUs whose claim was evicted, which stays until its user's next lease.
    """
    client, keys = redis.client, redis.keys
    deadlines = dict(client.zrange(keys.deadlines, 0, -1, withscores=True))
    for claim_id, text in client.hgetall(keys.claims).items():
        if not Claim.from_record(loads(text)).waiting or claim_id not in deadlines:
            yield f"Redis has the record {text}"
    to_be_forgotten = client.zrange(keys.calendar_steps, 0, -1)
    for claim_id, text in client.hgetall(keys.calendar).items():
        if is_live(Claim.from_record(loads(text)), time.time()) or claim_id not in to_be_forgotten:
            yield f"Redis has the booking {text}"
    yield from (f"Redis has the runner {text}" for text in client.hvals(keys.runners))
    for key in redis.live_keys():
        lapses = ":device:" in key and client.pttl(key) != -1
        is_void = ":usage:" in key and deadlines.keys().isdisjoint(client.hkeys(key))
        if key not in (keys.claims, keys.deadlines) and not lapses and not is_void:
            yield f"Redis has the key {key}"
