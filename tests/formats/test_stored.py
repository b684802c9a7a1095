"""What earlier releases stored still opens whole, and what later ones store is respected.

Each sample was taken from a running pool. Its deadlines are moved ahead, then or as it loads.
"""

import contextlib
import fcntl
import json
import re
import shutil
import time
from pathlib import Path

import pytest

from admit import settings
from admit.claims import claim_file
from admit.machine.machine import Machine
from admit.machine.other_folders import goes_on_in_an_outage
from admit.machine.rules import read_policy
from admit.util.users import current_user
from support.host import playing
from support.submitting import jobs

SAMPLES = Path(__file__).with_name("1")
HELD = [
    ("leased", ["job", "nested"]),
    ("leased", ["share"]),
    ("leased", ["reservation"]),
    ("drained", []),
]


def holders(status):
    devices = status["hosts"][0]["devices"]
    return [(d["state"], [lease["name"] for lease in d["leases"]]) for d in devices]


def test_claim_files(make_host):
    host = make_host(4)
    shutil.copytree(SAMPLES / "claims", host.lock_dir)
    with contextlib.ExitStack() as stack:
        for path in host.lock_dir.iterdir():
            fcntl.flock(stack.enter_context(path.open()), fcntl.LOCK_EX)
        status = host.status()
    assert holders(status) == HELD
    assert [(w["name"], w["wants"]) for w in status["queue"]] == [("waiter", "2 or more GPUs")]
    devices = status["hosts"][0]["devices"]
    assert devices[1]["leases"][0]["share_bytes"] == (81559 - 479) * 2**20 // 4
    assert devices[3]["reason"] == "drained by user1: fan"
    assert host.states() == ["free", "free", "leased", "drained"]


def test_what_a_host_remembers(host):
    shutil.copytree(SAMPLES / "remembered", host.lock_dir, copy_function=shutil.copy)
    with Machine(host.settings()) as machine:
        assert read_policy(machine).values == {"admins": "user1", "max_reserve": "28800.0"}
        assert not goes_on_in_an_outage(machine, ["GPU-0000abcd"])
        assert goes_on_in_an_outage(machine, ["GPU-0001abcd"])


def load(redis, keys):
    writers = {
        "string": redis.client.set,
        "hash": lambda key, fields: redis.client.hset(key, mapping=fields),
        "zset": redis.client.zadd,
        "stream": lambda key, entries: [redis.client.xadd(key, e, id) for id, e in entries.items()],
    }
    for key, typed in keys.items():
        ((kind, value),) = typed.items()
        writers[kind](key, value)


def test_submitted_jobs(make_host, redis):
    """The sample is of a host that went down. Words in capitals stand for its paths and user."""
    host, user = make_host(1), current_user()
    root, began = host.folder / f"state/jobs-{user}", int(time.time()) - 120
    text = (SAMPLES / "jobs.json").read_text().replace("USER", user)
    # Its times move up to a minute ago, since old jobs are deleted. Some are in milliseconds.
    text = re.sub(r"17983214(\d\d)", lambda time_: str(began + int(time_[1])), text)
    sample = json.loads(text.replace("JOBS", str(root)).replace("FOLDER", str(host.folder)))
    load(redis, sample["redis"])
    listed = jobs(make_host(1, redis))
    assert [job["state"] for job in listed] == ["done", "running", "queued", "cancelled"]

    root.mkdir(0o700, parents=True)
    for name, text in sample["files"].items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    host.admit("wait", "queued")
    states = [(job["state"], job["attempt"]) for job in jobs(host)]
    assert states == [("done", 2), ("lost", 1), ("done", 1), ("cancelled", 0)]
    assert host.admit("logs", "queued").out == "kept\n"


