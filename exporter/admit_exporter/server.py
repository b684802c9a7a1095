"""Serving `/metrics` and `/healthz`. The client library's own server has no limits or health."""

import contextlib
import errno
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
from admit_exporter.exporter import Snapshot

MOST_CONNECTIONS = 64
_EXPOSITION = "text/plain; version=0.0.4; charset=utf-8"
_PLAIN = "text/plain; charset=utf-8"


class Server(socketserver.ThreadingTCPServer):
    """Serves the latest snapshot over HTTP, with a thread for each connection."""

    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 128

    def __init__(
        self, address: Address, tls: ssl.SSLContext | None, snapshot: Callable[[], Snapshot]
    ) -> None:
        self.address_family = address.family
        self.snapshot, self._tls = snapshot, tls
        self._open: dict[socket.socket, None] = {}
        self._lock = threading.Lock()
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
    def url(self) -> str:
        host, port = self.socket.getsockname()[:2]
        return f"{'https' if self._tls else 'http'}://{Address(host, port)}"

    def get_request(self) -> tuple[socket.socket, Any]:
        connection, client = super().get_request()
        if self._tls:  # the handshake is left to the connection's own thread
            connection = self._tls.wrap_socket(connection, True, do_handshake_on_connect=False)
        with self._lock:
            # Clients that connect and say nothing must not lock Prometheus out.
            if len(self._open) >= MOST_CONNECTIONS:
                oldest = next(iter(self._open))
                del self._open[oldest]
                with contextlib.suppress(OSError):
                    socket.socket.shutdown(oldest, socket.SHUT_RDWR)
            self._open[connection] = None
        return connection, client

    def finish_request(self, request: Any, client_address: Any) -> None:
        try:
            with contextlib.suppress(OSError):  # the client went away, or failed the handshake
                super().finish_request(request, client_address)
        finally:
            with self._lock:
                self._open.pop(request, None)


class _Handler(BaseHTTPRequestHandler):
    server: Server
    protocol_version = "HTTP/1.1"
    server_version, sys_version = "admit-exporter", ""
    disable_nagle_algorithm = True
    timeout = 300

    def do_GET(self) -> None:
        path = self.path.partition("?")[0].rstrip("/")
        if path == "/metrics":
            snapshot = self.server.snapshot()
            if "gzip" in self.headers.get("Accept-Encoding", ""):
                self._answer(HTTPStatus.OK, snapshot.gzipped, _EXPOSITION, "gzip")
            else:
                self._answer(HTTPStatus.OK, snapshot.text, _EXPOSITION)
        elif path == "/healthz":
            snapshot = self.server.snapshot()
            lines = (
                f"{name}: {'up' if h.up else 'down'}\n" for name, h in snapshot.sources.items()
            )
            status = HTTPStatus.OK if snapshot.healthy else HTTPStatus.SERVICE_UNAVAILABLE
            self._answer(status, "".join(lines).encode())
        else:
            status = HTTPStatus.NOT_FOUND if path else HTTPStatus.OK
            self._answer(status, b"admit-exporter serves /metrics and /healthz\n")

    do_HEAD = do_GET

    def log_message(self, format: str, *args: Any) -> None:
        """Scrapes are not news."""

    def _answer(
        self, status: HTTPStatus, body: bytes, kind: str = _PLAIN, encoding: str = ""
    ) -> None:
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        if encoding:
            self.send_header("Content-Encoding", encoding)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)


def tls_context(cert: str | None, key: str | None, client_ca: str | None) -> ssl.SSLContext | None:
    if cert is None and key is None and client_ca is None:
        return None
    if cert is None or key is None:
        raise ConfigError("TLS needs a certificate and its key", "give --tls-cert and --tls-key")
    for path in (cert, key, *([] if client_ca is None else [client_ca])):
        try:
            open(path, "rb").close()
        except OSError as error:
            raise ConfigError(
                f"can't read {path!r}: {error.strerror}", "check the path and its permissions"
            ) from None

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
