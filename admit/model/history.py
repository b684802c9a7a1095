"""The entries of the pool's history: leases that have ended, and what people did."""

from admit.model.claim import Claim
from admit.model.readings import Activity
from admit.util.data import Frozen


class LeaseRecord(Frozen):
    """A lease from its start to its end or, if it still runs, to now."""

    claim: Claim
    end: float
    """On the same clock as the claim's own times."""
    activity: Activity


class AuditEvent(Frozen):
    """Something that a person did: a cancellation, a drain, or a change of policy."""

    time: float
    user: str
    action: str
    detail: str
