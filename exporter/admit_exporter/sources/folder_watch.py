"""Following the claim folder closely enough to see short leases, and how each one ends.

A holder writes its ending into its file and then deletes it, so each file is kept open here. A
booking has no such file: its ending stays in the calendar.
"""

import contextlib
import os
import time
from dataclasses import dataclass, replace

from admit.claims import claim_file
from admit.claims.folder import ClaimFolder, FolderScan, Posted
from admit.model.booking import is_live
from admit.model.claim import Claim
from admit_exporter.accounting.accounts import Accounts

# Under the usual limit of 1,024 descriptors, with room for scrapes.
_MOST_KEPT_OPEN = 512


@dataclass
class _Followed:
    posted: Posted
    descriptor: int | None
    alive_at: float = 0.0


class FolderWatch:
    """Tells the accounts of each lease's start and end, on the `claims` source's thread."""

    def __init__(self, folder: ClaimFolder, accounts: Accounts) -> None:
        self._folder, self._accounts = folder, accounts
        self._followed: dict[str, _Followed] = {}
        self._changed_at: int | None = None
        self._scanned_at = time.time()
        self._unstarted = False

    def glance(self) -> None:
        """Scan only if a file has come or gone, which costs one `fstat` to tell."""
        if self._unstarted or self._changed_at not in (None, self._folder.changed_at()):
            self.scan()

    def scan(self) -> FolderScan:
        self._changed_at, now = self._folder.changed_at(), time.time()
        scan = self._folder.scan()
        leases = {key: p for key, p in scan.holders.items() if p.claim.holds_lease}
        for claim_id in self._followed.keys() - leases.keys():
            self._settle(claim_id, scan, now)
        for posted in scan.dead.values():
            if posted.claim.holds_lease and (posted.claim.started_at or 0) > self._scanned_at:
                self._accounts.end(replace(posted.claim, ended_at=posted.claim.ended_at or now))
        for claim in scan.calendar:  # a short booking may have come and gone since the last scan
            is_new = claim.holds_lease and self._scanned_at < (claim.started_at or 0) <= now
            if is_new and not is_live(claim, now):
                self._accounts.end(claim.with_ending(now, otherwise="released"))
        for posted in leases.values():
            self._follow(posted).alive_at = now
            self._accounts.begin(posted.claim)
        # Scan again soon if a live check is under way: its end changes a file, but not the folder.
        self._unstarted = any(not posted.claim.is_started for posted in leases.values())
        self._scanned_at = now
        return scan

    def _follow(self, posted: Posted) -> _Followed:
        followed = self._followed.get(posted.claim.id)
        if followed and followed.posted.path == posted.path:
            followed.posted = posted
            return followed
        self._forget(posted.claim.id)
        followed = self._followed[posted.claim.id] = _Followed(posted, None)
        if posted.path and len(self._followed) <= _MOST_KEPT_OPEN:
            with contextlib.suppress(OSError, ValueError), claim_file.opened(posted.path) as file:
                followed.descriptor = os.dup(file[0])
        return followed

    def _settle(self, claim_id: str, scan: FolderScan, now: float) -> None:
        """Close the account of a lease that is no longer among the folder's holders."""
        followed = self._followed[claim_id]
        if dead := scan.dead.get(claim_id):
            claim = dead.claim
        elif booked := next((entry for entry in scan.calendar if entry.id == claim_id), None):
            claim = booked.with_ending(time.time(), otherwise="released")
        elif followed.descriptor is None:
            claim = followed.posted.claim  # how it ended is for Redis to tell
        elif claim_file.is_locked(followed.descriptor):
            return  # someone deleted a live holder's file, and it will post another
        else:
            claim = _read_deleted(followed.descriptor, followed.posted.claim, now)
        self._forget(claim_id)
        seen_until = followed.alive_at if claim.ended == "died" else now
        self._accounts.end(replace(claim, ended_at=claim.ended_at or seen_until))

    def _forget(self, claim_id: str) -> None:
        if (followed := self._followed.pop(claim_id, None)) and followed.descriptor is not None:
            os.close(followed.descriptor)


def _read_deleted(descriptor: int, known: Claim, now: float) -> Claim:
    """The claim in a deleted file, with its ending."""
    claim = known
    with contextlib.suppress(OSError, ValueError):
        final = claim_file.parse(os.pread(descriptor, claim_file.MAX_BYTES, 0))
        claim = replace(final, id=known.id, user=known.user)  # as the file's owner proved them
    return claim.with_ending(now, otherwise="released")
