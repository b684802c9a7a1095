"""Whether the links that alerts get would open on another machine."""

from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import urlsplit

import yaml

from admit.errors import AdmitError
from admit.manage.doctor.findings import OK, WARNING, Findings
from admit.manage.doctor.monitoring.web import WebServer, data_of, labels_of
from admit.util.address import EVERY_INTERFACE, is_loopback


class Links(NamedTuple):
    """What Prometheus would put in an alert now."""

    external_labels: Mapping[str, str] = {}
    runbooks: str | None = None


def links_of(prometheus: WebServer) -> Links:
    settings = yaml.safe_load(data_of(prometheus, "status/config")["yaml"])
    labels = {k: v for k, v in settings["global"].get("external_labels", {}).items() if v}
    served = (found["url"] for found in labels_of(prometheus, "admit_exporter_docs_info"))
    docs = labels.get("admit_docs") or next(served, None)
    return Links(labels, docs and f"{docs}/lab/alerts.md")


def check_links(links: Links) -> Findings:
    if links.runbooks and _is_open_to_others(links.runbooks):
        yield OK, f"alerts link to their runbooks at {links.runbooks}"
    else:
        fix = "start an exporter of this release on 0.0.0.0, or set the external label admit_docs"
        yield WARNING, f"alerts have no link to their runbooks; {fix}"
    grafana = links.external_labels.get("admit_grafana", "")
    fix = "set the external label admit_grafana to its URL, or ADMIT_GRAFANA in deploy/.env"
    if not grafana:
        yield (
            OK,
            "alerts have no link to Grafana, since the external label admit_grafana is not set",
        )
    elif not _is_open_to_others(grafana):
        yield WARNING, f"alerts have no link to Grafana, as nobody else can open {grafana}; {fix}"
    else:
        try:
            WebServer("Grafana", grafana).json("/api/health")
            yield OK, f"alerts link to Grafana at {grafana}"
        except AdmitError as error:
            yield WARNING, f"alerts link to Grafana, but {error.cause}; start it, or {fix}"


def _is_open_to_others(url: str) -> bool:
    try:
        parts = urlsplit(url)
    except ValueError:
        return False
    host = parts.hostname or EVERY_INTERFACE
    is_local = is_loopback(host) or host in (EVERY_INTERFACE, "::")
    return parts.scheme in ("http", "https") and not is_local
