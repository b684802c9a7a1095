"""Invitations: a pool's URL, published to a host's users as `ID.invitation` in the lasting folder.

Anyone may write such a file. So its publisher is the file's owner, and nothing in it is connected
to until the user has confirmed it with `admit join`. After that, the same publisher's invitation
can change that user's password for the pool, and nothing else.
"""

import contextlib
import os
import re
from dataclasses import field, replace

from admit.claims import claim_file
from admit.errors import AdmitError, ConfigError
from admit.model.claim import ID_PATTERN
from admit.settings import PARSERS, Settings, settings_in, user_config
from admit.store.url import RedisUrl, digest_of, parse_url
from admit.util import records
from admit.util.data import Frozen
from admit.util.text import Say, quoted, say_nothing
from admit.util.users import user_name

FORMAT = 1
KIND = "invitation"
_LONGEST_URL = 2000
# redis-py takes many more, and some name another port, or a private key of the user's.
_OPTIONS = (
    *("db", "username", "password", "sentinel_password"),
    *("ssl_ca_certs", "ssl_cert_reqs", "ssl_check_hostname"),
    *("socket_timeout", "socket_connect_timeout", "socket_keepalive"),
)


class Invitation(Frozen):
    redis_url: str = field(repr=False)
    namespace: str = "default"
    hosts: tuple[str, ...] = ()
    replaces: tuple[str, ...] = ()
    """The digests of the pool's earlier passwords, by which a user's is known to be the older."""
    publisher: str = records.observed("")
    path: str = records.observed("")

    @property
    def url(self) -> RedisUrl:
        return parse_url(self.redis_url)

    def is_for(self, redis_url: str | None) -> bool:
        """Whether a URL is this one in all but its password."""
        with contextlib.suppress(ConfigError):
            return parse_url(redis_url or "").without_password == self.url.without_password
        return False

    def outdates(self, redis_url: str) -> bool:
        """Whether a URL is this one with an earlier password."""
        if not self.replaces or not self.is_for(redis_url):
            return False
        return digest_of(parse_url(redis_url).login_password) in self.replaces

    def check(self) -> None:
        """Raise unless `admit join` can show a user all that they would be connected to."""
        if not re.fullmatch(rf"[!-~]{{1,{_LONGEST_URL}}}", self.redis_url):
            raise ConfigError("its URL is too long, or has spaces or unusual characters")
        if not re.fullmatch(r"[\w.:,/\[\]-]+", self.url.address, re.ASCII):
            raise ConfigError(f"{quoted(self.url.address)} is not a plain address")
        for name in self.url.options.keys() - _OPTIONS:
            raise ConfigError(f"its URL has the option {quoted(name)}, which can't be passed on")
        PARSERS["namespace"](self.namespace)
        if PARSERS["hosts"](",".join(self.hosts)) != self.hosts or "@" in "".join(self.hosts):
            raise ConfigError("its hosts are not plain names")


def files_by_publisher(settings: Settings) -> dict[str, list[str]]:
    """The paths of each publisher's invitations, the latest first. They may be junk."""
    found, folder = [], settings.lasting_folder
    with contextlib.suppress(OSError):
        for name in os.listdir(folder):
            if re.fullmatch(rf"{ID_PATTERN}\.{KIND}", name):
                with contextlib.suppress(OSError):
                    status = os.lstat(path := f"{folder}/{name}")
                    found.append((status.st_mtime, user_name(status.st_uid), path))
    paths: dict[str, list[str]] = {}
    for _, publisher, path in sorted(found, reverse=True):
        paths.setdefault(publisher, []).append(path)
    return paths


def read_invitations(settings: Settings, tell_of_junk: Say = say_nothing) -> dict[str, Invitation]:
    """The latest of each publisher, by their name."""
    found = {}
    for publisher, paths in files_by_publisher(settings).items():
        try:
            invitation = _read(paths[0])
            found[invitation.publisher] = invitation
        except (AdmitError, OSError, ValueError) as error:
            why = error.cause if isinstance(error, AdmitError) else "it is damaged"
            tell_of_junk(f"{publisher}'s invitation can't be used: {why}")
    return found


def _read(path: str) -> Invitation:
    with claim_file.opened(path) as (descriptor, status):
        record = records.loads(os.read(descriptor, claim_file.MAX_BYTES))
    if status.st_mode & 0o022:
        raise ConfigError("others can write to it")
    if record.get("format") != FORMAT:
        raise ConfigError("this release can't read it")
    invitation = records.from_record(Invitation, record)
    invitation.check()
    return replace(invitation, publisher=user_name(status.st_uid), path=path)


def followed_url(settings: Settings, say: Say = say_nothing) -> str | None:
    """`redis_url`, with the pool's new password if the publisher whom the user joined has one.

    The config file gets it too, for the user's other processes and machines.
    """
    if not (url := settings.redis_url):
        return None
    newer = {name: one for name, one in read_invitations(settings).items() if one.outdates(url)}
    if settings.url_is_from_file and (invitation := newer.get(settings.invited_by or "")):
        _save_url(url, invitation.redis_url)
        return invitation.redis_url
    if newer:
        unset = "" if settings.url_is_from_file else "unset ADMIT_REDIS_URL, and "
        say(f"warning: the pool has a new password, and yours is ending; {unset}run `admit join`")
    return url


def _save_url(old: str, new: str) -> None:
    # A file that can't be written is no fault: the invitation is read again next time.
    with contextlib.suppress(AdmitError, OSError, ImportError):
        from admit.util.config_lines import set_values

        path = user_config()
        is_own = path.stat().st_uid == os.geteuid()  # under sudo it would become root's
        if is_own and settings_in(path).get("redis_url") == old:
            set_values(path, {"redis_url": new}, forget=["redis_url"])
