"""What `admit retry` and `admit update` make of a job."""

from dataclasses import replace

import pytest

from admit.batch.commands.changes import Changes, changed, in_words, parse_changes
from admit.batch.commands.control import Update, updated
from admit.cli.options import flag_for
from admit.errors import BadRequest
from admit.model.job import JobRecord
from admit.model.request import parse_request
from admit.util import records
from admit.util.moments import Begin

NOW = 1000.0


def job_with(n=1, **options):
    request = parse_request(n=n or None, **{"name": "mine"} | options)
    return JobRecord("a" * 12, "me", 1.0, ("python", "t.py"), "/", 0o22, request, "here", n != 0)


def typing(unset=(), **typed):
    changes = parse_changes(flag_for, typed, unset)
    assert records.from_text(Changes, records.to_text(changes)) == changes, "as a host gets it"
    return changes


@pytest.mark.parametrize(
    ("before", "typed", "after"),
    [
        ({"n": 2, "project": "p"}, {"min_mem": "80G"}, {"n": 2, "project": "p", "min_mem": "80G"}),
        ({"n": 2}, {"share": "10G"}, {"n": 2, "share": "10G"}),
        ({"n": "1-4", "priority": "low"}, {"priority": "NORMAL"}, {"n": "1-4"}),
        ({"n": 2, "model": "A100"}, {"n": " 0"}, {"n": 0, "model": "A100"}),
        ({"n": 0, "model": "A100"}, {"n": "all"}, {"n": "all", "model": "A100"}),
        ({"n": 0}, {"time_limit": "1h"}, {"n": 0, "time_limit": "1h"}),
        ({"exclude": "0,3"}, {"devices": ("0-1",)}, {"exclude": "3", "devices": "0,1"}),
        ({"share": "1G", "preemptible": True}, {"unset": ["Share, --preemptible"]}, {}),
        ({"n": 0, "min_mem": "8G", "max_wait": 0}, {"unset": ["min_mem", "no-wait", "n"]}, {}),
        ({"time_limit": "1h", "devices": "0"}, {"time_limit": "None", "devices": ("none",)}, {}),
        ({"mig": "any"}, {"mig": None}, {}),
        ({}, {"name": "none"}, {"name": "none"}),
        ({}, {"unset": ["name"]}, {"name": "t.py"}),
    ],
)
def test_only_what_is_typed_changes(before, typed, after):
    assert changed(job_with(**before), typing(**typed)) == job_with(**after)


@pytest.mark.parametrize(
    ("before", "typed", "complaint"),
    [
        ({"n": 0}, {"min_mem": "8G"}, "add -n 1"),
        ({}, {"n": "0", "share": "1G"}, "--share is of no use"),
        ({}, {"share": "1G", "unset": ["share"]}, "both given and unset"),
        ({}, {"unset": ["min-men"]}, "did you mean min-mem"),
        ({}, {"unset": ["begin"]}, "--begin now"),
        ({}, {"unset": [""]}, "not a request option"),
        ({}, {"min_mem": "80"}, "--min-mem: '80' needs a unit"),
        ({}, {"n": "none"}, "not a count"),
        ({}, {"min_men": None}, "did you mean min_mem"),
    ],
)
def test_a_change_that_makes_no_sense_is_refused(before, typed, complaint):
    with pytest.raises(BadRequest, match=complaint):
        changed(job_with(**before), typing(**typed))


@pytest.mark.parametrize(
    ("before", "typed", "goes_back"),
    [
        ({}, {"priority": "high", "time_limit": "9d", "name": "x", "exclude": "1"}, False),
        ({"n": 4}, {"n": "2"}, False),
        ({"n": "all"}, {"n": "1-4"}, False),
        ({}, {"n": "0"}, False),
        ({}, {"share": "5G", "preemptible": True}, False),
        ({"share": "9G"}, {"share": "5G"}, False),
        ({"model": "H100", "min_mem": "80G"}, {"model": None, "min_mem": "40G"}, False),
        ({"devices": "0"}, {"devices": "0,1"}, False),
        ({"mig": "1g.10gb"}, {"mig": "any"}, False),
        ({}, {"n": "2"}, True),
        ({}, {"n": "1-all"}, True),
        ({"n": 0}, {"n": "1"}, True),
        ({"share": "5G"}, {"share": "9G"}, True),
        ({"share": "5G"}, {"share": "90%"}, True),
        ({"share": "5G"}, {"share": None}, True),
        ({"mig": "any"}, {"mig": None}, True),
        ({}, {"min_mem": "80G"}, True),
        ({"model": "T4"}, {"model": "H100"}, True),
        ({"devices": "0"}, {"devices": "1"}, True),
        ({"preemptible": True}, {"preemptible": None}, True),
    ],
)
def test_a_job_that_asks_for_more_waits_from_now(before, typed, goes_back):
    job, went_back = updated(job_with(**before), Update(typing(**typed)), NOW)
    assert (went_back, job.begin_at) == (goes_back, NOW if goes_back else None)


@pytest.mark.parametrize(
    ("held_until", "begin", "counts_from"),
    [
        (5000, Begin(990, 0), NOW),
        (5000, Begin(990), NOW),
        (None, Begin(990, 0), None),
        (500, Begin(990, 0), 500),
        (None, Begin(7, 60), NOW + 60),
        (5000, Begin(2000), 2000),
    ],
)
def test_time_for_which_a_job_was_held_earns_it_no_place(held_until, begin, counts_from):
    job = replace(job_with(), begin_at=held_until)
    assert updated(job, Update.of(Changes(), False, begin), NOW)[0].begin_at == counts_from


def test_a_changed_request_is_said_as_it_would_be_typed():
    job = job_with(2, share="10G", model="RTX 4090", devices="0-1", time_limit="90m")
    flags = "--devices 0,1 --model 'RTX 4090' --share 10G --time-limit 1h30m"
    assert in_words(job.request, job.needs_gpu) == f"2 GPUs, with {flags}"
