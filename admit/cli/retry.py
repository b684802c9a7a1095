from typing import Any

import click

from admit.cli.options import (
    change_options,
    changes_from,
    command,
    live_option,
    open_machine,
    refuse_together,
)
from admit.cli.unkillable import in_own_session
from admit.errors import AdmitError, BadRequest
from admit.job.signals import Interrupts
from admit.util.declare import flag, option, repeatable
from admit.util.moments import parse_since
from admit.util.speech import say_last


@command("Submit finished jobs again, and print the new ids.")
@click.argument("job_ids", metavar="[ID]...", nargs=-1)
@flag("--failed", "All the jobs that `admit jobs --failed` lists instead.")
@option("--since", "TIME", "With --failed: none that ended before then.  [7d]", parse_since)
@repeatable("--on", "HOSTS", "These hosts, and not its own: node1,node2, any, or here.")
@flag("--same-code", "Run the code that it was submitted with, and not the present code.")
@live_option
@change_options
def retry(
    job_ids: tuple[str, ...],
    failed: bool,
    since: float | None,
    on: tuple[str, ...],
    same_code: bool,
    live: bool,
    quiet: bool,
    **options: Any,
) -> int:
    """Submit each job again with the present code, and its command, folder, environment and hosts.

    Each is a new job, with no --begin. It waits for the retries of the jobs that it waited for, and
    for any of those that has not succeeded. Of its request, only what you type changes.

    \b
    Examples:
      admit retry 3f9c
      admit retry train.py --min-mem 80G --on any
      admit retry --failed --unset time-limit
    """
    if bool(job_ids) == failed:
        raise BadRequest("say what to retry", "give ids or names, or --failed")
    if since is not None and not failed:
        raise BadRequest("--since goes with --failed", "add that, or leave it out")
    from admit.batch.commands import retrying
    from admit.batch.records.lookup import JobLookup

    refuse_together(same_code=same_code, live=live)
    wanted = retrying.RetryOptions(changes_from(options), on, same_code, live)
    with open_machine(quiet) as machine:
        lookup, statuses = JobLookup(machine), list[int]()
        if job_ids:
            jobs = list(map(lookup.find_own, job_ids))
        elif not (
            jobs := retrying.failed_jobs(lookup, parse_since("7d") if since is None else since)
        ):
            machine.say("you have no failed job to retry")
            return 0

        def refused(job_id: str, error: AdmitError) -> None:
            statuses.append(error.exit_status)
            say_last(f"{job_id} is not retried: {error}")

        def send(interrupts: Interrupts) -> None:
            for job in retrying.retry(lookup, jobs, wanted, refused if failed else None):
                interrupts.deferring = True
                click.echo(job.id)

        return in_own_session(send) or next(iter(statuses), 0)
