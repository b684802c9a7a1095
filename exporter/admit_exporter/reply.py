"""An HTTP reply, as the server and the page make it."""

from collections.abc import Mapping
from http import HTTPStatus
from typing import NamedTuple


class Reply(NamedTuple):
    status: HTTPStatus
    body: bytes
    kind: str = "text/plain; charset=utf-8"
    headers: Mapping[str, str] = {}
