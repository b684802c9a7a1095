"""Checking a Redis URL. No message repeats one, since any part of a bad URL may be a password."""

import hashlib
import re
from dataclasses import field
from urllib.parse import parse_qs, quote, unquote, urlencode, urlsplit

from admit.errors import ConfigError
from admit.util.data import Frozen

SENTINEL = "redis+sentinel"
_SCHEMES = ("redis", "rediss", "unix", SENTINEL)


class RedisUrl(Frozen):
    text: str = field(repr=False)
    passwords: tuple[str, ...] = field(repr=False)
    address: str
    """Safe to show."""
    sentinels: tuple[tuple[str, int], ...] = ()
    service: str = ""
    sentinel_password: str | None = field(default=None, repr=False)

    @property
    def login_password(self) -> str:
        parts = urlsplit(self.text)
        return unquote(parts.password or "") or parse_qs(parts.query).get("password", [""])[0]

    @property
    def database(self) -> str:
        parts = urlsplit(self.text)
        in_path = parts.path.strip("/") if parts.scheme != "unix" else ""
        return parse_qs(parts.query).get("db", [in_path or "0"])[0]

    @property
    def user(self) -> str:
        return unquote(urlsplit(self.text).username or "")

    @property
    def options(self) -> dict[str, list[str]]:
        return parse_qs(urlsplit(self.text).query)

    @property
    def without_password(self) -> str:
        """Safe to show. It is the same for two URLs only if they differ in nothing else."""
        scheme = SENTINEL if self.sentinels else urlsplit(self.text).scheme
        user = f"{quote(self.user, safe='')}@" if self.user else ""
        options = {k: v for k, v in sorted(self.options.items()) if not k.endswith("password")}
        database = "" if scheme == "unix" else f"/{quote(self.database)}"
        query = f"?{urlencode(options, doseq=True, safe='/')}" if options else ""
        return f"{scheme}://{user}{self.address}{database}{query}"

    def with_password(self, password: str) -> str:
        """The text of a URL for one server, with another password."""
        old = re.escape(self.login_password)
        return re.sub(rf"(?<=:){old}(?=@)|(?<=password=){old}", password, self.text, count=1)


def digest_of(password: str) -> str:
    """What stands for a password where others can read it. Redis's ACL takes the same."""
    return hashlib.sha256(password.encode(errors="replace")).hexdigest()


def parse_url(text: str) -> RedisUrl:
    scheme, separator, rest = text.strip().partition("://")
    scheme = scheme.lower()
    if not separator or scheme not in _SCHEMES:
        raise _bad("it must begin with redis://, rediss://, unix:// or redis+sentinel://")
    # In a password, brackets would be taken for those round an IPv6 address.
    login, at, rest = rest.rpartition("@") if "?" not in rest.rpartition("@")[0] else ("", "", rest)
    text = f"{scheme}://{login.replace('[', '%5B').replace(']', '%5D')}{at}{rest}"
    try:
        parts = urlsplit(text)
        query = parse_qs(parts.query)
        written = [parts.password or "", *query.get("password", ())]
        written += [*query.get("sentinel_password", ()), *query.get("ssl_password", ())]
        passwords = tuple({form for word in written for form in (word, unquote(word)) if form})
        login, at, addresses = parts.netloc.rpartition("@")
        if parts.fragment or ("@" in parts.path + parts.query and not at and scheme != "unix"):
            raise ValueError
        if scheme == "unix":
            if addresses or not parts.path:
                raise _bad("write a socket as unix:///path/to/redis.sock")
            return RedisUrl(text, passwords, unquote(parts.path))
        servers = [urlsplit(f"//{address.strip()}") for address in addresses.split(",")]
        hosts = tuple((server.hostname or "", server.port or 26379) for server in servers)
    except ValueError:
        raise _bad("check the port, and percent-encode / # ? and @ in a password") from None

    if scheme != SENTINEL:
        if len(hosts) > 1 or not hosts[0][0] or not re.fullmatch(r"/?[0-9]{0,9}/?", parts.path):
            raise _bad(f"write it as {scheme}://[USER:PASSWORD@]HOST[:PORT][/NUMBER]")
        return RedisUrl(text, passwords, addresses)
    path = re.fullmatch(r"/([^/@]+)(/[0-9]{1,9})?/?", parts.path)
    if not path or not all(host for host, _ in hosts):
        raise _bad(f"write it as {SENTINEL}://[USER:PASSWORD@]HOST:PORT,HOST:PORT/SERVICE[/NUMBER]")
    options = "&".join(o for o in parts.query.split("&") if not o.startswith("sentinel_password="))
    primary = f"redis://{login}{at}primary{path[2] or ''}?{options}"
    sentinel_password = query.get("sentinel_password", [None])[0]
    address = f"{addresses}/{path[1]}"
    return RedisUrl(primary, passwords, address, hosts, unquote(path[1]), sentinel_password)


def _bad(fix: str) -> ConfigError:
    return ConfigError("redis_url is not a valid URL", f"{fix}")
