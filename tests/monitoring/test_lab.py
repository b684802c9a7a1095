"""The demo's lab under the shipped ACL, as a real Prometheus and the dashboards see it."""

import contextlib
import math
import re
import subprocess
import time

import pytest

from admit.demo.lab import Lab
from admit.demo.sandbox import Sandbox
from support import until
from support.acl import denials, redis_under_shipped_acl

from .dashboards import BOARDS, filled, labels_shown, panel_titled, panels, variables
from .prometheus import ask, series

WINDOWS = {"__range": "6h", "__rate_interval": "1m"}
KEPT = 1  # the state's code
# These need a host in trouble, or minutes of history. test_dashboard_values.py has cases for them.
NOT_IN_THE_DEMO = {("Hosts in trouble", "A"), ("Hosts in trouble", "B")}
NOT_IN_THE_DEMO |= {("Sweeps", "F"), ("Sweeps", "G")}


@pytest.fixture
def sandbox():
    with contextlib.closing(Sandbox()) as sandbox:
        yield sandbox


def choices(address, board):
    """Each way to set a board's variables to All or, where there is no All, to one value."""
    ways = [WINDOWS]
    for variable in variables(board):
        selector, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
        offered = [
            (way, value)
            for way in ways
            for value in ask(address, f"label/{label}/values", **{"match[]": filled(selector, way)})
            or ()
        ]
        if variable["includeAll"]:
            offered = [(way, variable["allValue"]) for way in ways if offered]
        ways = [way | {variable["name"]: value} for way, value in offered]
    return ways


def has_data(address, panel, target, values):
    """Whether it gives numbers, with every label that the panel shows."""
    found = series(address, filled(target["expr"], values))
    labels = {name for labels, value in found if math.isfinite(value) for name in labels}
    finite = any(math.isfinite(value) for _, value in found)
    # A table's first query makes its rows; a later one may cover only leases that have no sweep.
    optional = {"sweep"} if target["refId"] != "A" else set()
    return finite and labels_shown(panel, target) - optional <= labels


def rows(address, board, title, ref="A", **chosen):
    """What one query of one panel gives: each value, by its labels' values."""
    panel = panel_titled(board, title)
    target = next(target for target in panel["targets"] if target["refId"] == ref)
    everything = dict.fromkeys(("host", "user", "sweep"), ".*")
    found = series(address, filled(target["expr"], WINDOWS | everything | chosen))
    return {" ".join(value for _, value in sorted(labels.items())): n for labels, n in found}


def wait_for_every_query(lab):
    empty = [
        (name, panel, target)
        for name, board in BOARDS.items()
        for panel in panels(board)
        for target in panel["targets"]
        if (panel["title"], target["refId"]) not in NOT_IN_THE_DEMO
    ]
    assert len(empty) > 80

    def all_have_data():
        lab.advance()
        ways = {name: choices(lab.prometheus, board) for name, board in BOARDS.items()}
        empty[:] = [
            (name, panel, target)
            for name, panel, target in empty
            if not any(has_data(lab.prometheus, panel, target, way) for way in ways[name])
        ]
        time.sleep(bool(empty))  # a pass is too costly to repeat at once
        return not empty

    until(all_have_data, 120, lambda: [(n, p["title"], t["refId"]) for n, p, t in empty])


def check_the_answers(lab):
    """The scenario is known, so the panels that matter most can be checked for what they say."""

    def shows(title, expected, ref="A", board="fleet", view=dict, **chosen):
        def shown():
            lab.advance()
            return view(rows(lab.prometheus, board, title, ref, **chosen))

        until(lambda: shown() == expected, what=lambda: (title, shown()))

    def last(found):
        return max(found, default=None)

    def values(found):
        return list(found.values())

    shows("Drained", {"": 1})
    shows("Busy", {"": 1})
    shows("Waiting", {"": 2}, host="node1")
    shows("Kept", {"": 1})
    shows("Kept", {"": 0}, host="node2")
    shows("Kept devices", {"5 node1 grasp robotics": 1})
    shows("Devices", KEPT, "A", "host", lambda found: found.get("5"), host="node1")
    shows("Device states", KEPT, view=lambda found: found.get("node01 5 node1"))
    shows("GPUs", "5 for robotics: grasp", "G", "host", last, host="node1")
    shows("GPUs", "3 drained by admin: fan to be replaced", "H", "host", last, host="node2")
    shows("Hosts", {"node1": 0, "node2": 0, "node3": 0})
    shows("Hosts", {"node1": 6, "node2": 4, "node3": 5}, "B")
    # Its sweep has one card at a time, which leaves one that is free and not kept.
    shows("Where can I run?", [1], view=values, host="node1")
    # Beside the two shares, of which one has outgrown its size.
    shows("Where can I run?", [17 * 2**30], "C", view=values, host="node2")
    shows("Free", {"": 1}, host="node1")
    shows("Bookings and maintenance", [0], "C", view=values, user="speech")
    shows("Hosts with owners", 4, view=len, host="node3")
    shows("Recent use", {"speech": 1}, "B", user="speech")
    shows("Where can I run?", 1, view=lambda found: found.get("node3 MIG 2g.20gb"))
    shows("Who is wasting a card?", [38 * 2**30], "D", view=values, host="node1")
    shows("Stale leases", {"0:0 node3 asr orphaned speech": 1}, user="speech")
    shows("Out of service", {"3 node2 drained by admin: fan to be replaced drained": 1})
    shows("Use outside admit", {"1 node2 guest": 9 * 2**30})
    shows("Shares", {"0 node2 sim robotics": 15 / 8}, "C", user="robotics")
    shows("Quotas", {"language": 4}, "B", user="language")
    speech = {"0 node2 decode speech", "0:0 node3 asr speech"}
    shows("Who holds what", speech, view=set, user="speech")
    shows("Submitted jobs", {"node2 vision", "node3 language"}, view=set)
    shows("Submitted jobs", {"node2 vision": 1}, user="vision")
    shows("Submitted jobs", {"node2 vision"}, "C", view=set)
    # Three exporters report the sweep, and each of its trials counts once.
    shows("Trials", 36, board="sweeps", view=lambda found: sum(found.values()), sweep="lr-1")


