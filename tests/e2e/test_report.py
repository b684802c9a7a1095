import csv
import io
import json
import os
import signal
import time
from dataclasses import replace
from datetime import datetime, timedelta

import pytest

from admit.model.request import Request
from admit.store.connection import Connection
from admit.store.leases import Leases
from admit.util.users import current_user
from support import until
from support.host import job
from support.plain import gpu, holder

HOUR = 3600


def report(host, *arguments, **options):
    return json.loads(host.admit("report", "--json", *arguments, **options).out)


def record(redis, hours_ago, hours, activity=None, ended="finished", **changes):
    """A lease in the past, through the store's own code."""
    leases, start = Leases(Connection(redis.url, "default")), time.time() - hours_ago * HOUR
    claim = holder([gpu(0)], **{"started_at": start, "since": start - 60} | changes)
    leases.commit(claim, [0])
    if activity:
        redis.client.hset(redis.keys.activity, claim.id, json.dumps(activity))
    leases.release(replace(claim, ended=ended, ended_at=claim.started_at + hours * HOUR))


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


def test_periods_that_meet_add_up(make_host, redis):
    def record_between(start, end, activity=None, **changes):
        start, end = (
            datetime.fromisoformat(f"2025-{d}T00:00+00:00").timestamp() for d in (start, end)
        )
        record(redis, 0, (end - start) / HOUR, activity, started_at=start, since=start, **changes)

    def total(since, until):
        shown = report(host, "--since", since, "--until", until, env={"TZ": "UTC"})
        row = shown["total"]
        hours = [row[f"{name}_gpu_hours"] or 0 for name in ("leased", "active")]
        return shown, [*hours, row["endings"]["finished"], row["endings"]["running"]]

    host, seen = make_host(1, redis), {"active_gpu_seconds": 36 * HOUR}
    record_between("01-31", "02-03", seen)
    record_between("01-10", "02-01", weight=0.5)
    record_between("02-01", "02-02")
    record_between("03-01", "03-02")
    host.admit("drain")
    (january, first), (february, second) = total("2025-01", "2025-02"), total("2025-2", "2025-03")
    assert first == pytest.approx([24 + 22 * 12, 12, 0, 2])
    assert second == pytest.approx([48 + 24, 24, 3, 0])
    assert total("2025-01-01", "2025-03-01 0:00Z")[1] == pytest.approx([360, 36, 3, 0])
    assert (january["until"], january["events"]) == (february["since"], [])
    assert "not after --since" in host.refuses("report", "--since=1d", "--until=2d", status=2)


def test_rows_by_several_keys_and_a_row_a_lease(make_host, redis):
    for hours, user, project in (
        (4, "user1", "speech"),
        (3, "user2", "Vision"),
        (2, "user1", "Vision"),
        (0.5, "user1", "vision"),
        (1, "user1", "=a,\x1b"),
        (0.25, "user2", ""),
    ):
        record(redis, 10 - hours, hours, user=user, request=Request(project=project))
    host = make_host(1, redis)
    shown = report(host, "--by", "Project, user")
    assert (shown["by"], "leases" in shown) == ("project,user", False)
    assert shown["rows"][0]["keys"] == {"project": "Vision", "user": "user2"}
    assert [(row["key"], round(row["leased_gpu_hours"], 2)) for row in shown["rows"]] == [
        ("Vision,user2", 3),
        ("Vision,user1", 2.5),
        ("speech,user1", 4),
        ("=a,\x1b,user1", 1),
        (",user2", 0.25),
    ]
    lines = list(csv.reader(io.StringIO(host.admit("report", "--by=project,user", "--csv").out)))
    assert (lines[0][:3], lines[4][:3]) == (
        ["project", "user", "leases"],
        [r"'=a,\x1b", "user1", "1"],
    )
    table = " ".join(host.admit("report", "--by", "project,user").out.split())
    assert "- user2 1 0.25 - 1m 1m 1 finished total 6 10.75" in table

    leases = list(csv.DictReader(io.StringIO(host.admit("report", "--leases", "--csv").out)))
    assert [float(lease["leased_gpu_hours"]) for lease in leases] == [0.25, 0.5, 1, 2, 3, 4]
    start, end = (datetime.fromisoformat(leases[2][key]) for key in ("started_at", "ended_at"))
    assert (leases[2]["project"], end - start) == (r"'=a,\x1b", timedelta(hours=1))
    row = next(r for r in host.admit("report", "--leases").out.splitlines() if leases[2]["id"] in r)
    assert row.split()[1:3] + row.split()[-6:-1] == [
        "user1",
        r"=a,\x1b",
        "1",
        "1.00",
        "-",
        "1m",
        "finished",
    ]
    assert "did you mean project?" in host.refuses("report", "--by", "user,projet", status=2)


def test_a_report_says_where_its_history_begins(make_host, redis):
    host = make_host(1, redis)
    assert report(host)["history_begins"] is None
    begins = round(time.time()) - 30 * 24 * HOUR
    redis.client.xadd(redis.keys.history, {"later-kind": 1}, id=f"{begins}000-0")
    assert report(host)["history_begins"] == begins
    note = f"history begins {datetime.fromtimestamp(begins):%F %R}"
    assert note in host.admit("report", "--since", "180d").out
    assert note in host.admit("report", "--since", "180d", "--csv").err
    assert "history" not in host.admit("report", "--since", "29d").out


def test_a_long_history_is_shortened_only_by_force(make_host, redis):
    host, begins = make_host(1, redis), round(time.time()) - 200 * 24 * HOUR
    act = json.dumps({"user": "user1", "action": "drain", "detail": ""})
    redis.client.hset(redis.keys.policy, "admins", current_user())
    with redis.client.pipeline() as entries:
        for number in range(2500):
            entries.xadd(redis.keys.history, {"act": act}, id=f"{begins}000-{number}")
        entries.execute()
    host.admit("policy", "set", "keep_history", "400d", "--force")
    host.admit("run", "true")
    shown = report(host, "--since", "300d")
    assert (shown["history_begins"], len(shown["events"]), shown["total"]["leases"]) == (
        begins,
        2501,
        1,
    )

    assert "write 186d" in host.refuses("policy", "set", "keep_history", "6m", status=2)
    assert "add --force" in host.refuses("policy", "set", "keep_history", "90d")
    assert "is deleted" in host.admit("policy", "set", "keep_history", "90d", "--force").err
    assert len(report(host, "--since", "300d")["events"]) == 2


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
        ("policy", f"admins is now {current_user()}"),
        ("policy", "max_gpus is now 3"),
    ]
    assert host.admit("report", "--events", "--csv").out.count("\n") == 6
    assert "node0: fan" in host.admit("report").out
    assert "not a date" in host.refuses("report", "--since", "2020-31-01", status=2)
