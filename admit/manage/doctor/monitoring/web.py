"""Asking Prometheus, Alertmanager or Grafana over HTTP."""

import base64
import contextlib
import http.client
import json
import netrc
import urllib.error
import urllib.request
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote, urlencode, urlsplit

from admit.errors import AdmitError, BadRequest
from admit.util.address import Address

_SECONDS = 10
_MAX_BYTES = 64 << 20
_PORTS = {"Prometheus": 9090, "Alertmanager": 9093}


@dataclass(frozen=True)
class WebServer:
    name: str
    url: str
    """With no password, and no slash at its end."""
    login: str | None = None
    """`USER:PASSWORD`, if the URL came with one."""

    @classmethod
    def at(cls, name: str, typed: str) -> "WebServer":
        """From `HOST`, `HOST:PORT` or a URL. No complaint repeats it, as it may hold a password."""
        text = typed.strip()
        with contextlib.suppress(ValueError):
            parts = urlsplit(text if "://" in text else f"http://{text}")
            login, _, place = parts.netloc.rpartition("@")
            is_plain = place.isascii() and "@" not in parts.path + parts.query + parts.fragment
            host = parts.hostname or ""
            if parts.scheme in ("http", "https") and host and not host.isdigit() and is_plain:
                if parts.port is None and "://" not in text:
                    place = str(Address(host, _PORTS[name]))
                url = f"{parts.scheme}://{place}{parts.path.rstrip('/')}"
                return cls(name, url, unquote(login) or None)
        fix = f"write HOST:PORT, or a URL like http://head:{_PORTS[name]}"
        raise BadRequest(f"that is not an address of {name}", fix)

    def __str__(self) -> str:
        return f"{self.name} at {self.url}"

    @property
    def host(self) -> str:
        return urlsplit(self.url).hostname or ""

    def text(self, path: str, body: object = None, **parameters: str) -> str:
        """The answer to a GET or, with a body, to a POST of it as JSON."""
        url = self.url + path + (f"?{urlencode(parameters)}" if parameters else "")
        data = None if body is None else json.dumps(body).encode()
        # A proxy from the environment is for the internet, and these servers are the lab's own.
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            request = urllib.request.Request(url, data, {"Content-Type": "application/json"})
            if login := self.login or _login_in_netrc(self.host):
                token = base64.b64encode(login.encode()).decode()
                request.add_unredirected_header("Authorization", f"Basic {token}")
            with opener.open(request, timeout=_SECONDS) as response:
                return str(response.read(_MAX_BYTES), errors="replace")
        except urllib.error.HTTPError as refusal:
            refusal.close()
            raise self._refused(refusal.code) from None
        except (OSError, ValueError) as error:
            why = getattr(error, "reason", error)
            cause = f"{self} does not answer ({getattr(why, 'strerror', None) or why})"
            start = "start it with `admit setup --user --servers` or Compose"
            raise AdmitError(cause, f"{start}, or {self._give_address}") from None
        except http.client.HTTPException:
            raise self.is_something_else() from None

    def json(self, path: str, **parameters: str) -> Any:
        text = self.text(path, **parameters)
        try:
            return json.loads(text)
        except (ValueError, RecursionError):
            raise self.is_something_else() from None

    def is_something_else(self) -> "NotFound":
        return NotFound(f"what answers at {self.url} is not {self.name}", self._give_address)

    @property
    def _give_address(self) -> str:
        return f"give its address with --{self.name.lower()}"

    def _refused(self, status: int) -> AdmitError:
        if status in (401, 403):
            fix = f"put a login for {self.host} in ~/.netrc, or write http://USER:PASSWORD@HOST"
            return AdmitError(f"{self} wants a password, or another one", fix)
        if status in (404, 410):
            return self.is_something_else()
        fix = "if it has just started, try again; else see its log"
        return AdmitError(f"{self} answers with HTTP status {status}", fix)


class NotFound(AdmitError):
    """A server answers, but not as the one that was meant does."""


def data_of(prometheus: WebServer, path: str, **parameters: str) -> Any:
    """What Prometheus's API says at this path."""
    answer = prometheus.json(f"/api/v1/{path}", **parameters)
    if not isinstance(answer, dict) or "data" not in answer:
        raise prometheus.is_something_else()
    return answer["data"]


def labels_of(prometheus: WebServer, query: str) -> list[dict[str, str]]:
    return [series["metric"] for series in data_of(prometheus, "query", query=query)["result"]]


def samples_of(server: WebServer) -> dict[str, list[tuple[dict[str, str], float]]]:
    """A server's metrics about itself: by name, each sample's labels and value."""
    from prometheus_client.parser import text_string_to_metric_families

    text = server.text("/metrics")
    found: dict[str, list[tuple[dict[str, str], float]]] = {}
    try:
        for family in text_string_to_metric_families(text):
            for sample in family.samples:
                found.setdefault(sample.name, []).append((sample.labels, sample.value))
    except ValueError:
        raise server.is_something_else() from None
    return found


def _login_in_netrc(host: str) -> str | None:
    """Only an entry for this very host counts: the file's `default` is not meant for the lab."""
    with contextlib.suppress(OSError, netrc.NetrcParseError):
        if entry := netrc.netrc().hosts.get(host):
            return f"{entry[0]}:{entry[2]}"
    return None
