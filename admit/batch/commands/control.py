"""`admit update`: changing a queued job."""

from dataclasses import replace
from typing import Any

from admit.batch.hosts import launch, ssh
from admit.batch.hosts.intake import check_change
from admit.batch.records.lookup import FoundJob, JobLookup
from admit.errors import AdmitError, BadRequest
from admit.machine.rules import read_policy
from admit.model.job import QUEUED
from admit.model.request import parse_request
from admit.util import records
from admit.util.users import current_user

UPDATABLE = "priority", "time_limit", "live"


def parse_changes(**typed: object) -> dict[str, Any]:
    live = {"live": True} if typed.pop("live", None) else {}
    given = {key: value for key, value in typed.items() if value is not None}
    if not given and not live:
        raise BadRequest("there is nothing to change", "give --priority, --time-limit or --live")
    request = parse_request(lambda key: f"--{key.replace('_', '-')}", **given)
    return {key: getattr(request, key) for key in given} | live


def update(lookup: JobLookup, job: FoundJob, changes: dict[str, Any]) -> None:
    """Change a queued job, on each host that has it."""
    _require_queued(job)
    if changes.get("priority") == "high":
        policy = read_policy(lookup.machine)
        if not policy.trusts(current_user()):
            raise AdmitError(f"only {', '.join(policy.admins)} may use --priority high", "ask one")
    far = [host for host in job.summary.keepers if not lookup.is_here(host)]
    addresses = [lookup.require_address(host, job, f"update {job.id} ...") for host in far]

    def on_the_others(**more: object) -> list[records.Record | AdmitError]:
        settings, terms = lookup.machine.settings, {"job": job.id, "changes": changes, **more}
        return ssh.on_each(lambda to: ssh.ask(settings, to, "update", **terms), addresses)

    update_here(lookup, job.id, changes, only_check=True)
    replies = on_the_others(only_check=True)
    for refusal in replies:
        if isinstance(refusal, ssh.Refusal):
            raise AdmitError(f"{job.id} is unchanged: {refusal.cause}", refusal.fix)
    addresses = [
        to for to, reply in zip(addresses, replies, strict=True) if isinstance(reply, dict)
    ]
    update_here(lookup, job.id, changes)
    failures = [reply for reply in replies + on_the_others() if isinstance(reply, AdmitError)]
    _require_queued(lookup.read([job.id])[job.id])  # it may have started meanwhile
    if failures:
        raise AdmitError(f"{job.id} is unchanged on {failures[0].cause}", failures[0].fix)


def update_here(
    lookup: JobLookup, job_id: str, changes: dict[str, Any], only_check: bool = False
) -> None:
    for spool in lookup.folder.spools_here:
        if record := spool.record(job_id):
            if changes.get("live"):
                record = replace(record, snapshot=None, live=True, may_be_held=False)
            of_request = {key: value for key, value in changes.items() if key != "live"}
            record = replace(record, request=replace(record.request, **of_request))
            if not only_check:
                spool.change(record)
            if spool.is_open(job_id) and only_check:
                check_change(lookup.machine, record, spool.input(job_id))
            elif spool.is_open(job_id):
                spool.poke(job_id)
                launch.wake(spool, lookup.machine.say)


def _require_queued(job: FoundJob) -> None:
    if (state := "starting" if job.is_starting else job.state) != QUEUED:
        raise AdmitError(f"{job.id} is {state}", "only a queued job can be changed")
