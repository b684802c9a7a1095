"""Who may read the metrics and the page, which name every user and job."""

import base64
import contextlib
import hmac
import ipaddress
import time
from email.message import Message
from http import HTTPStatus

from admit.errors import AdmitError
from admit.machine.machine import Machine
from admit.manage.exporter_password import exporter_passwords, login_token
from admit.settings import Settings, load_settings
from admit.store.exporter_logins import accepts_any
from admit.store.url import parse_url
from admit_exporter.reply import Reply

REFUSAL = Reply(
    HTTPStatus.UNAUTHORIZED,
    b"admit-exporter needs its password, with any user name; ask whoever set it up\n",
    headers={"WWW-Authenticate": 'Basic realm="admit", charset="UTF-8"'},
)
_COOKIE = "admit_login"
_COOKIE_SECONDS = 365 * 86400
_READ_AGAIN_AFTER = 5.0


class Login:
    """Admits clients on loopback, and those with the password. It is safe from any thread."""

    def __init__(self, settings: Settings) -> None:
        self.passwords, self._read_at = exporter_passwords(settings), time.monotonic()
        has_password = settings.redis_url and parse_url(settings.redis_url).login_password
        self._redis = Machine(settings).connection if has_password else None

    def admits(self, client: str, headers: Message) -> bool:
        address = ipaddress.ip_address(client.partition("%")[0])
        if (getattr(address, "ipv4_mapped", None) or address).is_loopback:
            return True
        cookies = (cookie.strip().partition("=") for cookie in headers.get("Cookie", "").split(";"))
        offered = [value for name, _, value in cookies if name == _COOKIE]
        if "Authorization" in headers:
            offered.append(_token_of_login(headers))
        if not offered:
            return False
        is_stale = time.monotonic() - self._read_at > _READ_AGAIN_AFTER
        if is_stale or not any(map(self._knows, offered)):  # it may have been changed
            self._read_at = time.monotonic()
            with contextlib.suppress(AdmitError):
                self.passwords = exporter_passwords(load_settings())
        return any(map(self._knows, offered)) or self._is_of_overlap(offered)

    def cookie(self, headers: Message) -> dict[str, str]:
        """For a browser that has just logged in, the header by which it need not do so again."""
        terms = f"Max-Age={_COOKIE_SECONDS}; HttpOnly; SameSite=Lax"
        token = _token_of_login(headers)
        return {"Set-Cookie": f"{_COOKIE}={token}; {terms}"} if self._knows(token) else {}

    def _is_of_overlap(self, tokens: list[str]) -> bool:
        """Whether one is for the pool's other password, while that has two."""
        with contextlib.suppress(AdmitError):
            return self._redis is not None and accepts_any(self._redis, tokens)
        return False

    def _knows(self, token: str) -> bool:
        known = (login_token(password.encode()).encode() for password in self.passwords)
        return any(hmac.compare_digest(token.encode(), one) for one in known)


def _token_of_login(headers: Message) -> str:
    with contextlib.suppress(ValueError):
        login = base64.b64decode(headers.get("Authorization", "").partition(" ")[2])
        return login_token(login.partition(b":")[2].strip())
    return ""
