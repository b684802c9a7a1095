"""Whether Prometheus has this release's rules, and can evaluate them."""

from collections.abc import Mapping
from typing import Any

import yaml

from admit.manage.doctor.findings import OK, PROBLEM, WARNING, Findings
from admit.manage.doctor.monitoring.web import NotFound, WebServer, data_of
from admit.model.code import some_of
from admit.monitoring import SHIPPED

_RENEW = (
    "run `admit setup --user` on Prometheus's machine, "
    "or give it this release's recording.yml and alerts.yml, and restart it"
)


def shipped_rules() -> list[dict[str, Any]]:
    files = (SHIPPED / name for name in ("recording.yml", "alerts.yml"))
    groups = (group for file in files for group in yaml.safe_load(file.read_bytes())["groups"])
    return [rule for group in groups for rule in group["rules"]]


def loaded_rules(prometheus: WebServer) -> list[dict[str, Any]]:
    """Those of Prometheus's rules that are named as admit's are."""
    rules = (rule for group in data_of(prometheus, "rules")["groups"] for rule in group["rules"])
    return [rule for rule in rules if "admit" in rule["name"].lower()]


def check_rules(prometheus: WebServer) -> Findings:
    shipped, loaded = shipped_rules(), loaded_rules(prometheus)
    if not loaded:
        fix = "add recording.yml and alerts.yml to its rule_files, and restart it"
        yield PROBLEM, f"Prometheus has none of admit's rules, so no alert can fire; {fix}"
        return
    missing, changed, can_compare = [], [], _can_format_queries(prometheus)
    for rule in shipped:
        name = rule.get("alert") or rule["record"]
        if not (namesakes := [other for other in loaded if other["name"] == name]):
            missing.append(name)
        elif can_compare and not any(_is_the_same(prometheus, rule, other) for other in namesakes):
            changed.append(name)
    failing = [rule for rule in loaded if rule["health"] == "err"]
    waiting = [rule["name"] for rule in loaded if rule["health"] == "unknown"]
    if missing:
        yield PROBLEM, f"Prometheus lacks {some_of(missing)}; {_RENEW}"
    if changed:
        fix = f"unless those are your own edits, {_RENEW}"
        yield WARNING, f"this release has other text for {some_of(changed)}; {fix}"
    for rule in failing:
        yield PROBLEM, f"{rule['name']} fails ({rule.get('lastError')}); see Prometheus's log"
    if waiting:
        yield WARNING, f"not yet evaluated: {some_of(waiting)}; run this again in a minute"
    if not can_compare:
        yield WARNING, "this Prometheus can't tell whether its rules are current; 2.38 or later can"
    elif not (missing or changed or failing or waiting):
        yield OK, f"all {len(shipped)} are loaded, current and healthy"


def _is_the_same(
    prometheus: WebServer, shipped: Mapping[str, Any], loaded: Mapping[str, Any]
) -> bool:
    if shipped.get("annotations", {}) != loaded.get("annotations", {}):
        return False
    queries = shipped["expr"], loaded["query"]  # Prometheus shows a query in a form of its own
    return len({data_of(prometheus, "format_query", query=query) for query in queries}) == 1


def _can_format_queries(prometheus: WebServer) -> bool:
    try:
        data_of(prometheus, "format_query", query="up")
    except NotFound:
        return False
    return True
