"""This host's handles: on its devices, its claim folder and, if one is set, its Redis."""

import contextlib
import functools
import importlib
import time
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

from admit.claims.folder import ClaimFolder
from admit.claims.rules import RememberedRules
from admit.errors import ConfigError, StoreError
from admit.model.device import identified_gpus
from admit.model.policy import STORED_FORM, Policy
from admit.settings import Settings, load_settings
from admit.util.text import Say, say_nothing

if TYPE_CHECKING:
    from admit.gpu.helper_process import HelperProcess
    from admit.gpu.probe import Probe
    from admit.store.connection import Connection
    from admit.store.host_drains import HostDrains
    from admit.store.leases import Leases
    from admit.store.registry import Registry


class Machine:
    """The handles that a command needs. Each is opened, and its library imported, on first use.

    `probe`, `helper` and `folder.scan()` keep state with no lock, so one thread at a time may use
    them: the one that waits for devices. The Redis handles and `say` are safe from any thread.

    `keep_helper` is for a caller that asks again and again. The NVML helper then stays between its
    waits, and closing it is the caller's business.
    """

    def __init__(
        self, settings: Settings, say: Say = say_nothing, *, keep_helper: bool = False
    ) -> None:
        self._keep_helper = keep_helper
        self.settings = settings
        self.say = say
        self.gpus: Callable[[], tuple[str, ...]] = lambda: identified_gpus(self.probe.devices)
        """This host's cards, where they are known. The exporter has its own source for them."""
        self.is_guest = False
        """Whether the host was last found to belong to another pool; see `rules.py`."""
        self.folders_sought_at: dict[tuple[str, ...], float] = {}
        """By some devices' UUIDs, when Redis was last asked who else reaches them."""
        self._outage_said = False
        self._helper_users: set[object] = set()

    def __enter__(self) -> "Machine":
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        self.end_helper()
        if "folder" in vars(self):
            self.folder.close()
        if "connection" in vars(self):
            self.connection.close()

    @functools.cached_property
    def helper(self) -> "HelperProcess":
        from admit.gpu.helper_process import HelperProcess

        return HelperProcess(self.settings)

    @functools.cached_property
    def probe(self) -> "Probe":
        from admit.gpu.probe import Probe

        return Probe(self.helper, self.settings)

    def end_helper(self) -> None:
        """Kill the NVML helper, if there is one, and wait for it."""
        if "helper" in vars(self):
            self.helper.close()
            self.helper.reap()

    def keep_helper_ready(self, user: object) -> None:
        """Keep the NVML helper running for one of this process's waits, until it says otherwise."""
        self._helper_users.add(user)
        self.helper.start()

    def rest_helper(self, user: object, *, even_if_kept: bool = False) -> None:
        """Close the NVML helper, which lets go of the driver, unless another wait needs it."""
        self._helper_users.discard(user)
        if not self._helper_users and (even_if_kept or not self._keep_helper):
            self.helper.close()

    def warm_up(self) -> None:
        """Start the NVML helper and load redis-py side by side, since both are slow."""
        self.helper.start()
        self.load_store()

    def load_store(self) -> None:
        """Load all that a wait and a hold need of `store` now.

        Later an upgrade may have replaced redis-py, or a fork may inherit a lock on an import.
        """
        if self.has_redis:
            _ = self.leases, self.registry, self.rules, self.host_drains
            for module in "recent_use", "history", "calendar":
                importlib.import_module(f"admit.store.{module}")

    @functools.cached_property
    def folder(self) -> ClaimFolder:
        folder = ClaimFolder(self.settings.lock_dir, self.settings.lasting_folder)
        folder.open()
        return folder

    @property
    def has_redis(self) -> bool:
        return bool(self.settings.redis_url)

    @property
    def namespace(self) -> str | None:
        """The Redis namespace that this process's claims carry. None with no Redis."""
        return self.settings.namespace if self.has_redis else None

    @functools.cached_property
    def rules(self) -> RememberedRules:
        return RememberedRules(self.settings)

    @property
    def local_policy(self) -> Policy:
        """The rules without Redis: those that the host remembers, and the setting `half_life`."""
        typed = self.settings.half_life
        own = Policy({"half_life": STORED_FORM["half_life"](typed)} if typed else {})
        return own.under(self.rules.latest().policy)

    @property
    def pool(self) -> str:
        """Tells this process's pool from any other. It has no password."""
        return f"{self.connection.address}/{self.connection.database}/{self.settings.namespace}"

    @functools.cached_property
    def pool_founded_at(self) -> float:
        from admit.store.history import history_begins

        return history_begins(self.connection) or time.time()

    @functools.cached_property
    def connection(self) -> "Connection":
        from admit.machine.invitations import followed_url

        warnings: list[str] = []
        if not (url := followed_url(self.settings, warnings.append)):
            fix = self.way_to_join() or "run `admit server`, or set ADMIT_REDIS_URL"
            raise ConfigError("this needs Redis", fix)
        from admit.store.connection import Connection

        connection = Connection(url, self.settings.namespace, self.url_in_files)
        for warning in warnings:
            with contextlib.suppress(StoreError):  # once the password has ended, the error says it
                connection.call("PING")
                self.say(warning)
        return connection

    def url_in_files(self) -> str | None:
        """`redis_url` as it is now, unless a variable or a flag gave it."""
        from admit.machine.invitations import followed_url

        if not self.settings.url_is_from_file:
            return None
        return followed_url(replace(load_settings(), lasting_dir=self.settings.lasting_folder))

    def way_to_join(self) -> str | None:
        """The fix for a user who lacks a pool or its password, if this host has an invitation."""
        from admit.machine.invitations import read_invitations

        return "run `admit join`" if read_invitations(self.settings) else None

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
