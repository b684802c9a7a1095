"""The keys and channels, but for those of `backup.py`, `cards.py` and `history.py`.

The braces are a hash tag, which keeps a namespace in one slot.
"""

from typing import NamedTuple


class Keys:
    """The keys of one namespace. Each has a note of its type and contents."""

    def __init__(self, namespace: str) -> None:
        self.prefix = prefix = f"admit:{{{namespace}}}:"
        self.claims = f"{prefix}claims"
        """Hash: id to record, for holders and waiters. It outlives the lease, to count expiries."""
        self.deadlines = f"{prefix}deadlines"
        """Sorted set: id by the time, on Redis's clock in ms, when it lapses unless renewed."""
        self.cancels = f"{prefix}cancels"
        """Hash: id to the user who asked for it to end."""
        self.activity = f"{prefix}activity"
        """Hash: id to what its host's exporter has measured; see `Activity`."""
        self.hosts = f"{prefix}hosts"
        """Sorted set: each host with an exporter by when it last wrote, on Redis's clock in ms."""
        self.forgotten = f"{prefix}forgotten"
        """Sorted set: each host that `admit forget` has retired by when, in the same way."""
        self.history = f"{prefix}history:2"
        """Stream: leases that ended, and what people did. See `lua/prelude/4-migration.lua`."""
        self.policy = f"{prefix}policy"
        """Hash: see `admit.model.policy`."""
        self.recent_use = f"{prefix}recent-use"
        """Hash: a user to `GPU_SECONDS GPUS TIME`, a value and its rate of growth since then."""
        self.undrained = f"{prefix}undrained"
        """Sorted set: the ids of ended drains by time, so that no host's copy brings one back."""
        self.drained_gpus = f"{prefix}drained-gpus"
        """Hash: a GPU's UUID to JSON, the host name under which each drain of its machine is."""
        self.calendar = f"{prefix}calendar"
        """Hash: id to the latest version of a booking; see `admit.model.booking`."""
        self.calendar_stamp = f"{prefix}calendar-stamp"
        """String: a random word, new at each change of the calendar."""
        self.calendar_steps = f"{prefix}calendar-steps"
        """Sorted set: a booking's id by when its next step is due, in ms; see `calendar.py`."""
        self.quota_keepers = f"{prefix}quota-keepers"
        """Hash: a user to the id of their largest waiter for which quota is kept, if it lives."""
        self.runners = f"{prefix}runners"
        """Hash: a runner's id to `TIME EPOCH NOTICE`, as of its last beat."""

    def account(self, user: str) -> tuple[str, ...]:
        """The keys from which the scripts work out a user's recent use."""
        return self.deadlines, self.policy, self.recent_use, self.usage(user)

    def job(self, job_id: str) -> str:
        """Hash: a submitted job's `summary`, `hosts` and `progress`, as its hosts have reported.

        It may have a `taker` and that host's `take`, `open`, `cancelled_by` and `written_off`.
        `sure` is the epoch in which it is known to be true, and `heard:HOST` that of an answer.
        `listed_at` tells this record from one that Redis has lost; see `lua/job_report.lua`.
        """
        return f"{self.prefix}job:{job_id}"

    def job_news(self, user: str) -> str:
        """Sorted set: the id of each of a user's jobs, by when it last changed."""
        return f"{self.prefix}job-news:{user}"

    def job_questions(self, user: str, host: str) -> str:
        """Sorted set: the ids of a user's jobs on which this host is asked to report."""
        return f"{self.prefix}job-questions:{user}:{host}"

    def job_bids(self, user: str) -> str:
        """Hash: a runner's id to `DEADLINE BIDS`, while it has jobs that other hosts have too.

        It also has a log of the latest changes; see `lua/job_bids.lua`.
        """
        return f"{self.prefix}job-bids:{user}"

    def lease(self, uuid: str) -> str:
        """String, made by SET NX PX: the token of whoever has the device."""
        return f"{self.prefix}lease:{uuid}"

    def device(self, uuid: str) -> str:
        """Hash: id to `KIND DEADLINE BYTES`, for the claims under the lease or waiting for it."""
        return f"{self.prefix}device:{uuid}"

    def folder(self, uuid: str) -> str:
        """String, for a week: `IDENTITY PLACE` of the claim folder that last asked for it."""
        return f"{self.prefix}folder:{uuid}"

    def released(self, claim_id: str) -> str:
        """String, for a while after a release: it stops a late commit or renewal."""
        return f"{self.prefix}released:{claim_id}"

    def usage(self, user: str) -> str:
        """Hash: id to the GPUs that it counts as."""
        return f"{self.prefix}usage:{user}"

    def endings(self, host: str) -> str:
        """Stream: the last of the history's leases for one host, for its exporter."""
        return f"{self.prefix}endings:{host}"

    def readings(self, host: str) -> str:
        """String, for a week after the host's exporter last wrote it: its devices as last read."""
        return f"{self.prefix}readings:{host}"

    def publisher(self, host: str) -> str:
        """String, while those readings are fresh: the UUIDs of the GPUs that they are of."""
        return f"{self.prefix}publisher:{host}"

    def drains(self, host: str) -> str:
        """Hash: id to record."""
        return f"{self.prefix}drains:{host}"

    def per_device(self, uuids: tuple[str, ...]) -> list[str]:
        """The (lease, device) pairs that the scripts take last. The second is also a channel."""
        return [key for uuid in uuids for key in (self.lease(uuid), self.device(uuid))]


class SweepKeys(NamedTuple):
    """One sweep's keys, in the order that the scripts take them."""

    sweeps: str
    """Sorted set, one for the namespace: each sweep's id by when it was last heard from."""
    meta: str
    """Hash: the format, the identity, the counts and the cursor."""
    trials: str
    """Hash: trial to its latest attempt. One that has never started has no entry."""
    returned: str
    """Sorted set: pending trials that have been tried before."""
    failed: str
    """Sorted set."""
    runners: str
    """Hash: a journal's id to its host, its running trials and how much of it Redis has."""
    deadlines: str
    """Sorted set: runners that have not left, by when their trials are given back."""
    hosts: str
    """Hash: `STATE:HOST` to a count, and `gave_up:HOST` to a `GaveUp` of the latest run."""
