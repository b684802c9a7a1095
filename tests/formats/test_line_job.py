"""A job that 0.8.0 made of a line of `admit submit --file` opens whole, and means the same."""

import json
from pathlib import Path

from admit.batch.records.job_words import words_of
from admit.model.job import JobRecord
from admit.util import records

STORED = json.loads((Path(__file__).with_name("1") / "line_job.json").read_text())


def test_no_key_is_lost_and_its_placeholders_are_filled_in():
    job = records.from_record(JobRecord, STORED)
    assert {"format": 1} | records.to_record(job) == STORED
    lease = {"ADMIT_GPU_COUNT": "2", "ADMIT_PORT": "4000"}
    assert words_of(job, lease)[-1] == 'echo 0 0,1 "{gpu}"'
