import json
from pathlib import Path

import click

from admit.errors import Cancelled
from admit.model.job import SWEEP_CANCELLED
from admit.util.speech import say, say_last


@click.command(hidden=True)
@click.argument("spool", type=click.Path(readable=False, path_type=Path))
def part(spool: Path) -> int:
    """Run this host's part in a submitted sweep. Its supervisor runs this as `admit _part`."""
    from admit.batch.sweeps.part import read_orders
    from admit.cli.render.sweep_progress import Display
    from admit.machine.machine import Machine
    from admit.sweep.continuity import Continuity
    from admit.sweep.run import run_here
    from admit.sweep.saved import Run

    settings, request, spec, own, job = read_orders(spool)
    try:
        terms = spec.definition(), spec.options(), Run.here(json.loads(spec.flags))
        continuity = Continuity.of_part(Machine(settings, say), request.name, job)
        return run_here(settings, request, *terms, continuity, Display(quiet=False), own)
    except Cancelled as cancelled:
        say_last(str(cancelled))
        return SWEEP_CANCELLED
