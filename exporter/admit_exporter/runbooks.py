"""The page that alerts link to, and the metric that tells Prometheus where that page is.

Every exporter serves the page, so an alert can link to one that still answers. The page is part of
the public manual, so it needs no password.
"""

import functools
import re
from http import HTTPStatus

from admit.errors import BadRequest
from admit.monitoring import SHIPPED
from admit.util.address import Address, is_loopback, parse_address, reached_from_elsewhere
from admit_exporter.reply import Reply

PATH = "/docs/lab/alerts.md"
"""As in the repository, so that the external label `admit_docs` can name a copy of that instead."""
_METRIC = "admit_exporter_docs_info"
_NAMES_IN_CONTAINERS = "host.docker.internal", "host.containers.internal"
_HEAD = """<!doctype html><html lang="en"><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>admit: runbooks</title>
<style>
:root { color-scheme: light dark; font: 16px/1.5 system-ui, sans-serif }
body { max-width: 46rem; margin: auto; padding: 0 1rem 80vh; overflow-wrap: anywhere }
:target { background: Mark; color: MarkText }
</style>
"""


@functools.cache
def page() -> Reply:
    from markdown_it import MarkdownIt

    text = (SHIPPED / "runbooks.md").read_text(encoding="utf-8")
    text = re.sub(r"\[([^]]+)\]\([^#)][^)]*\)", r"\1", text)  # the manual's other pages aren't here
    html = re.sub(
        r"<h3>(\w+)", lambda h: f'<h3 id="{h[1].lower()}">{h[1]}', MarkdownIt().render(text)
    )
    headers = {"Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'"}
    return Reply(HTTPStatus.OK, (_HEAD + html).encode(), "text/html; charset=utf-8", headers)


@functools.lru_cache(maxsize=8)
def address_metric(scheme: str, scraped_as: str, listening_on: Address) -> bytes:
    """The lines for one scraper. Empty if no other machine could open the page.

    `scraped_as` is the request's `Host`: an address that the admin chose and that is known to work.
    The label `instance` would not do, since it can be an alias that only the admin's SSH knows.
    """
    try:
        address: Address | None = parse_address(scraped_as, 443 if scheme == "https" else 80)
    except BadRequest:
        address = None
    if not address or is_loopback(address.host) or address.host in _NAMES_IN_CONTAINERS:
        address = reached_from_elsewhere(listening_on)
    if not address:
        return b""
    return (
        f"# HELP {_METRIC} Where other machines can read the alerts' runbooks.\n"
        f"# TYPE {_METRIC} gauge\n"
        f'{_METRIC}{{url="{scheme}://{address}/docs"}} 1.0\n'
    ).encode()
