"""Finding the servers, and running the checks of the monitoring in turn."""

import contextlib
import time
from collections.abc import Iterator
from datetime import datetime, timezone
from urllib.parse import urlsplit

from admit.errors import AdmitError
from admit.machine.machine import Machine
from admit.manage.doctor.examine import findings_of
from admit.manage.doctor.findings import OK, PROBLEM, WARNING, Finding, Findings
from admit.manage.doctor.monitoring.delivery import check_delivery
from admit.manage.doctor.monitoring.links import Links, check_links, links_of
from admit.manage.doctor.monitoring.rules import check_rules, loaded_rules
from admit.manage.doctor.monitoring.targets import JOB, check_targets
from admit.manage.doctor.monitoring.web import WebServer, data_of, samples_of
from admit.manage.setup.choices import Choices
from admit.manage.setup.monitoring import ALERTMANAGER_CONFIG
from admit.util.address import Address, is_loopback, reached_from_here

_SECONDS_TO_DISCOVER = 12.0
"""After it reads its settings, Prometheus lists no target or Alertmanager for 5 to 10 seconds."""
_SECONDS_TO_SETTLE = 40.0
_NAME_IN_COMPOSE = "alertmanager"


def examine_monitoring(
    machine: Machine, prometheus: WebServer | None, alertmanager: WebServer | None
) -> Iterator[Finding]:
    """A server that is not given is where `admit setup` puts it. Compose has the same default."""
    choices = Choices.of(machine.settings, None, None, {}, None)
    usual = None if prometheus else _as_remembered(choices, "Alertmanager")
    prometheus = prometheus or _as_remembered(choices, "Prometheus")
    try:
        has_read_settings = _wait_until_settled(prometheus)
        told, links = _alertmanagers_of(prometheus), links_of(prometheus)
    except AdmitError as error:
        yield Finding("server", PROBLEM, str(error))
        told, links = [], Links()
    else:
        yield from findings_of("server", _check_server(prometheus, has_read_settings, told))
        yield from findings_of("targets", check_targets(prometheus, machine))
        yield from findings_of("rules", check_rules(prometheus))
        yield from findings_of("links", check_links(links))
    if alertmanager := alertmanager or (_from_here(told[0], prometheus) if told else usual):
        own_file = choices.folder / ALERTMANAGER_CONFIG
        yield from findings_of("alerts", check_delivery(alertmanager, own_file, links))


def _as_remembered(choices: Choices, name: str) -> WebServer:
    return WebServer(name, f"http://{reached_from_here(choices.addresses[name.lower()])}")


def _wait_until_settled(prometheus: WebServer) -> bool:
    """Wait for a first scrape and evaluation. Return whether the settings last loaded well."""
    about = data_of(prometheus, "status/runtimeinfo")
    if not isinstance(about, dict) or not {"lastConfigTime", "reloadConfigSuccess"} <= about.keys():
        raise prometheus.is_something_else()
    read_at = datetime.fromisoformat(about["lastConfigTime"].replace("Z", "+00:00"))
    age, began = (datetime.now(timezone.utc) - read_at).total_seconds(), time.monotonic()
    while (waited := time.monotonic() - began) < _SECONDS_TO_SETTLE:
        targets = data_of(prometheus, "targets", state="active")["activeTargets"]
        ours = [target for target in targets if target["labels"].get("job") == JOB]
        has_discovered = ours and _alertmanagers_of(prometheus)
        has_tried = all(each["health"] != "unknown" for each in ours + loaded_rules(prometheus))
        if has_tried and (has_discovered or max(age, 0) + waited > _SECONDS_TO_DISCOVER):
            break
        time.sleep(0.5)
    return bool(about["reloadConfigSuccess"])


def _alertmanagers_of(prometheus: WebServer) -> list[str]:
    """The URLs to which Prometheus posts alerts, whether or not anything answers there."""
    return [each["url"] for each in data_of(prometheus, "alertmanagers")["activeAlertmanagers"]]


def _from_here(posted_to: str, prometheus: WebServer) -> WebServer:
    """An Alertmanager that Prometheus reaches by loopback, or inside Compose, is on its machine."""
    parts = urlsplit(posted_to.rpartition("/api/")[0])
    host, place = parts.hostname or "", parts.netloc
    is_beside = host == _NAME_IN_COMPOSE or (is_loopback(host) and not is_loopback(prometheus.host))
    if is_beside:
        place = str(Address(prometheus.host, parts.port or 80))
    return WebServer.at("Alertmanager", parts._replace(netloc=place).geturl())


def _check_server(prometheus: WebServer, has_read_settings: bool, told: list[str]) -> Findings:
    if not has_read_settings:
        fix = "its log, or `promtool check config`, names the mistake"
        yield PROBLEM, f"{prometheus} could not read its changed settings or rules; {fix}"
    if not told:
        fix = "add `alerting` to its settings, as in admit's prometheus.yml"
        yield PROBLEM, f"{prometheus} knows no Alertmanager, so alerts reach nobody; {fix}"
        return
    places = ", ".join(urlsplit(url).netloc for url in told)
    sent = failed = 0.0
    with contextlib.suppress(AdmitError):  # a proxy may keep these metrics back
        samples = samples_of(prometheus)
        sent, failed = (
            sum(value for _, value in samples.get(f"prometheus_notifications_{name}_total", ()))
            for name in ("sent", "errors")
        )
    if failed and failed >= sent:
        fix = "see that Prometheus's machine can reach that address"
        yield WARNING, f"every post by {prometheus} to Alertmanager at {places} has failed; {fix}"
    else:
        yield OK, f"{prometheus} posts its alerts to Alertmanager at {places}"