def load_whole_host(host, redis):
    """Put back a host of version 0.2.0 as of now. Returns what that version's commands showed."""
    text = (SAMPLES / "whole_host.json").read_text()
    later = int(time.time()) - json.loads(text)["taken_at"]
    # Times are in seconds or milliseconds, and one lease is 200 days older than the rest.
    text = re.sub(r"\b(17987|17814)\d{5}(?=(\d{3})?\b)", lambda t: str(int(t[0]) + later), text)
    text = re.sub(r',\\"booted_at\\":[\d.]+', "", text)  # else the move is a step of the clock
    sample = json.loads(text.replace("FOLDER", str(host.folder)).replace("SERVER", redis.url))
    load(redis, sample["redis"])
    for name, text in sample["files"].items():
        (host.folder / name).parent.mkdir(0o700, parents=True, exist_ok=True)
        (host.folder / name).write_text(text)
    host.env |= playing("user1")
    return sample["shown"]


def columns(rows, keys):
    return [[row[key] for key in keys.split()] for row in rows]


def test_a_whole_host_shows_what_it_showed_and_goes_on(make_host, redis):
    host = make_host(4, redis)
    shown = load_whole_host(host, redis)

    def now(command):
        return json.loads(host.admit(*command.split(), "--json").out)

    with contextlib.ExitStack() as running:
        for path in (*host.lock_dir.glob("*.hold"), *host.lock_dir.glob("*.wait")):
            fcntl.flock(running.enter_context(path.open()), fcntl.LOCK_EX)
        (runner_lock,) = host.lock_dir.glob("*.lock")
        runner_lock.write_text('{"version": "99"}')  # so that no command starts a runner yet
        fcntl.flock(running.enter_context(runner_lock.open()), fcntl.LOCK_EX)
        status, report = now("status"), now(command := "report --leases --since=300d")
        host.refuses("run", "--max-wait", 0, "--devices", "0-3", "true", status=75)
    assert holders(status) == holders(shown["status"])
    waiters = "id user name wants priority count job"
    assert columns(status["queue"], waiters) == columns(shown["status"]["queue"], waiters)
    assert columns(status["drains"], "devices reason") == [[["3"], "fan"]]
    leases = "id user project name host kind gpus ending preemptible job sweep"
    assert columns(report["leases"], leases) == columns(shown[command]["leases"], leases)
    assert {"vision", "speech", 'é "x"'} == {lease["project"] for lease in report["leases"]} - {""}
    events = "user action detail"
    assert columns(report["events"], events) == columns(shown[command]["events"], events)
    assert report["history_begins"] == pytest.approx(shown[command]["history_begins"])
    rules = {key: value for key, value in shown["policy show"].items() if key != "recent_use"}
    assert {key: value for key, value in now("policy show").items() if key in rules} == rules
    trials = "trial values state result command attempt exit_status log"
    assert columns(now("results s")["trials"], trials) == columns(
        shown["results s"]["trials"], trials
    )

    # Its processes have now gone, as in a reboot, and their leases have lapsed.
    shutil.rmtree(host.lock_dir)
    redis.client.delete(*redis.live_keys())
    host.admit("wait", "queued", "sweep/later")
    listed, keys = jobs(host), "id name state reason command exit_status attempt log"
    assert columns(listed[:3], keys) == columns(shown["jobs"]["jobs"][:3], keys)
    assert host.admit("logs", "done").out.endswith("attempt 2\n")
    assert host.admit("logs", "queued").out == "kept\n"
    assert now("results later")["counts"]["done"] == 2
    (host.folder / "mended").touch()
    host.admit("sweep", "--resume", "s", "--retry-failed")
    assert [trial["result"]["loss"] for trial in now("results s")["trials"]] == [1, 2, 3]


def test_a_claim_is_written_as_it_was_stored():
    files = json.loads((SAMPLES / "whole_host.json").read_text())["files"]
    texts = [text for name, text in files.items() if name.endswith((".hold", ".wait"))]
    assert len(texts) == 7
    for text in texts:
        stored = {}
        for line in filter(None, text.split("\n")):
            stored |= json.loads(line)
        stored.pop("knows_fair_share", None)
        stored = {key: value for key, value in stored.items() if value is not None}
        assert claim_file.parse(text.encode()).to_record() == stored


