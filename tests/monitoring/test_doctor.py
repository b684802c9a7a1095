"""`admit doctor --monitoring`, with a real Prometheus and Alertmanager."""

import http.server
import json
import re
import signal

import pytest

from support import free_port, until

from .lab_servers import Servers
from .prometheus import ask, open_url
from .receivers import MailServer, Webhook, fill_in, serving
from .setting_up import prepare


class WantsAPassword(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.letters.append(self.headers["Authorization"])
        self.send_error(401)

    def log_message(self, *_):
        pass


def doctor(host, *flags, status):
    done = host.admit("doctor", "--monitoring", *flags, status=status, env={"SUDO_USER": "vision"})
    assert done.err == ""
    return done.out


def has(report, level, subject, words):
    return re.search(rf"^{level} +{subject} +.*{re.escape(words)}", report, re.M)


@pytest.mark.timeout(240)
def test_from_nothing_started_to_a_delivered_alert_and_on_to_faults(make_host, redis):
    host = prepare(make_host(1, redis), "Host *\n  HostName 127.0.0.1\n")
    host.env |= {"ADMIT_HOSTS": "alias", "ADMIT_REDIS_URL": redis.url}
    servers = Servers(host)
    report = doctor(host, status=125)
    assert has(report, "problem", "server", f"http://{servers.at['prometheus']} does not answer")
    assert has(report, "problem", "alerts", f"http://{servers.at['alertmanager']} does not answer")

    _, prometheus, alertmanager = map(servers.start, servers.at)
    report = doctor(host, status=125)
    assert has(report, "ok", "targets", "reads 1 of 1 host"), report
    assert has(report, "ok", "rules", "are loaded, current and healthy"), report
    assert has(report, "problem", "alerts", "placeholders for admins (slack) and user (email)")

    with serving(Webhook) as chat, serving(MailServer) as mail, serving(WantsAPassword) as locked:
        fill_in(servers.folder / "alertmanager.yml", chat, mail)
        alertmanager.send_signal(signal.SIGHUP)
        until(lambda: alertmanager.err.count("Completed loading of configuration") == 2)
        report = doctor(host, status=0)
        name = has(report, "ok", "alerts", "was delivered to admins (slack)")[0].split()[5]
        assert has(report, "ok", "alerts", "was delivered to user (email)")
        assert not has(report, "warning", "alerts", ""), report
        assert chat.chat[0]["title"] == f"FIRING: {name}"
        assert "127.0.0.1" not in str(chat.chat[0])
        assert len(mail.recipients) == 1
        assert json.load(open_url(f"http://{servers.at['alertmanager']}/api/v2/alerts")) == []
        until(lambda: chat.chat[-1]["title"] == f"RESOLVED: {name}")

        chat.refuses, stopped = True, f"127.0.0.1:{free_port()}"
        others = [{"targets": [stopped, locked.address, servers.at["alertmanager"]]}]
        (servers.folder / "prometheus/targets-more.yml").write_text(json.dumps(others))
        servers.edit("prometheus/alerts.yml", "AdmitLongWait", "Renamed")
        servers.edit("prometheus/alerts.yml", "< 15 * 60", "< 16 * 60")
        twice = 'label_replace(up, "instance", "same", "", "")'
        servers.edit(
            "prometheus/alerts.yml", "max(host:admit_metrics", f"max({twice} or host:admit_metrics"
        )
        prometheus.send_signal(signal.SIGHUP)
        until(lambda: len(ask(servers.at["prometheus"], "targets")["activeTargets"]) == 4)
        until(lambda: '"err"' in json.dumps(ask(servers.at["prometheus"], "rules")))
        make_host(1, redis).hold("train")
        report = doctor(host, "--prometheus", servers.at["prometheus"], status=125)
    for finding in [
        ("problem", "targets", f"{stopped}: nothing listens there; start its exporter"),
        ("problem", "targets", f"{locked.address}: it refuses Prometheus's password"),
        ("problem", "targets", f"{servers.at['alertmanager']}: what answers is not admit-exporter"),
        ("problem", "targets", "is in the pool, but Prometheus does not scrape it"),
        ("problem", "rules", "lacks AdmitLongWait;"),
        ("warning", "rules", "other text for AdmitLeaseLost, AdmitRedisDown;"),
        ("problem", "rules", "AdmitRedisDown fails (vector cannot contain"),
        ("problem", "alerts", "was not delivered to admins (slack)"),
        ("ok", "alerts", "was delivered to user (email)"),
    ]:
        assert has(report, *finding), (finding, report)


def test_a_password_is_sent_and_never_shown(host):
    with serving(WantsAPassword) as locked:
        report = doctor(host, f"--prometheus=me:hunter2@{locked.address}/p/", status=125)
    assert locked.letters == ["Basic bWU6aHVudGVyMg=="]
    assert report.count("\n") == 1
    assert f"Prometheus at http://{locked.address}/p wants a password" in report
    assert "hunter2" not in report
