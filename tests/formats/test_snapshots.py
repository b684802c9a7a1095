"""A snapshot that 0.4.0 stored, and the records that name it, still open whole."""

import json
from pathlib import Path

from admit.model.job import Attempt, JobInput, JobRecord
from admit.model.sweep import TrialAttempt
from admit.snapshot.store import CodeStore
from admit.sweep.state.kept import KeptEnvironment, KeptSnapshot
from admit.util import records
from support.project import Project, Submission

SAMPLE = json.loads((Path(__file__).with_name("1") / "snapshots.json").read_text())
KINDS = {"job": JobRecord, "input": JobInput, "attempt": Attempt, "trial": TrialAttempt}
KINDS |= {"code": KeptSnapshot, "environment": KeptEnvironment}


def test_no_key_is_lost():
    for key, kind in KINDS.items():
        stored = {name: value for name, value in SAMPLE[key].items() if name != "format"}
        assert records.to_record(records.from_record(kind, stored)) == stored


def test_it_still_runs(scratch):
    job = Submission(Project(scratch / "project", {"model.py": ""}), ["python", "train.py"])
    Project(CodeStore(job.settings).path, SAMPLE["store"], git=False)
    job.snapshot = records.from_record(JobRecord, SAMPLE["job"]).snapshot
    assert job.run().out == "old old"
