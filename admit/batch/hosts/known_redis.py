"""Being sure of this host's Redis without loading redis-py, which takes longer than a submission.

A caller that has just used Redis sends a **proof**: a digest of its URL and of that Redis's epoch.
If this host has the same URL, its password is good. If it has once reached that epoch by that URL,
the server is the same. What is left to find out is whether the server's port can be reached.
"""

import contextlib
import socket
from pathlib import Path
from urllib.parse import quote, urlsplit

from admit.errors import AdmitError
from admit.machine.invitations import followed_url
from admit.settings import Settings
from admit.store.url import digest_of, parse_url
from admit.util.files import read_small_text, write_private

_DEFAULT_PORT = 6379
_CONNECT_SECONDS = 0.5


def proof_of(settings: Settings, epoch: str) -> str:
    return digest_of(f"{epoch} {followed_url(settings)}")


def is_known(settings: Settings, epoch: str, proof: str) -> bool:
    """Whether asking this host's Redis would give the caller's epoch. False if in any doubt."""
    warnings: list[str] = []
    url = followed_url(settings, warnings.append)
    with contextlib.suppress(AdmitError, OSError):
        if url and not warnings and proof == proof_of(settings, epoch):
            return read_small_text(_path(settings)) == proof and _is_listening(url)
    return False


def remember(settings: Settings, epoch: str) -> None:
    """Note that this host's Redis has given this epoch. It is only a cache, so it may fail."""
    path, proof = _path(settings), proof_of(settings, epoch)
    with contextlib.suppress(AdmitError):
        if read_small_text(path) != proof:
            write_private(path, proof, in_place=True)


def _path(settings: Settings) -> Path:
    return settings.state_dir / f"redis-{quote(settings.host, safe='')[:200]}"


def _is_listening(text: str) -> bool:
    """False for TLS and Sentinel, where an open port says too little, and for a Unix socket."""
    url = parse_url(text)
    if url.sentinels or (parts := urlsplit(url.text)).scheme != "redis":
        return False
    with socket.create_connection((parts.hostname, parts.port or _DEFAULT_PORT), _CONNECT_SECONDS):
        return True
