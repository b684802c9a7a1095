import csv
import io
import json
import os
import signal
import time
from dataclasses import replace

import pytest

from admit.model.request import Request
from admit.store.connection import Connection
from admit.store.leases import Leases
from support import until
from support.host import job
from support.plain import gpu, holder

HOUR = 3600


def report(host, *arguments):
    return json.loads(host.admit("report", "--json", *arguments).out)


def record(redis, hours_ago, hours, activity=None, ended="finished", **changes):
    """A lease in the past, through the store's own code."""
    leases, start = Leases(Connection(redis.url, "default")), time.time() - hours_ago * HOUR
    claim = holder([gpu(0)], **{"started_at": start, "since": start - 60} | changes)
    leases.commit(claim, [0])
    if activity:
        redis.client.hset(redis.keys.activity, claim.id, json.dumps(activity))
    leases.release(replace(claim, ended=ended, ended_at=start + hours * HOUR))


# A lease also covers its job's start and exit, which the job's own log can't see.
@pytest.mark.parametrize(
    ("seconds", "tolerance"), [(1, None), pytest.param(40, 0.01, marks=pytest.mark.soak)]
)
def test_the_report_agrees_with_the_jobs_own_log(make_host, redis, seconds, tolerance):
    hosts, began = [make_host(2, redis), make_host(2, redis)], time.time()
    jobs = [
        hosts[number].start(
            "run", "-n", n, "--", *job(work=seconds, status=number), env={"ADMIT_TTL": "3s"}
        )
        for number, n in ((0, 1), (0, 2), (1, 1), (1, 1))
    ]
    assert [process.ends(110) for process in jobs] == [0, 0, 1, 1]
    rows = {row["key"]: row for row in report(hosts[0], "--by", "host")["rows"]}
    for host, ending in zip(hosts, ("finished", "failed"), strict=True):
        logged = sum((run.end - run.start) * len(run.uuids) for run in host.ledger.runs())
        most = logged * (1 + tolerance) if tolerance else 2 * (time.time() - began)
        assert logged <= rows[host.name]["leased_gpu_hours"] * HOUR <= most
        assert rows[host.name]["leases"] == rows[host.name]["endings"][ending] == 2
        assert rows[host.name]["active_gpu_hours"] is None


def test_hours_are_weighted_and_cut_at_since(make_host, redis):
    seen = {"active_gpu_seconds": 2 * HOUR, "measured_gpu_seconds": 8 * HOUR}
    record(redis, 12, 4, seen, weight=2.0)
    record(redis, 5, 4, weight=0.25)
    record(redis, 5, 4, ancestors=("a" * 12,))
    record(redis, 30, 1, user="user2")
    (row,) = report(make_host(1, redis), "--since", "10h")["rows"]
    figures = [row[f"{name}_gpu_hours"] for name in ("leased", "measured", "active")]
    assert figures == pytest.approx([5, 4, 1], rel=0.01)
    assert (row["leases"], row["max_wait_seconds"]) == (2, pytest.approx(60))


def test_preemptible_work_is_counted_and_its_csv_columns_come_last(make_host, redis):
    record(redis, 9, 1)
    record(redis, 8, 2, request=Request(preemptible=True))
    record(redis, 5, 4, ended="preempted", request=Request(preemptible=True))
    host = make_host(1, redis)
    heading, row = host.admit("report", "--csv").out.splitlines()
    assert heading == (
        "user,leases,leased_gpu_hours,measured_gpu_hours,active_gpu_hours,median_wait_seconds,"
        "max_wait_seconds,running,finished,failed,released,cancelled,time_limit,idle,died,expired,"
        "preempted,preemptible_gpu_hours"
    )
    assert row.startswith("user1,3,7.000000,")
    assert row.endswith(",0,2,0,0,0,0,0,0,0,1,6.000000")
    table = " ".join(host.admit("report").out.split())
    assert "LEASED PREEMPTIBLE" in table
    assert "user1 3 7.00 6.00 - 1m 1m 2 finished, 1 preempted" in table


def test_running_dead_and_expired_leases_count_once_each(make_host, redis):
    host = make_host(3, redis)
    frozen = host.hold("frozen", "--ttl", "1s")
    host.kill_stand_ins()
    killed = host.hold("killed")
    os.killpg(killed.pid, signal.SIGKILL)
    frozen.send_signal(signal.SIGSTOP)
    until(lambda: host.states() and not redis.leases())

    def endings():
        rows = report(host, "--by", "name")["rows"]
        return {
            row["key"]: [name for name, n in row["endings"].items() for _ in range(n)]
            for row in rows
        }

    assert endings() == {"frozen": ["expired"], "killed": ["died"]}
    frozen.send_signal(signal.SIGCONT)
    until(lambda: endings()["frozen"] == ["running"])
    host.finish("frozen")
    frozen.ends()
    assert endings() == {"frozen": ["finished"], "killed": ["died"]}


def test_names_stay_text_in_a_table_and_in_a_spreadsheet(make_host, redis):
    for hours, name in enumerate(["=1+1", '@a,"b"', "a;-1", "[red]\x1b[2J\n"], 1):
        record(redis, 9, hours, name=name)
    host = make_host(1, redis)
    rows = list(csv.DictReader(io.StringIO(host.admit("report", "--by", "NAME", "--csv").out)))
    assert [row["name"] for row in rows] == [r"[red]\x1b[2J\n", "a;'-1", '\'@a,"b"', "'=1+1"]
    assert (float(rows[0]["leased_gpu_hours"]), rows[0]["active_gpu_hours"]) == (4, "")
    assert r"[red]\x1b[2J\n" in host.admit("report", "--by", "name").out


def test_who_cancelled_drained_and_changed_policy_is_recorded(make_host, redis):
    host = make_host(1, redis)
    assert "no leases since" in host.admit("report", "--since", "2020-01-31").out
    holder = host.hold("holder")
    for command in (
        f"cancel {holder.id}",
        "drain --reason fan",
        "undrain",
        "policy set max_gpus 3",
    ):
        host.admit(*command.split())
    events = [(event["action"], event["detail"]) for event in report(host)["events"]]
    assert events[0][0] == "cancel"
    assert events[1:] == [
        ("drain", "node0: fan"),
        ("undrain", "node0"),
        ("policy", "max_gpus is now 3"),
    ]
    assert host.admit("report", "--events", "--csv").out.count("\n") == 5
    assert "node0: fan" in host.admit("report").out
    assert "not a date" in host.refuses("report", "--since", "2020-31-01", status=2)
