"""Serving `/metrics`, `/healthz` and the pages. The client library's own server has no limits."""

import contextlib
import errno
import gzip
import socket
import socketserver
import ssl
import threading
from collections.abc import Callable
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import Any, NoReturn

from admit.errors import ConfigError
from admit.util.address import Address
from admit.util.files import os_error_as
from admit_exporter import runbooks
from admit_exporter.exporter import Snapshot
from admit_exporter.login import REFUSAL, Login
from admit_exporter.page.routes import Page
from admit_exporter.reply import Reply

MOST_CONNECTIONS = 64
"""Of scrapers, and as many again of clients that have not yet asked for anything."""
MOST_VIEWERS = 128
"""Requests for the page that are being answered at once."""
_SECONDS_TO_SEND_A_VIEWER = 30
_EXPOSITION = "text/plain; version=0.0.4; charset=utf-8"
_TOO_MANY_VIEWERS = Reply(
    HTTPStatus.TOO_MANY_REQUESTS,
    f"admit-exporter is answering {MOST_VIEWERS} viewers already; try again\n".encode(),
    headers={"Retry-After": "5"},
)


class _Connections:
    """Open connections of one kind. One too many cuts the oldest off. Safe from any thread."""

    def __init__(self) -> None:
        self._open: dict[socket.socket, None] = {}
        self._lock = threading.Lock()

    def add(self, connection: socket.socket) -> None:
        with self._lock:
            self._open[connection] = None
            if len(self._open) > MOST_CONNECTIONS:
                oldest = next(iter(self._open))
                del self._open[oldest]
                with contextlib.suppress(OSError):
                    socket.socket.shutdown(oldest, socket.SHUT_RDWR)

    def remove(self, connection: socket.socket) -> None:
        with self._lock:
            self._open.pop(connection, None)


class HttpServer(socketserver.ThreadingTCPServer):
    """Serves the latest snapshot and the page over HTTP, with a thread for each connection.

    Scrapers, viewers and newcomers each have a limit of their own. So neither viewers, nor clients
    that connect and say nothing, can lock Prometheus out.
    """

    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 128

    def __init__(
        self,
        address: Address,
        tls: ssl.SSLContext | None,
        snapshot: Callable[[], Snapshot],
        page: Page | None,
        login: Login | None,
    ) -> None:
        self.address_family = address.family
        self.snapshot, self.page, self._tls = snapshot, page, tls
        self.login = login
        self.newcomers, self.scrapers = _Connections(), _Connections()
        self.viewers = threading.Semaphore(MOST_VIEWERS)
        try:
            super().__init__(address, _Handler)
        except (OSError, TypeError) as error:  # the second is for a name that can't be encoded
            in_use = getattr(error, "errno", None) == errno.EADDRINUSE
            fix = "stop what uses that port" if in_use else "use an address of this machine"
            cause = getattr(error, "strerror", None) or error
            raise ConfigError(
                f"can't listen on {address}: {cause}", f"{fix}, or change --listen"
            ) from None

    @property
    def scheme(self) -> str:
        return "https" if self._tls else "http"

    @property
    def address(self) -> Address:
        return Address(*self.socket.getsockname()[:2])

    @property
    def url(self) -> str:
        return f"{self.scheme}://{self.address}"

    def get_request(self) -> tuple[socket.socket, Any]:
        connection, client = super().get_request()
        if self._tls:  # the handshake is left to the connection's own thread
            connection = self._tls.wrap_socket(connection, True, do_handshake_on_connect=False)
        self.newcomers.add(connection)
        return connection, client

    def finish_request(self, request: Any, client_address: Any) -> None:
        try:
            with contextlib.suppress(OSError):  # the client went away, or failed the handshake
                super().finish_request(request, client_address)
        finally:
            self.forget(request)

    def forget(self, connection: socket.socket) -> None:
        self.newcomers.remove(connection)
        self.scrapers.remove(connection)


