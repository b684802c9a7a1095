"""Publishing a pool to this host's users, withdrawing that, and keeping its password current."""

import contextlib
import os
import time
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from urllib.parse import quote

from admit.claims import claim_file
from admit.errors import AdmitError, ConfigError
from admit.machine import invitations
from admit.machine.invitations import Invitation
from admit.machine.machine import Machine
from admit.manage.redis_server import Server
from admit.settings import SYSTEM_CONFIG, Settings, settings_in, user_config
from admit.store.connection import Connection
from admit.store.registry import Registry
from admit.store.url import digest_of
from admit.util import records
from admit.util.files import make_shared_folder, os_error_as, write_private
from admit.util.ids import new_id
from admit.util.users import current_user, user_name

_PASSWORDS_REMEMBERED = 100
_TOUCH_AFTER = 86400.0


def publish(settings: Settings) -> str:
    """Let every account on this host into the user's pool, and return the line that says so."""
    if not settings.redis_url:
        raise ConfigError("you are in no pool to invite others to", "start one with `admit server`")
    # The publisher's `user@` would have everyone log in as the publisher.
    hosts = tuple(dict.fromkeys(host.rpartition("@")[2] for host in settings.hosts))
    invitation = Invitation(settings.redis_url, settings.namespace, tuple(filter(None, hosts)))
    _check_fit(invitation)
    with contextlib.closing(Connection(settings.redis_url, settings.namespace)) as connection:
        policy = Registry(connection).policy()
    if not policy.trusts(current_user()):
        raise AdmitError("only the admins may invite others", f"ask {', '.join(policy.admins)}")
    _write(settings, invitation)
    claim_file.remove(str(_withdrawal(settings)))
    return (
        f"every account on this host can now read the password of the pool at "
        f"{invitation.url.address}, and join it with `admit join`; "
        "`admit invite --withdraw` ends that"
    )


def withdraw(settings: Settings) -> bool:
    """Take the user's invitation away, also from later setups. Returns whether there was one."""
    write_private(_withdrawal(settings), "")
    paths = _own_files(settings)
    for path in paths:
        with os_error_as(AdmitError, f"can't delete {path}", "delete it yourself"):
            os.unlink(path)
    return bool(paths)


def publish_for_lab(settings: Settings, servers: bool) -> str | None:
    """Publish the pool, if `admit setup --user` has set this host up for a lab.

    Returns the line to say. `servers` is that command's flag. Without it, an `admit server` on
    this machine may be for its user alone.
    """
    url = settings_in(user_config()).get("redis_url")
    if not url or url == settings_in(SYSTEM_CONFIG).get("redis_url"):
        return None
    is_published = bool((own := _own_invitation(settings)) and own.is_for(url))
    is_private = Server(settings).made(url) and not servers and not is_published
    if is_private or _withdrawal(settings).exists():
        return "this host's other accounts are not invited to the pool; `admit invite` does that"
    try:
        return publish(replace(settings, redis_url=url))
    except AdmitError as error:
        if is_published:
            return f"your invitation to this host's users stays as it was, since {error.cause}"
        return f"you have not invited this host's users ({error.cause}); `admit invite` does that"


def renew(settings: Settings) -> None:
    """Give the user's invitation, if any, the password that their config file now has."""
    if not (own := _own_invitation(settings)):
        return
    with Machine(settings) as machine:
        url = machine.url_in_files()
    if url and url != own.redis_url and own.is_for(url) and not own.outdates(url):
        _check_fit(renewed := replace(own, redis_url=url))
        with contextlib.closing(Connection(url, own.namespace)) as connection:
            connection.call("PING")  # a typing mistake must not reach everyone's config file
        if not _withdrawal(settings).exists():
            _write(settings, renewed)
    elif time.time() - os.stat(own.path).st_mtime > _TOUCH_AFTER:
        os.utime(own.path)  # systemd deletes what has not been used for 30 days from /var/tmp


def replace_password(settings: Settings, password: str, old: Collection[str]) -> None:
    """Put a new password in the user's invitation, if that has one of the old."""
    if (own := _own_invitation(settings)) and own.url.login_password in old:
        earlier = tuple(map(digest_of, old))  # this host may have missed some
        url = own.url.with_password(password)
        _write(settings, replace(own, redis_url=url, replaces=earlier))


def _check_fit(invitation: Invitation) -> None:
    fix = "give redis_url the plain URL that the pool's users are to have"
    try:
        invitation.check()
    except AdmitError as error:
        raise ConfigError(f"the pool can't be published: {error.cause}", fix) from None
    if "operator" in (invitation.url.user, *invitation.url.options.get("username", ())):
        raise ConfigError("redis_url has the operator's password, which may do anything", fix)


def _write(settings: Settings, invitation: Invitation) -> None:
    """Replace the user's invitation. The new one says which passwords it outdates."""
    if (old := _own_invitation(settings)) and old.is_for(invitation.redis_url):
        present, last = (digest_of(one.url.login_password) for one in (invitation, old))
        digests = dict.fromkeys((*old.replaces, *invitation.replaces, last))
        earlier = tuple(digest for digest in digests if digest != present)
        invitation = replace(invitation, replaces=earlier[-_PASSWORDS_REMEMBERED:])
    folder, others = settings.lasting_folder, _own_files(settings)
    name = os.path.basename(others.pop(0)) if others else f"{new_id()}.{invitations.KIND}"
    with contextlib.suppress(OSError):
        make_shared_folder(folder)
    record = {"format": invitations.FORMAT, **records.to_record(invitation)}
    if not claim_file.replace_whole(str(folder), name, record):
        raise ConfigError(f"can't write in {folder}", "check that it has room, and the mode 1777")
    for path in others:
        claim_file.remove(path)


def _own_invitation(settings: Settings) -> Invitation | None:
    return invitations.read_invitations(settings).get(user_name(os.geteuid()))


def _own_files(settings: Settings) -> list[str]:
    return invitations.files_by_publisher(settings).get(user_name(os.geteuid()), [])


def _withdrawal(settings: Settings) -> Path:
    """The file that says that the user has withdrawn their invitation from this machine."""
    return settings.state_dir / f"not-inviting-{quote(os.uname().nodename, safe='')}"
