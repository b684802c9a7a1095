"""Sending a test alert through Alertmanager, and learning what became of it.

Alertmanager gives no receipt. It only counts its sendings by kind, so the verdict comes from how
those counts grow, and says so when other alerts went out meanwhile and some failed.
"""

import os
import time
from collections import Counter
from collections.abc import Collection, Mapping
from datetime import datetime, timedelta, timezone
from pathlib import Path
from typing import Any, NamedTuple

from admit.manage.doctor.findings import OK, PROBLEM, WARNING, Findings
from admit.manage.doctor.monitoring.links import Links
from admit.manage.doctor.monitoring.receivers import MAIL, Channel, running_channels
from admit.manage.doctor.monitoring.web import WebServer, samples_of
from admit.util.address import is_loopback
from admit.util.ids import new_id
from admit.util.users import current_user

_MOST_SECONDS = 45.0
_FAILURES_TO_SEE = 3
"""Alertmanager goes on trying for minutes, but a receiver that fails so often is not working."""
_SEE_LOG = "Alertmanager's log has the cause; correct the receiver in alertmanager.yml"


class Counts(NamedTuple):
    """Of one kind of channel. A sending is tried until it succeeds or is given up."""

    sendings: float = 0
    given_up: float = 0
    tries: float = 0
    failed_tries: float = 0

    def since(self, earlier: "Counts") -> "Counts":
        return Counts(*(now - then for now, then in zip(self, earlier, strict=True)))

    @property
    def delivered(self) -> float:
        return self.tries - self.failed_tries


_METRICS = (
    "alertmanager_notifications_total",
    "alertmanager_notifications_failed_total",
    "alertmanager_notification_requests_total",
    "alertmanager_notification_requests_failed_total",
)
"""In the order of the fields of `Counts`."""


def check_delivery(alertmanager: WebServer, own_file: Path, links: Links) -> Findings:
    channels = running_channels(alertmanager, own_file)
    placeholders = [channel for channel in channels if channel.is_placeholder]
    names = " and ".join(map(str, placeholders))
    fix = "replace each name that ends in .example in its alertmanager.yml, and restart it"
    if any(channel.kind != MAIL for channel in placeholders):
        yield PROBLEM, f"no test was sent, as Alertmanager has placeholders for {names}; {fix}"
        return
    user = (os.environ.get("SUDO_USER") if os.geteuid() == 0 else None) or current_user()
    if placeholders:
        yield WARNING, f"no mail can arrive, as Alertmanager has placeholders for {names}; {fix}"
    elif user == "root" and any(channel.kind == MAIL for channel in channels):
        yield WARNING, "mail to users is not tested, since you are root; run this as yourself"
    dead_ends = [str(channel) for channel in channels if channel.has_default_links]
    if dead_ends and is_loopback(alertmanager.host):
        cause = f"messages to {' and '.join(dead_ends)} link to Alertmanager, which is on loopback"
        yield WARNING, f"{cause}; take the receivers' templates from admit's alertmanager.yml"
    alert = _test_alert(links, None if placeholders or user == "root" else user)
    before = _counts(alertmanager)
    try:
        alertmanager.text("/api/v2/alerts", [alert])
        yield from _follow(alertmanager, alert["labels"]["alertname"], channels, before)
    finally:
        alertmanager.text("/api/v2/alerts", [alert | {"endsAt": _from_now(timedelta(minutes=-5))}])


def verdict(expected: int, counts: Counts, is_last: bool) -> tuple[str, str] | None:
    """What became of the `expected` sendings of one kind. None while that may yet change."""
    if counts.delivered >= max(expected, counts.sendings):
        return OK, "was delivered to {}"
    has_failed = counts.given_up or counts.failed_tries >= _FAILURES_TO_SEE * expected
    if not (is_last or has_failed):
        return None
    if counts.delivered and counts.sendings > expected:
        return WARNING, "may have reached {}, but not all that went out meanwhile did; look there"
    if counts.delivered:
        return PROBLEM, f"reached only some of {{}}; {_SEE_LOG}"
    if counts.failed_tries or counts.given_up:
        return PROBLEM, f"was not delivered to {{}}; {_SEE_LOG}"
    if counts.sendings:
        return PROBLEM, "got no answer from {}; see that Alertmanager's machine can reach it"
    return PROBLEM, "has not been sent to {}; its route's group_interval may be holding it back"


def _test_alert(links: Links, user: str | None) -> dict[str, Any]:
    """Its labels give it groups of its own, and an early start spares it the `group_wait`."""
    word = new_id()[:6]
    labels = {"alertname": f"AdmitTest_{word}", "admit_test": word, "severity": "info"}
    annotations = {
        "summary": f"A test by {user or current_user()}",
        "description": "It is from `admit doctor --monitoring`. Nothing is wrong.",
    }
    return {
        "labels": {**links.external_labels, **labels}
        | ({"notify": "user", "user": user} if user else {}),
        "annotations": annotations | ({"runbook_url": links.runbooks} if links.runbooks else {}),
        "startsAt": _from_now(timedelta(hours=-1)),
        "endsAt": _from_now(timedelta(minutes=10)),  # in case this process is killed
    }


def _from_now(delay: timedelta) -> str:
    return (datetime.now(timezone.utc) + delay).isoformat()


def _follow(
    alertmanager: WebServer, name: str, channels: Collection[Channel], before: Mapping[str, Counts]
) -> Findings:
    found = alertmanager.json("/api/v2/alerts", filter=f'alertname="{name}"')
    if not found:
        yield PROBLEM, f"{alertmanager} took the test alert for an old one; turn on NTP on both"
        return
    if found[0]["status"]["state"] == "suppressed":
        fix = "see its silences and inhibit_rules, which would hide real alerts too"
        yield PROBLEM, f"Alertmanager suppresses the test alert; {fix}"
        return
    receivers = sorted({receiver["name"] for receiver in found[0]["receivers"]})
    reached = [channel for channel in channels if channel.receiver in receivers]
    if not reached:
        fix = "give it a chat or a mail address in alertmanager.yml"
        yield PROBLEM, f"alerts go to {' and '.join(receivers)}, which sends nowhere; {fix}"
    waiting = Counter(channel.kind for channel in reached)
    deadline, last = time.monotonic() + _MOST_SECONDS, before
    while waiting:
        time.sleep(0.2)
        counts, is_last = _counts(alertmanager), time.monotonic() > deadline
        for kind, expected in list(waiting.items()):
            now = counts.get(kind, Counts())
            # A try is counted a moment before its failure is, so two readings must agree.
            is_steady = is_last or now == last.get(kind)
            grown = now.since(before.get(kind, Counts()))
            if is_steady and (told := verdict(expected, grown, is_last)):
                whom = " and ".join(str(channel) for channel in reached if channel.kind == kind)
                yield told[0], f"the test alert {name} {told[1].format(whom)}"
                del waiting[kind]
        last = counts


def _counts(alertmanager: WebServer) -> dict[str, Counts]:
    samples = samples_of(alertmanager)
    totals: dict[str, list[float]] = {}
    for field, metric in enumerate(_METRICS):
        for labels, value in samples.get(metric, ()):
            totals.setdefault(labels["integration"], [0] * len(_METRICS))[field] += value
    return {kind: Counts(*values) for kind, values in totals.items()}
