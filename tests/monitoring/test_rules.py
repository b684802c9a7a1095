"""The alert rules, their runbooks, and where Alertmanager sends them."""

import re

import pytest
import yaml

from support import ROOT

from .programs import DEPLOY, output_of

RULES = DEPLOY / "prometheus"
ALERTS = [
    rule
    for group in yaml.safe_load((RULES / "alerts.yml").read_text())["groups"]
    for rule in group["rules"]
]
NAMES = [rule["alert"] for rule in ALERTS]


def test_the_rules_pass_their_cases():
    assert "SUCCESS" in output_of("promtool", "test", "rules", RULES / "alerts.test.yml")


def test_every_alert_has_a_firing_and_a_quiet_case():
    cases = yaml.safe_load((RULES / "alerts.test.yml").read_text())["tests"]
    checks = [check for case in cases for check in case.get("alert_rule_test", ())]
    covered = {(check["alertname"], bool(check["exp_alerts"])) for check in checks}
    assert covered == {(name, fires) for name in NAMES for fires in (True, False)}


def test_every_alert_links_to_its_runbook():
    assert re.findall(r"^### (\w+)$", (ROOT / "docs/alerts.md").read_text(), re.M) == NAMES
    for rule in ALERTS:
        assert rule["annotations"]["runbook_url"].endswith(f"/alerts.md#{rule['alert'].lower()}")


def test_rules_use_only_metrics_that_the_manual_lists():
    listed = set(re.findall(r"^\| `(admit_\w+)`", (ROOT / "docs/metrics.md").read_text(), re.M))
    text = (RULES / "alerts.yml").read_text() + (RULES / "recording.yml").read_text()
    used = set(re.findall(r"(?<![:.\w])admit_\w+(?![:\w])", text))
    assert used - listed == {"admit_docs"}  # a label


def test_prometheus_accepts_its_settings():
    assert "2 rule files" in output_of("promtool", "check", "config", RULES / "prometheus.yml")


@pytest.mark.parametrize(
    ("labels", "receivers"),
    [
        (["notify=user", "user=vision"], "user,admins"),
        (["notify=user", "user=unknown"], "admins"),
        (["alertname=AdmitRedisDown"], "admins"),
    ],
)
def test_users_hear_of_their_own_jobs_and_admins_of_everything(labels, receivers):
    settings = f"--config.file={DEPLOY / 'alertmanager.yml'}"
    answer = output_of("amtool", "config", "routes", "test", settings, *labels)
    assert answer.split()[-1] == receivers
