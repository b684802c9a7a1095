"""This host as admit sees it: its devices, its claim folder and, if one is set, its Redis."""

import contextlib
import functools
import os
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from admit.claims import clock_steps
from admit.claims.folder import ClaimFolder, FolderScan, Posted
from admit.errors import ConfigError, StoreDown, StoreError
from admit.gpu.helper_process import HelperProcess
from admit.gpu.probe import Probe
from admit.model.claim import DRAIN, Claim
from admit.model.device import identified_gpus
from admit.model.policy import Policy
from admit.settings import Settings, load_settings
from admit.util.text import Say, say_nothing
from admit.util.users import current_user, user_name

if TYPE_CHECKING:
    from admit.store.connection import Connection
    from admit.store.host_drains import HostDrains
    from admit.store.leases import Leases, RedisView
    from admit.store.registry import Registry

# A dead claim from a Redis that this process doesn't use is kept this long for one that does.
_KEEP_PROOF_SECONDS = 86400


@dataclass
class Reconciled:
    """Every claim on some devices, from the folder and from Redis."""

    holders: list[Claim]
    foreign_waiters: list[Claim]
    """Those at the front of the queue in other claim folders."""
    contested: bool = False
    """Whether anyone from another claim folder holds or wants these devices."""
    outage: StoreDown | None = None