def check_the_alerts(lab, sandbox):
    """promtool's cases have made-up series. These are the real exporter's, pending or firing."""
    machine = sandbox.folder / "node3/machine.toml"
    draft = machine.with_suffix(".draft")
    draft.write_text(machine.read_text() + "xids = [79]\n")  # for its last GPU
    draft.replace(machine)
    expected = {
        ("AdmitLeaseIdle", "node1", "2", "language"),
        ("AdmitLeaseOrphaned", "node3", "0:0", "speech"),
        ("AdmitShareExceeded", "node2", "0", "robotics"),
        ("AdmitOutsideUse", "node2", "1", "guest"),
        ("AdmitRunnerSilent", "node2", None, "vision"),
        ("AdmitCriticalXid", "node3", "1", None),
        ("AdmitDeviceUnhealthy", "node3", "1", None),
    }

    def raised():
        keys = ("alertname", "host", "device", "user")
        return {tuple(map(labels.get, keys)) for labels, _ in series(lab.prometheus, "ALERTS")}

    until(lambda: expected <= raised(), what=lambda: expected - raised())
    rules = [rule for group in ask(lab.prometheus, "rules")["groups"] for rule in group["rules"]]
    assert {rule["health"] for rule in rules} == {"ok"}
    xid = next(rule for rule in rules if rule["name"] == "AdmitCriticalXid")["alerts"][0]
    assert xid["annotations"]["description"].endswith("Held by robotics.")


def use_the_other_commands(lab):
    """With the lab's own load, these reach every part of admit that talks to Redis."""
    for line in (
        "status --all",
        "report",
        "doctor",
        "policy show",
        "policy unset max_gpus",
        "undrain --host node2",
        "reserve --mig 2g.20gb --for 1h",
        "extend --for 1h",
        "release",
        "sweep --name one --count 1 --mig 2g.20gb true",
        "sweep --name one --count 1 --mig 2g.20gb --retry-failed true",
        "sweep --name one --count 2 --mig 2g.20gb --restart true",
        "status --sweep one",
        "cancel --sweep one",
    ):
        done = subprocess.run(
            [lab.wrapper("node3"), *line.split()], capture_output=True, timeout=60
        )
        assert done.returncode == 0, (line, done.stderr)


def check_a_dead_driver(lab, sandbox):
    machine = sandbox.folder / "node1/machine.toml"
    draft = machine.with_suffix(".draft")
    draft.write_text(machine.read_text() + "[[fault]]\nerror = 9\n")  # the driver is not loaded
    draft.replace(machine)

    def shown():
        trouble = rows(lab.prometheus, "fleet", "Hosts in trouble", host="node1")
        return set(trouble), rows(lab.prometheus, "fleet", "Where can I run?", host="node1")

    until(lambda: shown() == ({"node1 driver is dead"}, {}), what=shown)


@pytest.mark.timeout(240)
def test_the_dashboards_show_a_lab_that_runs_under_the_shipped_acl(sandbox, make_redis):
    redis = redis_under_shipped_acl(make_redis)
    lab = Lab(sandbox, redis.url)
    lab.start()
    assert lab.prometheus, "prometheus is not on PATH"
    wait_for_every_query(lab)
    check_the_answers(lab)

    check_the_alerts(lab, sandbox)
    use_the_other_commands(lab)
    check_a_dead_driver(lab, sandbox)
    assert denials(redis) == set()
