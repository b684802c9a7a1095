"""A past for a pool, written straight into its Redis."""

from admit.util import records
from admit.util.ids import new_id
from support.plain import gpu, holder


def lease_entry(start, end, cards=(0,), activity=None, **changes):
    """The fields of an entry of the history."""
    usual = {"id": new_id(), "host": "node0", "since": start, "started_at": start}
    ending = {"ended": "finished", "ended_at": end}
    claim = holder([gpu(index) for index in cards], **usual | ending | changes)
    seen = records.dumps(activity) if activity else ""
    return {"lease": records.dumps(claim.to_record()), "deadline": "0", "activity": seen}


def add_lease(redis, start, end, *arguments, **changes):
    """Leases must be added in the order of their ends."""
    entry = lease_entry(start, end, *arguments, **changes)
    redis.client.xadd(redis.keys.history, entry, id=f"{round(end * 1000)}-1")
