"""A real Prometheus, from a host's death to `admit forget`. It mostly waits, so it is a soak."""

import sys

import pytest

from admit.demo.prometheus import prometheus_command
from admit.demo.sandbox import free_address
from support import until

from .prometheus import ask, series


@pytest.mark.soak
@pytest.mark.timeout(240)
def test_a_dead_host_outlasts_a_restart_of_prometheus_until_it_is_forgotten(make_host, any_redis):
    head, old = make_host(1, any_redis), make_host(1, any_redis)
    prometheus, *targets = (free_address() for _ in range(3))
    _, exporter = (
        host.spawn(sys.executable, "-m", "admit_exporter", "--listen", target, "--interval", "1s")
        for host, target in zip((head, old), targets, strict=True)
    )
    command = prometheus_command(head.folder, prometheus, targets)
    server = head.spawn(*command)

    def remembered():
        found = series(prometheus, "host:admit_last_seen_timestamp_seconds:max")
        return {labels["host"]: value for labels, value in found}

    def alerts():
        found = (ask(prometheus, "alerts") or {}).get("alerts", ())
        return {a["labels"]["alertname"] for a in found if a["labels"]["instance"] == targets[1]}

    until(lambda: len(remembered()) == 2, 60)
    exporter.terminate()
    until(lambda: alerts() == {"AdmitHostGone", "AdmitExporterDown"})
    last_seen = remembered()[old.name]
    server.terminate()
    server.ends()
    head.spawn(*command)
    until(lambda: alerts() == {"AdmitHostGone", "AdmitExporterDown"}, 60)
    assert remembered()[old.name] == last_seen

    until(lambda: head.start("forget", old.name).ends() == 0)
    until(lambda: not alerts() and list(remembered()) == [head.name])
    rules = [rule for group in ask(prometheus, "rules")["groups"] for rule in group["rules"]]
    assert [rule["lastError"] for rule in rules if rule.get("lastError")] == []
