"""`admit join`: choosing an invitation, saying what it would change, and taking it."""

import contextlib
import os
from dataclasses import dataclass

from admit.errors import AdmitError, ConfigError, PasswordRefused, StoreError
from admit.machine.invitations import Invitation, read_invitations
from admit.settings import SYSTEM_CONFIG, Settings, parse_hosts, settings_in, user_config
from admit.store.url import parse_url
from admit.util.config_lines import set_values
from admit.util.text import quoted
from admit.util.users import user_name

_MOST_NAMED = 5


class NoInvitation(AdmitError):
    """This host has none that can be used."""


def choose_invitation(settings: Settings, publisher: str | None) -> Invitation:
    """The named publisher's, else that of the one whom the user has joined, else the only one."""
    junk: list[str] = []
    found = read_invitations(settings, junk.append)
    if not found:
        cause = junk[0] if junk else "nobody has published a pool on this host"
        raise NoInvitation(cause, "ask your lab's admin to run `admit invite` here")
    if invitation := found.get(publisher or settings.invited_by or ""):
        return invitation
    if not publisher and len(found) == 1:
        return next(iter(found.values()))
    offers = [f"{name} ({one.url.address[:100]})" for name, one in sorted(found.items())]
    more = f" and {len(offers) - _MOST_NAMED} more" if len(offers) > _MOST_NAMED else ""
    lacking = f"{quoted(publisher)} has no invitation here; " if publisher else ""
    raise AdmitError(
        f"{lacking}this host's invitations are from {', '.join(offers[:_MOST_NAMED])}{more}",
        "name your lab's admin, as in `admit join NAME`",
    )


def present_pool() -> str | None:
    """The line that says which pool the config files put the user in, if any."""
    for path in user_config(), SYSTEM_CONFIG:
        if url := settings_in(path).get("redis_url"):
            with contextlib.suppress(ConfigError):
                return f"you are in the pool at {parse_url(url).address} already, by {path}"
            break
    return None


@dataclass(frozen=True)
class Joining:
    """What an invitation would do to one user's config file."""

    invitation: Invitation
    own: dict[str, str]
    """The settings in the user's config file."""
    system: dict[str, str]

    @classmethod
    def of(cls, invitation: Invitation) -> "Joining":
        return cls(invitation, settings_in(user_config()), settings_in(SYSTEM_CONFIG))

    @property
    def changes(self) -> dict[str, str | None]:
        """The settings to write. None unsets one."""
        invitation, now = self.invitation, self._now
        is_by_hosts_file = "redis_url" not in self.own
        is_by_publisher = invitation.publisher == user_name(os.geteuid())
        has_it = now.get("redis_url") == invitation.redis_url and not self._leaves_a_pool
        if has_it and (is_by_hosts_file or is_by_publisher):
            return {}  # a copy would only hide a later change of the host's file
        wanted = {"redis_url": invitation.redis_url, "invited_by": invitation.publisher}
        changes: dict[str, str | None] = {k: v for k, v in wanted.items() if v != self.own.get(k)}
        if self._namespace != invitation.namespace:
            changes["namespace"] = invitation.namespace
        if not self._keeps_own_hosts and parse_hosts(now.get("hosts", "")) != invitation.hosts:
            changes["hosts"] = ",".join(invitation.hosts) or None
        return changes

    @property
    def needs_confirming(self) -> bool:
        """A new password from the publisher whom the user has confirmed does not."""
        is_same_server = self.invitation.is_for(self.own.get("redis_url"))
        return bool(self.changes.keys() - (["redis_url"] if is_same_server else []))

    def rows(self) -> list[tuple[str, str]]:
        """All that the user is asked to confirm."""
        invitation, url = self.invitation, self.invitation.url
        rows = [("published by", invitation.publisher), ("Redis", url.address)]
        if url.without_password != f"redis://{url.address}/0":
            rows.append(("in full", url.without_password))
        if invitation.namespace != Settings.namespace:
            rows.append(("namespace", invitation.namespace))
        if invitation.hosts:
            kept = " (your own setting stays)" if self._keeps_own_hosts else ""
            rows.append(("hosts, by SSH", ",".join(invitation.hosts) + kept))
        if self._leaves_a_pool:
            with contextlib.suppress(ConfigError):
                address = parse_url(self._now["redis_url"]).address
                rows.append(("you leave", f"{address}, namespace {self._namespace}"))
        return rows

    def try_it(self) -> None:
        """Raise unless the pool lets the invitation's URL in. Only this connects to anything."""
        from admit.store.connection import Connection
        from admit.store.registry import Registry

        invitation = self.invitation
        try:
            connection = Connection(invitation.redis_url, invitation.namespace)
            with contextlib.closing(connection):
                Registry(connection).policy()
        except PasswordRefused as error:
            fix = f"nothing has changed; ask {invitation.publisher} to run `admit invite` here"
            raise AdmitError(f"the invitation is out of date: {error.cause}", fix) from None
        except (StoreError, ConfigError) as error:
            fix = f"nothing has changed; try again, or ask {invitation.publisher}"
            raise AdmitError(error.cause, fix) from None

    def save(self) -> bool:
        """Write the config file, and return whether any earlier setting is now a comment."""
        is_same_server = self.invitation.is_for(self.own.get("redis_url"))
        return set_values(
            user_config(), self.changes, ["invited_by", *["redis_url"] * is_same_server]
        )

    @property
    def _now(self) -> dict[str, str]:
        return self.system | self.own

    @property
    def _namespace(self) -> str:
        return self._now.get("namespace") or Settings.namespace

    @property
    def _leaves_a_pool(self) -> bool:
        url, invitation = self._now.get("redis_url"), self.invitation
        return bool(url) and not (
            invitation.is_for(url) and self._namespace == invitation.namespace
        )

    @property
    def _keeps_own_hosts(self) -> bool:
        """The user's `hosts` give way only if they were for another pool, or came by joining."""
        if self._leaves_a_pool:
            return False
        has_own = bool(self.own.get("hosts")) and "invited_by" not in self.own
        return has_own or not self.invitation.hosts
