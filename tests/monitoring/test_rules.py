"""The alert rules, their runbooks, and where Alertmanager sends them."""

import re
from copy import deepcopy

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
# To promtool `0x50` is a run of zeros, and to PyYAML a number.
CASES = yaml.safe_load(
    re.sub(r"(?<=values: )0x\d+(?=[}\n])", r'"\g<0>"', (RULES / "alerts.test.yml").read_text())
)


def passes(folder, cases, **settings):
    rule_files = [str(RULES / name) for name in CASES["rule_files"]]
    file = folder / "cases.yml"
    file.write_text(yaml.safe_dump(CASES | {"rule_files": rule_files, "tests": cases} | settings))
    return "SUCCESS" in output_of("promtool", "test", "rules", file)


def test_the_rules_pass_their_cases():
    assert "SUCCESS" in output_of("promtool", "test", "rules", RULES / "alerts.test.yml")


@pytest.mark.soak
def test_the_cases_come_out_the_same_with_every_exporter_scraped_twice(tmp_path):
    cases = deepcopy(CASES["tests"])
    for case in cases:
        case["input_series"] += [
            entry | {"series": entry["series"].replace("{", '{job="other",instance="twin:1",')}
            for entry in case["input_series"]
            if entry["series"].startswith("admit_") and "instance=" not in entry["series"]
        ]
    assert passes(tmp_path, cases)


def test_a_host_stays_gone_for_weeks_and_across_a_weekend_with_no_prometheus(tmp_path):
    """Evaluating once in 60 hours is what such an outage looks like to the rules."""
    seen = {"series": 'admit_exporter_build_info{host="node1",instance="a:1"}', "values": "1"}
    check = {
        "expr": 'count by (host) (ALERTS{alertname="AdmitHostGone",alertstate="firing"})',
        "eval_time": "100d",
        "exp_samples": [{"labels": '{host="node1"}', "value": 1}],
    }
    case = {"interval": "1m", "input_series": [seen], "promql_expr_test": [check]}
    assert passes(tmp_path, [case], evaluation_interval="60h")


def test_alerts_read_only_metrics_that_outlast_a_failed_scrape():
    kept = re.findall(r'__name__=~"(.*?)"', (RULES / "recording.yml").read_text())
    text = (RULES / "alerts.yml").read_text()
    read = re.findall(r"""metric=["'](\w+)""", text)
    assert read
    assert [name for name in read if not re.fullmatch("|".join(kept), name)] == []
    bare = set(re.findall(r"""(?<![:.\w"'])admit_\w+(?![:\w])""", text))
    assert bare == {"admit_exporter_build_info", "admit_docs"}  # whose absence is news; a label


def test_the_manual_lists_exactly_the_recorded_series():
    recorded = re.findall(r"record: (\S+)", (RULES / "recording.yml").read_text())
    manual = (ROOT / "docs/lab/metrics.md").read_text()
    assert set(re.findall(r"`(\w+:admit_\w+:\w+)`", manual)) == set(recorded)


def test_every_alert_has_a_firing_and_a_quiet_case():
    checks = [check for case in CASES["tests"] for check in case.get("alert_rule_test", ())]
    covered = {(check["alertname"], bool(check["exp_alerts"])) for check in checks}
    assert covered == {(name, fires) for name in NAMES for fires in (True, False)}


def test_every_alert_links_to_its_runbook():
    assert re.findall(r"^### (\w+)$", (ROOT / "docs/lab/alerts.md").read_text(), re.M) == NAMES
    for rule in ALERTS:
        assert rule["annotations"]["runbook_url"].endswith(f"/alerts.md#{rule['alert'].lower()}")


def test_the_runbooks_that_ship_are_the_manuals():
    shipped, manual = ROOT / "admit/monitoring/runbooks.md", ROOT / "docs/lab/alerts.md"
    assert shipped.read_text() == manual.read_text(), f"run `cp {manual} {shipped}`"


def test_rules_use_only_metrics_that_the_manual_lists():
    listed = set(re.findall(r"^\| `(admit_\w+)`", (ROOT / "docs/lab/metrics.md").read_text(), re.M))
    text = (RULES / "alerts.yml").read_text() + (RULES / "recording.yml").read_text()
    used = set(re.findall(r"(?<![:.\w~])(?<!~.)admit_\w+(?![:\w])", text))  # not patterns
    assert used - listed == {"admit_docs", "admit_exporter_docs_info"}  # both in monitoring.md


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
