import click

from admit.cli.options import command, open_machine, refuse_together
from admit.util.declare import flag, option


@command("Show which of a sweep's values gave which result.")
@click.argument("name", required=False)
@option("--sort", "KEY", "Order by this column; by -KEY, the highest first.")
@flag("--json as_json", "Print JSON.")
@flag("--csv as_csv", "Print CSV.")
def results(name: str | None, sort: str | None, as_json: bool, as_csv: bool) -> None:
    """Show a row for each trial of your sweep NAME, from all its machines. Alone, list your sweeps.

    A row has the trial's values, its state, and the JSON object that it wrote to the file
    $ADMIT_RESULT.

    \b
    Examples:
      admit results
      admit results lr --sort -accuracy
      admit results lr --csv > lr.csv
    """
    from admit.cli.render import results as formats
    from admit.util.parsing import parse_label

    refuse_together(json=as_json, csv=as_csv)
    form = "json" if as_json else "csv" if as_csv else "table"
    with open_machine() as machine:
        if name is None:
            from admit.sweep.listing import list_sweeps

            return formats.print_sweeps(list_sweeps(machine), sort, form)
        from admit.batch.sweeps.gathering import gather
        from admit.sweep.results import own_sweep

        sweep = own_sweep(machine, parse_label(name))
        return formats.print_trials(sweep, gather(machine, sweep), sort, form)
