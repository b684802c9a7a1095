"""The password that an exporter asks of clients beyond loopback.

In a pool it is derived from the Redis password, so every host knows it with no further step, and
whoever is given it gains no right to Redis. deploy/make-secrets derives it in the same way.
"""

import hashlib
import re
import secrets
from dataclasses import replace

from admit.settings import Settings, user_config
from admit.store.url import parse_url
from admit.util.files import read_small_text, write_private


def exporter_passwords(settings: Settings) -> list[str]:
    """Those that are accepted. The first is the one to give to Prometheus."""
    of_redis = parse_url(settings.redis_url).login_password if settings.redis_url else None
    derived = of_redis and derived_from(of_redis)
    return [password for password in (derived, settings.exporter_password) if password]


def derived_from(pools_password: str) -> str:
    return hashlib.sha256(f"exporter:{pools_password}".encode()).hexdigest()[:32]


def login_token(password: bytes) -> str:
    """Stands for a password in a cookie, which a browser also sends to the host's other ports."""
    return hashlib.sha256(b"cookie:" + password).hexdigest()


def with_exporter_password(settings: Settings) -> Settings:
    """The settings, after adding a new `exporter_password` to the config file if one is needed."""
    if exporter_passwords(settings):
        return settings
    password, earlier = secrets.token_hex(16), read_small_text(user_config()) or ""
    earlier = re.sub(r"(?im)^\s*exporter[_-]password\s*=.*\n?", "", earlier)  # an empty one
    write_private(user_config(), f'exporter_password = "{password}"\n{earlier}')
    return replace(settings, exporter_password=password)