def test_redis_records(make_host, redis):
    load(redis, json.loads((SAMPLES / "redis.json").read_text()))
    host = make_host(4, redis)
    everywhere = host.status("--all")
    assert holders(host.status()) == holders(everywhere) == HELD
    assert [waiter["name"] for waiter in everywhere["queue"]] == ["waiter"]
    assert "H100" in everywhere["hosts"][0]["devices"][0]["name"]

    policy = json.loads(host.admit("policy", "show", "--json").out)
    assert (policy["max_gpus"], policy["hold_after"], policy["admins"]) == (8, 300, ["user1"])
    assert policy["users"]["user1"]["max_gpus"] is None
    report = json.loads(host.admit("report", "--json", "--by=name", "--since=2026-01-01").out)
    (done,) = [row for row in report["rows"] if row["key"] == "done"]
    assert done["endings"]["finished"] == 1
    assert 0 < done["active_gpu_hours"] <= done["leased_gpu_hours"]
    assert [event["action"] for event in report["events"]] == ["policy"] * 4 + ["drain"]


def test_recent_use(make_host, redis):
    sample, alone = json.loads((SAMPLES / "recent_use.json").read_text()), make_host(1)
    load(redis, sample["redis"])
    alone.lock_dir.mkdir()
    (alone.lock_dir / "000000000000.use").write_text(sample["standing"])
    for host, user in (alone, current_user()), (make_host(1, redis), "user1"):
        shown = json.loads(host.admit("policy", "show", "--json").out)
        assert shown["recent_use"] == [{"user": user, "gpu_seconds": 4.06, "weight": 2}]
    assert (shown["half_life"], shown["promote_after"]) == (2 * 86400, None)


def test_the_config_file(monkeypatch, tmp_path):
    monkeypatch.setattr(settings, "SYSTEM_CONFIG", SAMPLES / "config.toml")
    monkeypatch.setattr("os.environ", {"XDG_CONFIG_HOME": str(tmp_path)})
    assert settings.load_settings() == settings.Settings(
        redis_url="redis://:example@127.0.0.1:19379/0",
        lock_dir=Path("/var/lock/admit"),
        host="node0",
        ttl=60,
        namespace="lab",
        on_outage="wait",
        state_dir=Path("/scratch/admit"),
        driver_timeout=20,
        simulate="4",
    )


def test_the_config_keys_of_version_0_2(monkeypatch, tmp_path):
    monkeypatch.setattr(settings, "SYSTEM_CONFIG", SAMPLES / "config-0.2.toml")
    monkeypatch.setattr("os.environ", {"XDG_CONFIG_HOME": str(tmp_path)})
    read = settings.load_settings(pytest.fail)
    assert (read.half_life, read.max_used.amount, read.ignore_processes) == ("2d", 2**31, ("Xorg",))
    assert (read.hosts, read.on) == (("node1", "user1@node2"), ("any",))
    assert (read.ssh, read.remote_admit) == ("ssh -p 2222", "/opt/admit/bin/admit")
    assert (read.on_start, read.on_end) == ("echo began", "echo ended")


@pytest.mark.parametrize("where", ["the folder", "Redis"])
def test_a_record_from_a_later_release_is_held(make_host, redis, where):
    host, claim_id = make_host(2, redis), "0123456789ab"
    uuid = host.uuids[0]
    record = json.dumps(
        {"format": 99, "id": claim_id, "devices": [uuid], "request": "new", "kind": 7}
    )
    host.lock_dir.mkdir()
    with (host.lock_dir / f"{claim_id}.later.hold").open("w") as file:
        if where == "the folder":
            print(record, file=file, flush=True)
            fcntl.flock(file, fcntl.LOCK_EX)
        else:
            redis.client.set(redis.keys.lease(uuid), claim_id)
            redis.client.hset(redis.keys.claims, claim_id, record)
        assert host.admit("run", "-n", "1-2", "printenv", "CUDA_VISIBLE_DEVICES").out == "1\n"
