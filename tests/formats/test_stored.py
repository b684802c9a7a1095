"""What earlier releases stored still opens whole, and what later ones store is respected.

Each numbered folder was taken from a running pool, with its deadlines moved centuries ahead.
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
from admit.machine.machine import Machine
from admit.machine.other_folders import goes_on_in_an_outage
from admit.machine.rules import read_policy
from admit.util.users import current_user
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
