"""The long storm, as a command."""

import random
import shutil
import signal
import sys
import tempfile
from pathlib import Path

import click

from faults.sites import SITES
from faults.weather import Forecast, Storm

_PACE = {"job_seconds": 0.1, "calm_seconds": 4.0, "wrapper_seconds": 1.0}
_BRISK_PACE = _PACE | {"job_seconds": 0.02, "wrapper_seconds": 4.0}


@click.command(context_settings={"show_default": True, "help_option_names": ["-h", "--help"]})
@click.option("--seed", type=int, help="Repeat a storm. A new one is drawn by default.")
@click.option("--grants", type=click.IntRange(0), default=20_000, help="Make at least this many.")
@click.option("--faults", type=click.IntRange(0), default=500, help="Strike at least this often.")
@click.option("--submitted", type=click.IntRange(0), default=0, help="Submit at least this many.")
@click.option("--site", "sites", type=click.Choice(list(SITES)), multiple=True, help="Only here.")
@click.option(
    "--brisk", is_flag=True, help="Shorter jobs and fewer new processes, for more grants."
)
def main(seed, grants, faults, submitted, sites, brisk):
    """Strike real admit processes and real Redis servers with faults, and judge the jobs' log."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    seed = random.randrange(10**6) if seed is None else seed
    sites = tuple(dict.fromkeys(sites or SITES))
    forecast = Forecast(seed, grants, faults, submitted, sites, **_BRISK_PACE if brisk else _PACE)
    folder = Path(tempfile.mkdtemp(prefix="admit-storm-"))
    folder.chmod(0o755)
    click.echo(f"seed {seed}; the logs are in {folder}, and are kept if it fails", err=True)
    outcome = Storm(forecast, folder, _show_progress).run()
    click.echo(outcome.report())
    if outcome.breaches:
        (folder / "faults").write_text("".join(f"{fault}\n" for fault in outcome.history.faults))
        sys.exit(1)
    shutil.rmtree(folder)


def _show_progress(history):
    counts = len(history.runs), len(history.printed_ids), len(history.faults)
    click.echo("{} grants, {} submitted, {} faults".format(*counts), err=True)


main(prog_name="tests/faults/storm")
