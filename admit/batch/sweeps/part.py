"""Reading, in a part's own process, what it is to run."""

import os
import sys
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from admit.batch.records.folder import JobFolder
from admit.batch.records.spool import Spool
from admit.batch.sweeps.spec import SweepSpec
from admit.errors import AdmitError
from admit.machine.machine import Machine
from admit.model.job import JOB_VARIABLE, JobRecord
from admit.model.request import Request
from admit.settings import Settings, load_settings
from admit.sweep.options import Part
from admit.util import records
from admit.util.portable_text import native


class Orders(NamedTuple):
    settings: Settings
    request: Request
    spec: SweepSpec
    part: Part
    job: JobRecord


def read_orders(spool_path: Path) -> Orders:
    """From the job's record in this spool, and from stdin."""
    spool = Spool.load(spool_path)
    job = spool.record(os.environ.get(JOB_VARIABLE, "")) if spool else None
    spec = records.from_text(SweepSpec, sys.stdin.buffer.read()) if job else None
    if not (spool and job and job.sweep and spec and spec.ticket):
        raise AdmitError("this is no part of a sweep", "use `admit sweep --detach`")
    # The spool has what the submission's flags set, which its environment lacks.
    given = {name.removeprefix("ADMIT_").lower(): text for name, text in spool.variables.items()}
    flags = {key: text for key, text in given.items() if text or key == "redis_url"}
    flags["host"] = spool.host  # its journal and its ticket have the name that it was queued under
    flags |= {"on_start": native(job.on_start or ""), "on_end": native(job.on_end or "")}
    settings = load_settings(**flags | {"on_outage": "wait"})  # nobody is there to see it fail
    folder, job_id = JobFolder(settings), job.id
    is_resumed = os.environ.get("ADMIT_ATTEMPT", "1") != "1"
    part = Part(spec.ticket, is_resumed, lambda: not folder.is_cancelled(job_id))
    return Orders(settings, job.sweep.request, spec, part, _with_what_was_written(settings, job))


def _with_what_was_written(settings: Settings, part: JobRecord) -> JobRecord:
    """The part, with a snapshot that lets its trials read what the jobs before it have written.

    Its attempt has that too, but after a resumption also counts all config as the part's own.
    """
    if not (part.after and part.snapshot):
        return part
    from admit.batch.records.lookup import JobLookup
    from admit.batch.sweeps.held import passed_on

    with Machine(settings) as machine:
        lookup = JobLookup(machine)
        if (names := passed_on(lookup, [dependency.id for dependency in part.after])) is None:
            attempt = lookup.folder.latest_attempt(part.id)
            names = attempt.written or () if attempt else ()
    snapshot = replace(part.snapshot, passed_on=tuple(sorted({*part.snapshot.passed_on, *names})))
    return replace(part, snapshot=snapshot)
