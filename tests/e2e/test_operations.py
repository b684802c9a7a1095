"""The commands of docs/lab/operations.md and reports.md, run as they are written."""

import json
import re

import pytest

from support import free_port, until
from support.host import playing
from support.manual import examples, text_of

pytestmark = pytest.mark.soak

PAGE = "docs/lab/operations.md"
BACKUP_AND_RESTORE, USER_LEAVES = (code for _, code in examples(PAGE))


def shell(host, code):
    process = host.spawn("bash", "-ec", code)
    assert process.ends() == 0, (code, process.out, process.err)


def max_gpus(host):
    return json.loads(host.admit("policy", "show", "--json").out)["max_gpus"]


def test_a_backup_and_reports_of_admit_server(host):
    del host.env["ADMIT_REDIS_URL"]  # the config file decides
    host.admit("server", "--detach", "--listen", free_port())
    try:
        host.admit("run", "true")
        shell(host, BACKUP_AND_RESTORE)
        for _, code in examples("docs/lab/reports.md"):
            shell(host, code)
        assert json.loads(host.admit("report", "--json").out)["total"]["leases"] == 1
    finally:
        host.admit("server", "--stop")


def test_an_rdb_file_becomes_a_backup(make_host, redis):
    host = make_host(1, redis)
    host.admit("policy", "set", "max_gpus", 3)
    (host.folder / "dump.rdb").write_bytes(redis.snapshot())
    redis.client.flushall()
    start, back_up = re.findall(r"`([^`\n]*\$PWD/socket[^`\n]*)`", text_of(PAGE))
    spare = host.spawn("bash", "-c", f"exec {start}")
    until(lambda: "ready to accept" in spare.out.lower())
    shell(host, back_up)
    host.admit("restore", "pool.backup")
    assert max_gpus(host) == 3


def test_a_user_who_leaves(make_host, redis):
    host = make_host(1, redis)
    host.env |= playing("admin")
    host.admit("policy", "set", "max_gpus", 2, "--user", "ci")
    host.admit("reserve", env=playing("ci"))
    shell(host, USER_LEAVES)
    assert host.states() == ["free"]
