"""From a frozen holder to a chat and a mailbox, through Prometheus and Alertmanager."""

import json
import signal
import sys
from urllib.request import Request

import pytest
import yaml

from admit.demo.prometheus import prometheus_command
from admit.demo.sandbox import free_address
from admit.util.users import current_user
from support import until

from .programs import DEPLOY
from .prometheus import open_url, series
from .receivers import MailServer, Webhook, serving


@pytest.fixture
def webhook():
    with serving(Webhook) as server:
        yield server


@pytest.fixture
def mail():
    with serving(MailServer) as server:
        yield server


def start_alertmanager(host, webhook, mail):
    """The shipped example with this test's servers, no pauses, and a webhook for whole alerts."""
    settings = yaml.safe_load((DEPLOY / "alertmanager.yml").read_text())
    settings["global"] |= {"smtp_smarthost": mail.address, "smtp_require_tls": False}
    settings["route"] |= {"group_wait": "0s", "group_interval": "1s"}
    admins = settings["receivers"][0]
    admins["slack_configs"][0]["api_url"] = f"http://{webhook.address}/slack"
    admins["webhook_configs"] = [{"url": f"http://{webhook.address}/"}]
    (host.folder / "alertmanager.yml").write_text(yaml.safe_dump(settings))
    address = free_address()
    flags = ["--config.file=alertmanager.yml", "--storage.path=alertmanager"]
    flags += [f"--web.listen-address={address}", "--cluster.listen-address="]
    flags += ["--web.external-url=http://head:9093"]  # as if it were open to the network
    host.spawn("prometheus-alertmanager", *flags).says("Listening on")
    return address


def test_slack_gets_plain_text_and_only_the_user_gets_mail(host, webhook, mail):
    users = "intruder", "unknown", "a@other.example, b"
    labels = {"alertname": "AdmitIntruder", "notify": "user", "host": "node1"}
    annotations = {"summary": "On GPU 1", "description": '"<!channel> & co"', "runbook_url": "x.md"}
    alerts = [{"labels": labels | {"user": user}, "annotations": annotations} for user in users]
    alerts = [alert | {"generatorURL": "http://head:9090/graph?a&b"} for alert in alerts]
    url = f"http://{start_alertmanager(host, webhook, mail)}/api/v2/alerts"
    open_url(Request(url, json.dumps(alerts).encode(), {"Content-Type": "application/json"}))

    silence = "#/silences/new?filter=%7Balertname%3D%22AdmitIntruder%22%2Chost%3D%22node1%22%7D"
    lines = ['On GPU 1. "&lt;!channel&gt; &amp; co"'] * len(users)
    lines.append(f"<http://head:9093/{silence}|Silence> <http://head:9090/graph?a&amp;b|Query>")
    until(
        lambda: lines in [m["text"].splitlines() for m in webhook.chat], what=lambda: webhook.chat
    )
    message = webhook.chat[-1]
    assert message["title"] == message["fallback"] == "FIRING: AdmitIntruder"
    assert "text" not in message["mrkdwn_in"]
    assert until(lambda: mail.recipients) == ["intruder@lab.example"]
    groups = json.load(open_url(f"{url}/groups?receiver=user"))
    assert [group["labels"] for group in groups] == [{"user": "intruder"}]


@pytest.mark.timeout(180)
def test_a_frozen_holder_raises_an_alert_that_resolves_when_it_wakes(
    make_host, redis, webhook, mail
):
    host = make_host(2, redis)
    exporter, prometheus = free_address(), free_address()
    host.spawn(sys.executable, "-m", "admit_exporter", "--listen", exporter, "--interval", "1s")
    alerting = {
        "alertmanagers": [
            {"static_configs": [{"targets": [start_alertmanager(host, webhook, mail)]}]}
        ]
    }
    host.spawn(*prometheus_command(host.folder, prometheus, [exporter], alerting=alerting))
    host.hold("bystander", "--devices", "0")
    holder = host.hold("victim", "--devices", "1", "--ttl", "3s")
    until(lambda: len(series(prometheus, "admit_lease_info")) == 2)

    def notices(status):
        wanted = ("AdmitLeaseOrphaned", status)
        return [a for a in webhook.alerts if (a["labels"]["alertname"], a["status"]) == wanted]

    holder.send_signal(signal.SIGSTOP)
    alert = until(lambda: notices("firing"), 90, lambda: webhook.alerts)[0]
    user = current_user()
    expected = {"host": host.name, "device": "1", "uuid": host.uuids[1], "user": user}
    assert expected.items() <= alert["labels"].items()
    assert (
        alert["annotations"]["summary"] == f"{user}'s job on {host.name} GPU 1 has lost its lease"
    )
    assert alert["annotations"]["runbook_url"] == "docs/lab/alerts.md#admitleaseorphaned"
    assert not notices("resolved")

    holder.send_signal(signal.SIGCONT)
    assert until(lambda: notices("resolved"))[0]["labels"] == alert["labels"]
    until(lambda: "RESOLVED: AdmitLeaseOrphaned" in [message["title"] for message in webhook.chat])
    assert set(mail.recipients) == {f"{user}@lab.example"}
    assert "AdmitLeaseLost" not in {alert["labels"]["alertname"] for alert in webhook.alerts}
    assert {alert["labels"]["device"] for alert in webhook.alerts} == {"1"}
    assert host.running("victim").end is None
