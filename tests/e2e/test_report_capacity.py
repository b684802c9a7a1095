"""`admit report` by month and by group, and the share of the pool's capacity."""

import csv
import io
import json
import time
from datetime import datetime

import pytest
from exporter.harness import Exporter

from admit.model.usage import Usage
from admit.store.cards import Stay, note_cards, read_stays, restore_stays
from admit.store.connection import Connection
from admit.store.fleet import Fleet
from support import until
from support.history import add_lease
from support.plain import gpu

HOUR = 3600
BERLIN = "CET-1CEST,M3.5.0,M10.5.0/3"


def moment(text):
    return datetime.fromisoformat(f"2025-{text}").timestamp()


def report(host, *arguments):
    return json.loads(host.admit("report", "--json", *arguments).out)


def test_months_and_groups_add_up_and_have_their_share(make_host, redis):
    host, begins = make_host(1, redis), moment("02-01T00:00+01:00")
    host.env["TZ"] = BERLIN
    redis.client.hset(redis.keys.policy, "owners@node0", "@root")
    stays = [Stay(gpu(0).uuid, "node0", begins, time.time())]
    stays += [Stay(gpu(1).uuid, "node1", moment("04-21T00:00+02:00"), time.time())]
    restore_stays(Connection(redis.url, "default"), stays)
    start, seen = moment("03-31T12:00+02:00"), {"active_gpu_seconds": 24 * HOUR}
    busy = Usage(gpu_utilization_ratio=0.8)
    add_lease(redis, start, start + 48 * HOUR, activity=seen, user="root", usage=busy)
    start = moment("04-25T00:00+02:00")
    add_lease(redis, start, start + 60 * HOUR, cards=[1], host="node1", user="no one")
    period = "--since", "2025-01", "--until", "2025-05"

    def figures(by):
        shown = report(host, *period, "--by", by)
        keys = "key", "leased_gpu_hours", "capacity_gpu_hours", "capacity_used_ratio"
        return [
            pytest.approx([row[key] for key in keys]) for row in (*shown["rows"], shown["total"])
        ]

    total = ["total", 108, 2375, 108 / 2375]
    march = 12, 743, 12 / 743  # the clocks went forward
    months = [["2025-02", 0, 672, 0], ["2025-03", *march], ["2025-04", 96, 960, 0.1]]
    assert figures("month") == [*months, total]
    april = [["2025-04,", 60, 960, 60 / 960], ["2025-04,root", 36, 960, 36 / 960]]
    assert figures("month,group") == [["2025-03,root", *march], *april, total]
    hosts = [["node1,2025-04", 60, 240, 0.25], ["node0,2025-03", *march]]
    assert figures("host,month") == [*hosts, ["node0,2025-04", 36, 720, 0.05], total]
    alone = report(host, "--since", "2025-04", "--until", "2025-05")["total"]
    assert report(host, *period, "--by", "month")["rows"][2] | {"key": "total", "keys": {}} == alone

    table = " ".join(host.admit("report", *period, "--by", "month").out.split())
    assert "LEASED CAPACITY USED ACTIVE UTIL" in table
    assert "2025-04 2 96.00 960.00 10% 18.00 (50%) 80%" in table
    sheet = host.admit("report", *period, "--by", "month", "--csv").out
    ratios = "capacity_used_ratio", "active_ratio", "gpu_utilization_ratio"
    row = list(csv.DictReader(io.StringIO(sheet)))[2]
    assert [float(row[key]) for key in ratios] == [0.1, 0.5, 0.8]

    add_lease(redis, start, start + 61 * HOUR, cards=[7], host="node7")
    assert [row["capacity_gpu_hours"] for row in report(host, *period, "--by=month")["rows"]] == [
        *(672, 743, None)
    ]
    assert "cards of node7 had not been counted" in host.admit("report", *period, "--by=group").out


def test_an_exporter_counts_its_cards_until_its_host_is_forgotten(make_host, redis):
    host, connection = make_host(2, redis), Connection(redis.url, "default")
    exporter = Exporter(host)
    stays = until(lambda: read_stays(connection))
    note_cards(connection, "a container", host.uuids[:1])
    assert sorted((s.host, s.uuid) for s in read_stays(connection)) == [
        (host.name, uuid) for uuid in sorted(host.uuids)
    ]
    shown = report(host)
    seconds = shown["until"] - stays[0].first_seen
    assert shown["total"]["capacity_gpu_hours"] * HOUR == pytest.approx(2 * seconds)

    exporter.stop()
    Fleet(connection).forget(host.name)
    assert len({report(host)["total"]["capacity_gpu_hours"] for _ in range(2)}) == 1
    note_cards(connection, host.name, host.uuids)
    assert [bool(stay.left_at) for stay in read_stays(connection)] == [True, True, False, False]


def test_a_request_counts_the_cards_of_a_host_with_no_exporter(make_host, redis):
    host, other = make_host(4, redis), make_host(1, redis)
    host.admit("run", "--devices", 1, "true")
    shown = report(other, "--by", "month")
    stays = read_stays(Connection(redis.url, "default"))
    seconds = shown["until"] - stays[0].first_seen
    assert shown["total"]["capacity_gpu_hours"] * HOUR == pytest.approx(4 * seconds)
    assert 0 < shown["total"]["capacity_used_ratio"] < 0.25
    other.admit("forget", host.name)
    assert all(stay.left_at for stay in read_stays(Connection(redis.url, "default")))
