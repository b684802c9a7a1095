"""What a viewer is sent for each of the page's paths."""

import time
from http import HTTPStatus
from pathlib import Path

from admit_exporter.page.status import StatusReader
from admit_exporter.reply import Reply

_STATUS = "/status.json"
_KINDS = {
    ".html": "text/html; charset=utf-8",
    ".css": "text/css; charset=utf-8",
    ".js": "text/javascript; charset=utf-8",
    ".svg": "image/svg+xml",
}
_POLICY = (
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "img-src 'self'",
    "connect-src 'self'",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    "require-trusted-types-for 'script'",  # the browser then refuses to make markup from text
)
_HEADERS = {
    "Content-Security-Policy": "; ".join(_POLICY),
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}


class Page:
    """The page's files and its status. Safe from any thread."""

    def __init__(self, status: StatusReader) -> None:
        self._status = status
        # All are read now, so that an upgrade in place can't mix two releases' files.
        self._files = {
            f"/{file.name}": Reply(HTTPStatus.OK, file.read_bytes(), _KINDS[file.suffix], _HEADERS)
            for file in Path(__file__).with_name("static").iterdir()
            if file.suffix in _KINDS
        }
        self._files[""] = self._files["/index.html"]

    def has(self, path: str) -> bool:
        return path == _STATUS or path in self._files

    def reply(self, path: str, takes_gzip: bool) -> Reply:
        return self._reply_with_status(takes_gzip) if path == _STATUS else self._files[path]

    def _reply_with_status(self, takes_gzip: bool) -> Reply:
        report = self._status.latest()
        if not report.text:
            excuse = b"the status can't be read; see admit-exporter's log\n"
            return Reply(HTTPStatus.SERVICE_UNAVAILABLE, excuse, headers=_HEADERS)
        now = time.monotonic()
        # The page takes every time from these, since a viewer's own clock may be wrong.
        headers = _HEADERS | {
            "Admit-Scope": "pool" if report.is_of_pool else "host",
            "Admit-Read-At": f"{report.read_at:.3f}",
            "Admit-Age": f"{now - report.began:.3f}",
            "Admit-Next-In": f"{max(report.due - now, 0):.3f}",
        }
        if takes_gzip:
            headers["Content-Encoding"] = "gzip"
        body = report.gzipped if takes_gzip else report.text
        return Reply(HTTPStatus.OK, body, "application/json", headers)
