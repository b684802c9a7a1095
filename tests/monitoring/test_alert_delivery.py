"""From a frozen holder to a webhook, through the exporter, Prometheus and Alertmanager."""

import http.server
import json
import signal
import sys
import threading

import pytest
import yaml

from admit.demo.prometheus import prometheus_command
from admit.demo.sandbox import free_address
from admit.util.users import current_user
from support import until

from .programs import DEPLOY
from .prometheus import series


class Webhook(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        notice = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.alerts += notice["alerts"]
        self.send_response(200)
        self.end_headers()


@pytest.fixture
def webhook():
    with http.server.HTTPServer(("127.0.0.1", 0), Webhook) as server:
        server.alerts = []
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.shutdown()


def start_alertmanager(host, webhook):
    """The shipped example, with no mail, no pause between notices, and this test's webhook."""
    settings = yaml.safe_load((DEPLOY / "alertmanager.yml").read_text())
    del settings["global"]
    settings["route"] |= {"group_wait": "0s", "group_interval": "1s"}
    admins, user = settings["receivers"]
    admins["webhook_configs"][0]["url"] = f"http://127.0.0.1:{webhook.server_port}/"
    del user["email_configs"]
    (host.folder / "alertmanager.yml").write_text(yaml.safe_dump(settings))
    address = free_address()
    flags = ["--config.file=alertmanager.yml", "--storage.path=alertmanager"]
    flags += [f"--web.listen-address={address}", "--cluster.listen-address="]
    host.spawn("prometheus-alertmanager", *flags)
    return address


@pytest.mark.timeout(180)
def test_a_frozen_holder_raises_an_alert_that_resolves_when_it_wakes(make_host, redis, webhook):
    host = make_host(2, redis)
    exporter, prometheus = free_address(), free_address()
    host.spawn(sys.executable, "-m", "admit_exporter", "--listen", exporter, "--interval", "1s")
    alerting = {
        "alertmanagers": [{"static_configs": [{"targets": [start_alertmanager(host, webhook)]}]}]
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
    assert alert["annotations"]["runbook_url"] == "docs/alerts.md#admitleaseorphaned"
    assert not notices("resolved")

    holder.send_signal(signal.SIGCONT)
    assert until(lambda: notices("resolved"))[0]["labels"] == alert["labels"]
    assert "AdmitLeaseLost" not in {alert["labels"]["alertname"] for alert in webhook.alerts}
    assert {alert["labels"]["device"] for alert in webhook.alerts} == {"1"}
    assert host.running("victim").end is None
