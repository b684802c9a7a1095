"""A stored calendar opens whole, from the lasting folder alone and from Redis alone."""

import json
import re
import time
from pathlib import Path

import pytest
from formats.test_stored import columns, load

from admit.claims import claim_file

SAMPLE = Path(__file__).with_name("1") / "calendar.json"
HOUR = 3600


def sample_as_of_now():
    text = SAMPLE.read_text()
    later = int(time.time()) - json.loads(text)["taken_at"]
    # Times are in seconds or milliseconds.
    return json.loads(re.sub(r"\b1798\d{6}(?=(\d{3})?\b)", lambda t: str(int(t[0]) + later), text))


@pytest.mark.parametrize("where", ["the lasting folder", "Redis"])
def test_a_calendar_opens_whole(make_host, redis, where):
    host, sample = make_host(4, redis if where == "Redis" else None), sample_as_of_now()
    if where == "Redis":
        load(redis, sample["redis"])
    else:
        host.lasting_dir.mkdir()
        for name, text in sample["files"].items():
            (host.lasting_dir / name).write_text(text)
    bookings = host.status()["bookings"]
    assert columns(bookings, "name kind user devices") == [
        ["begun", "reservation", "user1", ["0"]],
        ["firmware", "drain", "user1", ["2"]],
        ["extended", "reservation", "user2", ["0", "1"]],
    ]
    times = columns(bookings, "begins_at until")
    hours = [[round((moment - sample["taken_at"]) / HOUR) for moment in pair] for pair in times]
    assert hours == [[0, 4], [3, 5], [5, 8]]
    last_card = "free" if where == "Redis" else "drained"  # Redis has such a drain in another key
    assert host.states() == ["leased", "free", "free", last_card]
    short = host.admit(
        "run", "-n1-2", "--devices=0-1", "--time-limit=4h", "printenv", "CUDA_VISIBLE_DEVICES"
    )
    assert short.out == "1\n"
    host.admit("run", "--devices=0-2", "--max-wait=0", "true", status=75)


def test_a_booking_is_written_as_it_was_stored():
    texts = list(filter(None, json.loads(SAMPLE.read_text())["files"].values()))
    assert len(texts) == 7
    for text in texts:
        assert claim_file.parse(text.encode()).to_record() == json.loads(text)
