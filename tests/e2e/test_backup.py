"""`admit backup` and `admit restore`, with only the rights of the pool's URL."""

import gzip
import json
import time
from urllib.parse import urlsplit

import pytest
from exporter.harness import Exporter
from monitoring.prometheus import series

from admit.demo.prometheus import prometheus_command
from admit.demo.sandbox import free_address
from support import until
from support.acl import denials, redis_under_shipped_acl
from support.history import add_lease
from support.host import playing
from support.submitting import becomes, jobs, submit, submit_held


@pytest.fixture
def redis(make_redis):
    server = redis_under_shipped_acl(make_redis)
    yield server
    assert denials(server) == set()


def shown(host, *command, **options):
    return json.loads(host.admit(*command, "--json", **options).out)


def endings(host):
    return sorted((x["name"], x["ending"]) for x in shown(host, "report", "--leases")["leases"])


def everything(redis):
    return {key: redis.client.dump(key) for key in redis.client.keys("*")}


def test_a_restore_under_running_and_queued_jobs(make_lab, redis, no_runner_crashes):
    lab = make_lab(gpus=2)
    (one, two), login = lab.hosts, lab.login
    for host in lab.hosts:
        host.env["ADMIT_TTL"] = "12s"
    targets = [Exporter(host).url.removeprefix("http://") for host in lab.hosts]
    one.spawn(*prometheus_command(one.folder, prometheus := free_address(), targets))

    def alerts():
        """Pending or firing, by rules that have read scrapes from after this call."""
        read_at = 'host:admit_metrics:latest{metric="admit_lease_info",name="running"}'
        for _ in range(2):
            now = time.time()
            until(lambda now=now: series(prometheus, f"timestamp({read_at}) > {now}"))
        return [labels["alertname"] for labels, _ in series(prometheus, "ALERTS")]

    login.admit("policy", "set", "max_gpus", 8)
    one.admit("wait", before := submit(one, "--name", "before", "true"))
    one.admit("sweep", "--name", "swept", "--count", 1, "true")
    running = one.hold("running")
    one.admit("reserve", "--name", "released", env=playing("user1"))
    two.admit("drain", "--devices", 1)
    ended = two.hold("ended")
    started = submit_held(login, "started", "--on", "any", ledger=two.ledger)
    login.admit("backup", file := login.folder / "pool.backup")
    assert file.stat().st_mode & 0o777 == 0o600
    assert urlsplit(redis.url).password.encode() not in gzip.decompress(file.read_bytes())

    two.finish("ended")
    assert ended.ends() == 0
    becomes(login, started, "running")
    two.admit("undrain")
    also_running = two.hold("also running")
    waiting = one.wait_in_line("waiting")
    one.admit("release", env=playing("user1"))
    one.running("waiting")
    queued = submit_held(login, "queued", "--on", "any", ledger=two.ledger)
    login.admit("policy", "set", "max_gpus", 9)
    leases, history = redis.leases(), endings(login)

    assert "max_gpus is now 8, and was 9" in login.admit("restore", file).err
    assert (redis.leases(), endings(login), alerts()) == (leases, history, [])

    redis.client.flushall()
    said = login.admit("restore", file).err
    assert "1 finished job and 1 sweep" in said
    assert "reports lack what ended between" in said
    assert "0 entries of history, 0 finished jobs and 0 sweeps" in login.admit("restore", file).err
    until(lambda: redis.leases() == leases)
    until(lambda: not alerts())
    assert series(prometheus, 'count_over_time(ALERTS{alertstate="firing"}[10m])') == []
    assert (one.states(), two.states()) == (["leased"] * 2, ["leased"] * 2)
    assert shown(login, "policy", "show")["max_gpus"] == 8
    assert jobs(login, before)[0]["state"] == "done"
    assert shown(login, "status", "--sweep", "swept")["state"] == "finished"

    two.finish("started", "queued", "also running")
    login.admit("wait", started, queued)
    until(lambda: not one.scan().waiters)  # or its copy of the job would hold a card for a moment
    one.finish("running", "waiting")
    assert [process.ends() for process in (running, waiting, also_running)] == [0, 0, 0]
    tags = [run.tag for host in lab.hosts for run in host.ledger.runs()]
    assert (tags.count("started"), tags.count("queued")) == (1, 1)
    finished = "also running", "before", "queued", "running", "started", "swept", "waiting"
    lost = [("ended", "expired"), ("released", "expired")]  # with their hours up to the backup
    assert endings(login) == sorted([(name, "finished") for name in finished] + lost)


def test_a_pool_moves_to_a_new_redis_and_leaves_other_namespaces(make_host, make_redis, redis):
    host, now = make_host(1, redis), time.time()
    host.env |= playing("admin")
    add_lease(redis, now - 7200, now - 3600)
    host.admit("policy", "set", "weight", 2, "--user", "user1")
    host.admit("backup", "pool.backup", env=playing("user1"))
    new = make_redis()
    host.env["ADMIT_REDIS_URL"] = new.url
    host.admit("policy", "set", "max_gpus", 1, "--namespace", "other")
    other = everything(new)

    assert "`admit restore` it first" in host.refuses("backup", "pool.backup")
    host.admit("restore", "pool.backup")
    assert other.items() < everything(new).items()
    report = shown(host, "report")
    assert report["total"]["leased_gpu_hours"] == pytest.approx(1)
    assert [event["action"] for event in report["events"]] == ["policy", "policy", "restore"]
    assert "history was lost from" in host.admit("report").out
    assert "ask admin" in host.refuses("restore", "pool.backup", env=playing("user1"))
    host.admit("backup", "pool.backup")


def test_a_bad_file_changes_nothing(make_host, redis):
    host = make_host(1, redis)
    for second in range(1, 200):
        add_lease(redis, second, second + 1)
    host.admit("backup", "good")
    good = (host.folder / "good").read_bytes()
    lines = gzip.decompress(good).splitlines(keepends=True)
    redis.client.flushall()

    def packed(*parts):
        return gzip.compress(b"".join(parts))

    for data, words in (
        (b"", "is not a backup"),
        (packed(b"a,b\n"), "is not a backup"),
        (b"REDIS0011\xfa", "Redis's own snapshots"),
        (good[:-4], "is cut short"),
        (packed(*lines[:-1]), "is cut short"),
        (good[:-8] + bytes([good[-8] ^ 1]) + good[-7:], "is damaged"),
        (packed(*lines[:-1], b'{"kind":"past","ms":1,"fields":["a","b"]}\n', lines[-1]), "damaged"),
        (packed(lines[0].replace(b'"format":1', b'"format":2'), *lines[1:]), "upgrade admit"),
        (packed(lines[0].replace(b"default", b"other"), *lines[1:]), "--namespace"),
    ):
        (host.folder / "bad").write_bytes(data)
        assert words in host.refuses("restore", "bad", status=2)
    assert "No such file" in host.refuses("restore", "missing", status=2)
    assert redis.client.keys() == []

    (notes := host.folder / "notes").write_text("mine")
    assert "delete it first" in host.refuses("backup", notes, status=2)
    assert "not a plain file" in host.refuses("backup", host.folder, status=2)
    assert "there is no folder" in host.refuses("backup", "unmounted/file", status=2)
    assert notes.read_text() == "mine"
