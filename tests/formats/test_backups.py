"""A backup that an earlier release wrote is restored whole. The sample is of a running pool."""

import gzip
import json
import re
import time
from pathlib import Path

from support.host import playing

SAMPLE = Path(__file__).with_name("1") / "pool.backup"


def test_a_backup(make_host, redis):
    host = make_host(1, redis)
    host.env |= playing("user1")
    text = gzip.decompress(SAMPLE.read_bytes()).decode()
    # Its job and its sweep are moved to the present, or after 90 days they would be left out.
    text = re.sub(r'(?<="changed_at":)[\d.]+|(?<="heard_at":)[\d.]+', str(time.time()), text)
    text = text.replace('{"kind":"end"}', '{"kind":"of a later release"}\n{"kind":"end"}')
    (host.folder / "file").write_bytes(gzip.compress(text.encode()))
    host.admit("restore", "file")

    def shown(command):
        return json.loads(host.admit(*command.split(), "--json").out)

    report = shown("report --leases --since 2020-01")
    assert [(lease["name"], lease["ending"]) for lease in report["leases"]] == [
        *[("done", "finished"), ("submitted", "finished")],
        *[("lr", "finished"), ("lr", "failed"), ("kept", "expired")],
    ]
    assert len(report["events"]) == 7
    assert report["total"]["capacity_used_ratio"] > 0
    policy = shown("policy show")
    assert (policy["max_gpus"], policy["admins"]) == (3, ["user1"])
    assert [(job["name"], job["state"]) for job in shown("jobs")["jobs"]] == [("submitted", "done")]
    assert [trial["state"] for trial in shown("status --sweep lr")["trials"]] == ["done", "failed"]