class Machine:
    """Nothing is started or imported until it is used.

    `keep_helper` is for a caller that asks again and again: the NVML helper then stays between
    its waits, and closing it is the caller's business.
    """

    def __init__(
        self, settings: Settings, say: Say = say_nothing, *, keep_helper: bool = False
    ) -> None:
        self._keep_helper = keep_helper
        self.settings = settings
        self.say = say
        self.helper = HelperProcess(settings)
        self.probe = Probe(self.helper, settings)
        self.policy = Policy()
        """As last read, so that it outlasts an outage."""
        self.redis_ahead: float | None = None
        """How far Redis's clock was from this host's at the last survey."""
        self.gpus: Callable[[], tuple[str, ...]] = lambda: identified_gpus(self.probe.devices)
        """This host's cards, where they are known. The exporter has its own source for them."""
        self._outage_said = False

    def __enter__(self) -> "Machine":
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        self.helper.close()
        self.helper.reap()
        if "folder" in vars(self):
            self.folder.close()
        if "connection" in vars(self):
            self.connection.close()

    def rest_helper(self) -> None:
        """Let go of the driver, since no reading is needed for a while."""
        if not self._keep_helper:
            self.helper.close()

    def warm_up(self) -> None:
        """Start the NVML helper and load redis-py side by side, since both are slow."""
        self.helper.start()
        if self.namespace:
            _ = self.leases

    @functools.cached_property
    def folder(self) -> ClaimFolder:
        folder = ClaimFolder(self.settings.lock_dir)
        folder.open()
        return folder

    @property
    def namespace(self) -> str | None:
        """None with no Redis."""
        return self.settings.namespace if self.settings.redis_url else None

    @functools.cached_property
    def connection(self) -> "Connection":
        if not self.settings.redis_url:
            raise ConfigError("this needs Redis; run `admit server`, or set ADMIT_REDIS_URL")
        from admit.store.connection import Connection

        def current_url() -> str | None:
            return load_settings().redis_url if self.settings.url_is_from_file else None

        return Connection(self.settings.redis_url, self.settings.namespace, current_url)

    @functools.cached_property
    def leases(self) -> "Leases":
        from admit.store.leases import Leases

        return Leases(self.connection)

    @functools.cached_property
    def registry(self) -> "Registry":
        from admit.store.registry import Registry

        return Registry(self.connection)

    @functools.cached_property
    def host_drains(self) -> "HostDrains":
        from admit.store.host_drains import HostDrains

        return HostDrains(self.connection, self.settings.host)

    def note_outage(self, outage: StoreError | None, consequence: str = "") -> None:
        """Say once that Redis has gone, and once that it is back."""
        if outage and not self._outage_said:
            self.say(f"{outage}; {consequence}")
        elif self._outage_said and not outage:
            self.say("Redis is back")
        self._outage_said = outage is not None

    def survey(self, scan: FolderScan, uuids: tuple[str, ...]) -> Reconciled:
        """Add what Redis knows to a listing, and bring each up to date from the other.

        The listing must come first: what Redis has and the listing lacks is then truly there.
        """
        if not self.namespace:
            return Reconciled(scan.held, [])
        try:
            users = sorted({current_user(), *(claim.user for claim in scan.waiters)})
            outlook = self.leases.look(self.settings.host, uuids, scan.holders, users)
            self.policy, self.redis_ahead = outlook.policy, outlook.now - time.time()
            self._mend_reservations(scan, outlook)
            drains = self._exchange_drains(scan, outlook)
            others = [
                clock_steps.corrected(c) for c in outlook.claims if not self._reclaim(c, scan)
            ]
        except StoreDown as outage:
            return Reconciled(scan.held, [], outage=outage)
        foreign = [claim for claim in others if claim.folder != self.folder.identity]
        holders = scan.held + drains + [claim for claim in others if not claim.waiting]
        return Reconciled(holders, [claim for claim in foreign if claim.waiting], bool(foreign))

    def tidy(self, scan: FolderScan) -> None:
        """Clear away this user's ended claims, and root's everyone's."""
        for posted in list(scan.dead.values()):
            if os.geteuid() in (0, posted.uid):
                with contextlib.suppress(StoreError):
                    self.bury(posted)
        self.folder.remove_stray_files(scan)

    def bury(self, posted: Posted) -> None:
        """Delete an ended claim's lease, and only then its file, which is the proof."""
        claim = posted.claim
        if claim.kind == DRAIN and self.namespace:
            enders = map(user_name, self.folder.cancellers(claim.id))
            self.registry.undrain(claim, next(enders, claim.user))
        elif claim.ended == "died" and claim.folder != self.folder.identity:
            pass  # from before a reboot, or a copy: its lease is left to lapse
        elif claim.namespace and claim.namespace == self.namespace:
            if claim.ended_at is None and claim.until is not None:
                claim = replace(claim, ended_at=time.time())
            self.leases.release(claim)
        elif claim.namespace and time.time() - (claim.until or claim.since) < _KEEP_PROOF_SECONDS:
            return
        self.folder.remove_all_of(claim.id)

    def cancelled_by(self, claim: Claim) -> str | None:
        """Who has asked through the folder for this process's claim to end, and has the right."""
        for uid in self.folder.cancellers(claim.id):
            if uid not in (0, os.geteuid()) and self.namespace:
                with contextlib.suppress(StoreError):
                    self.policy = replace(self.policy, values=self.registry.policy().values)
            if uid in (0, os.geteuid()) or self.policy.is_admin(user_name(uid)):
                return user_name(uid)
        return None

    def _reclaim(self, leased: Claim, scan: FolderScan) -> bool:
        """Take a lease back before its TTL, given proof: its claim is here, and has ended."""
        if not (posted := scan.dead.get(leased.id)):
            return False
        if posted.claim.ended == "died" and posted.claim.folder != self.folder.identity:
            return False  # a copy of a folder has no locks, so it proves nothing
        self.bury(posted)
        return True

    def _mend_reservations(self, scan: FolderScan, outlook: "RedisView") -> None:
        """They have no process to renew them or hear of a cancellation, so passers-by do."""
        for posted in list(scan.holders.values()):
            claim = posted.claim
            if claim.until is None or not claim.holds_lease or claim.namespace != self.namespace:
                continue
            if claim.id in outlook.cancelled:
                self._end_standing(posted, scan)
            elif claim.id in outlook.missing:
                self.leases.renew(claim)

    def _exchange_drains(self, scan: FolderScan, outlook: "RedisView") -> list[Claim]:
        """Keep each drain in both places, to outlast an outage and a reboot. Returns the new."""
        found = self.host_drains.among(outlook.drains, self.gpus())
        in_redis = {drain.id for drain in found}
        for posted in list(scan.holders.values()):
            drain = posted.claim
            if drain.kind == DRAIN and drain.id not in in_redis and not self.registry.drain(drain):
                self._end_standing(posted, scan)
        new = []
        for drain in found:
            if drain.id in scan.dead:
                self.bury(scan.dead[drain.id])
            elif drain.id not in scan.holders:
                new.append(drain)
                with contextlib.suppress(ConfigError):  # an exporter may have it read-only
                    self.folder.post(drain).close()
        self.host_drains.note([c for c in scan.held if c.kind == DRAIN] + new, self.gpus())
        return new

    def _end_standing(self, posted: Posted, scan: FolderScan) -> None:
        with contextlib.suppress(ConfigError):
            self.folder.cancel(posted.claim.id)
            del scan.holders[posted.claim.id]
            self.bury(posted._replace(claim=replace(posted.claim, ended="cancelled")))