class _Handler(BaseHTTPRequestHandler):
    server: HttpServer
    protocol_version = "HTTP/1.1"
    server_version, sys_version = "admit-exporter", ""
    disable_nagle_algorithm = True
    timeout = 300

    def do_GET(self) -> None:
        path, page = self.path.partition("?")[0].rstrip("/"), self.server.page
        takes_gzip = "gzip" in self.headers.get("Accept-Encoding", "")
        login = self.server.login
        if path == runbooks.PATH:
            self.close_connection = True
            self._send(runbooks.page())
        elif (
            login and path != "/healthz" and not login.admits(self.client_address[0], self.headers)
        ):
            self.close_connection = True
            self._send(REFUSAL)
        elif path in ("/metrics", "/healthz"):
            self.server.newcomers.remove(self.request)
            self.server.scrapers.add(self.request)
            snapshot, more = self.server.snapshot(), b""
            if path == "/metrics" and "X-Prometheus-Scrape-Timeout-Seconds" in self.headers:
                snapshot.reached_prometheus = True
                scraped_as = self.headers.get("Host", "")
                more = runbooks.address_metric(self.server.scheme, scraped_as, self.server.address)
            is_scrape = path == "/metrics"
            self._send(_metrics(snapshot, more, takes_gzip) if is_scrape else _health(snapshot))
        elif page and page.has(path):
            self._serve_viewer(lambda: page.reply(path, takes_gzip))
        else:
            status = HTTPStatus.NOT_FOUND if path else HTTPStatus.OK
            routes = "/, /status.json, " * bool(page) + "/metrics and /healthz"
            self._send(Reply(status, f"admit-exporter serves {routes}\n".encode()))

    do_HEAD = do_GET

    def log_message(self, format: str, *args: Any) -> None:
        """Scrapes are not news."""

    def _serve_viewer(self, reply: Callable[[], Reply]) -> None:
        """Answer one request and hang up, since a browser would keep several connections idle."""
        self.server.forget(self.request)
        self.close_connection = True
        self.request.settimeout(_SECONDS_TO_SEND_A_VIEWER)
        if not self.server.viewers.acquire(blocking=False):
            self._send(_TOO_MANY_VIEWERS)
            return
        try:
            answer, login = reply(), self.server.login
            cookie = login.cookie(self.headers) if login else {}
            self._send(answer._replace(headers={**answer.headers, **cookie}))
        finally:
            self.server.viewers.release()

    def _send(self, reply: Reply) -> None:
        self.send_response(reply.status)
        self.send_header("Content-Type", reply.kind)
        self.send_header("Content-Length", str(len(reply.body)))
        self.send_header("X-Content-Type-Options", "nosniff")
        for name, value in reply.headers.items():
            self.send_header(name, value)
        if self.close_connection:
            self.send_header("Connection", "close")
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(reply.body)


def _metrics(snapshot: Snapshot, more: bytes, takes_gzip: bool) -> Reply:
    """The snapshot that all scrapers share, followed by `more` lines for this one."""
    if takes_gzip:
        body = snapshot.gzipped + (more and gzip.compress(more))  # gzip's members can be chained
        return Reply(HTTPStatus.OK, body, _EXPOSITION, {"Content-Encoding": "gzip"})
    return Reply(HTTPStatus.OK, snapshot.text + more, _EXPOSITION)


def _health(snapshot: Snapshot) -> Reply:
    lines = (f"{name}: {'up' if h.up else 'down'}\n" for name, h in snapshot.sources.items())
    status = HTTPStatus.OK if snapshot.healthy else HTTPStatus.SERVICE_UNAVAILABLE
    return Reply(status, "".join(lines).encode())


def tls_context(cert: str | None, key: str | None, client_ca: str | None) -> ssl.SSLContext | None:
    if cert is None and key is None and client_ca is None:
        return None
    if cert is None or key is None:
        raise ConfigError("TLS needs a certificate and its key", "give --tls-cert and --tls-key")
    for path in (cert, key, *([] if client_ca is None else [client_ca])):
        with os_error_as(ConfigError, f"can't read {path!r}", "check the path and its permissions"):
            open(path, "rb").close()

    def refuse_passphrase() -> NoReturn:
        raise ConfigError(f"{key} has a passphrase", "remove it with `openssl pkey`")

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        context.load_cert_chain(cert, key, refuse_passphrase)
    except ssl.SSLError:
        raise ConfigError(
            f"{cert} and {key} are not a certificate and its key", "give both as PEM"
        ) from None
    if client_ca is not None:
        context.verify_mode = ssl.CERT_REQUIRED
        try:
            context.load_verify_locations(client_ca)
        except ssl.SSLError:
            raise ConfigError(f"{client_ca} holds no certificate", "give the CA's as PEM") from None
    return context
