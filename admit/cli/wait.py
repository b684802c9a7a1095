import click

from admit.cli.options import command, complete_id, open_machine, quiet_option
from admit.errors import BadRequest
from admit.util.declare import flag, option, repeatable
from admit.util.units import parse_duration


@command("Wait for submitted jobs or sweeps to end, and exit as they did.")
@click.argument("ids", metavar="[ID]...", nargs=-1, shell_complete=complete_id)
@flag("--mine", "All your unfinished jobs and sweeps instead, and any that follow meanwhile.")
@repeatable("--sweep sweeps", "NAME", "This sweep, on all its machines.")
@option("--max-wait", "TIME", "Give up after this long, with exit status 75.", parse_duration)
@quiet_option
def wait(
    ids: tuple[str, ...], mine: bool, sweeps: tuple[str, ...], max_wait: float | None, quiet: bool
) -> int:
    """Wait until all these jobs or sweeps have ended.

    The exit status is 0 if all succeeded, and else that of the first that did not: its own, 1 for a
    sweep with a failed trial, or 125 if it was cancelled, skipped, lost or stopped.

    \b
    Examples:
      admit wait $train $evaluate && ./publish.sh
      admit wait --sweep lr && admit results lr
      admit wait --mine
    """
    if bool(ids or sweeps) == mine:
        raise BadRequest(
            "say what to wait for", "give ids or names, or --sweep NAME, or only --mine"
        )
    from admit.batch.commands.awaited import find_awaited, find_sweep_to_await
    from admit.batch.commands.waiting import when_present
    from admit.batch.records.lookup import FoundJob, JobLookup
    from admit.cli.render.jobs import wait_and_tell

    def find() -> list[FoundJob]:
        jobs = [find_awaited(lookup, typed) for typed in ids]
        return jobs + [find_sweep_to_await(lookup, typed) for typed in sweeps]

    with open_machine(quiet) as machine:
        lookup = JobLookup(machine)
        if not mine:
            return wait_and_tell(lookup, when_present(lookup, find, max_wait), max_wait)
        from admit.batch.commands.wait_all import wait_for_all

        if not (ended := wait_for_all(lookup, max_wait)):
            machine.say("you have no unfinished job or sweep; `admit jobs` says how yours ended")
        return wait_and_tell(lookup, ended, None)
