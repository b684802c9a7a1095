"""What `admit sweep` shows with `--on` or `--detach`."""

import click

from admit.batch.sweeps.following import Follower
from admit.batch.sweeps.plan import Plan
from admit.batch.sweeps.sending import Sent
from admit.cli.render.sweep_progress import Display, exit_status
from admit.machine.machine import Machine
from admit.model.sweep import PENDING, RUNNING
from admit.sweep.definition import Definition
from admit.sweep.wording import tally
from admit.util.text import quoted


def show_sent(
    machine: Machine,
    name: str,
    plan: Plan,
    definition: Definition,
    sent: Sent,
    detach: bool,
    quiet: bool,
) -> int:
    """Print the parts' ids, or follow the sweep to its end. Returns the exit status.

    A sweep with no trial left is summed up either way, as a run on this machine would.
    """
    where = f"it runs on {', '.join(sent.hosts)}"
    if detach and (sent.counts[PENDING] or sent.counts[RUNNING]):
        for part in sent.parts:
            click.echo(part.id)
        machine.say(
            f"sweep {quoted(name)}: {tally(sent.counts)}; {where}; see `admit status --sweep`"
        )
        return 0
    display = Display(quiet)
    follower = Follower(machine, name, definition, sent, plan.requeue_after, display)
    try:
        result = follower.run(lambda: display.begin(follower, name, where))
    finally:
        display.end()
    if not result.hurried:
        display.sum_up(result)
    return exit_status(result, follower)
