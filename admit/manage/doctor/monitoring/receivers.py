"""Where a running Alertmanager sends alerts, by its settings."""

import contextlib
import hashlib
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from admit.manage.doctor.monitoring.web import WebServer, samples_of
from admit.monitoring import SHIPPED

MAIL = "email"
_SETTING_WITH_LINKS = {"slack": "title_link", MAIL: "html"}


class Channel(NamedTuple):
    """One of a receiver's ways to send."""

    receiver: str
    kind: str
    """Such as `slack`, `email` or `webhook`. Alertmanager counts its sendings by this alone."""
    is_placeholder: bool = False
    has_default_links: bool = False
    """Whether its messages link to Alertmanager itself, wherever that listens."""

    def __str__(self) -> str:
        return f"{self.receiver} ({self.kind})"


def running_channels(alertmanager: WebServer, own_file: Path) -> list[Channel]:
    """Alertmanager hides a chat's address, so a file is read instead if it is the one in use."""
    status = alertmanager.json("/api/v2/status")
    if not isinstance(status, dict) or "config" not in status:
        raise alertmanager.is_something_else()
    in_use = [value for _, value in samples_of(alertmanager).get("alertmanager_config_hash", ())]
    for path in (own_file, SHIPPED / "alertmanager.yml"):
        with contextlib.suppress(OSError, yaml.YAMLError):
            if _hash_of(text := path.read_bytes()) in in_use:
                return channels_in(yaml.safe_load(text))
    shown = yaml.safe_load(status["config"]["original"])
    for receiver in shown["receivers"]:
        for config in receiver.get("email_configs", ()):
            config.setdefault("html", "")  # it shows every default, and leaves out what is empty
    return channels_in(shown)


def channels_in(settings: Mapping[str, Any]) -> list[Channel]:
    mail_server = (settings.get("global") or {}).get("smtp_smarthost")
    return [
        Channel(
            str(receiver["name"]),
            kind,
            _has_placeholder(kind, each, mail_server),
            _has_default_links(kind, each),
        )
        for receiver in settings["receivers"]
        for key, configs in receiver.items()
        if (kind := key.removesuffix("_configs")) != key
        for each in configs or ()
    ]


def _has_placeholder(kind: str, config: Mapping[str, Any], mail_server: str | None) -> bool:
    places = [config.get(key) for key in ("api_url", "url", "to")]
    places += [config.get("smarthost", mail_server)] * (kind == MAIL)
    return any(re.search(r"\blab\.example(?![\w.-])", str(place)) for place in places)


def _has_default_links(kind: str, config: Mapping[str, Any]) -> bool:
    if kind not in _SETTING_WITH_LINKS:
        return False
    template = config.get(_SETTING_WITH_LINKS[kind])
    return template is None or f"{kind}.default." in str(template)


def _hash_of(text: bytes) -> int:
    """As Alertmanager makes it for `alertmanager_config_hash`."""
    return int.from_bytes(hashlib.md5(text, usedforsecurity=False).digest()[:6], "little")
