import click

from admit.cli.options import command, open_machine, refuse_together
from admit.errors import BadRequest
from admit.util.declare import flag, option, repeatable


@command("Show which of a sweep's values gave which result.")
@click.argument("names", metavar="[NAME]...", nargs=-1)
@repeatable("--by", "KEYS", "A row for each of these values, with means over the others: lr,model.")
@repeatable("--columns", "KEYS", "Only these results: loss,accuracy.")
@option("--sort", "KEY", "Order by this column; by -KEY, the highest first.")
@flag("--json as_json", "Print JSON.")
@flag("--csv as_csv", "Print CSV.")
def results(
    names: tuple[str, ...],
    by: tuple[str, ...],
    columns: tuple[str, ...],
    sort: str | None,
    as_json: bool,
    as_csv: bool,
) -> None:
    """Show a row for each trial of these sweeps, from all their machines. Alone, list your sweeps.

    A row has the trial's values, its state, and the JSON object that it wrote to the file
    $ADMIT_RESULT.

    \b
    Examples:
      admit results
      admit results lr --sort -accuracy
      admit results lr more-seeds --by lr --columns loss,accuracy
      admit results lr --csv > lr.csv
    """
    from admit.cli.render import results as formats
    from admit.util.parsing import parse_label

    refuse_together(json=as_json, csv=as_csv)
    if by and not names:
        raise BadRequest("--by needs a sweep", "name one, as in `admit results NAME --by lr`")
    layout = formats.Layout("json" if as_json else "csv" if as_csv else "table", sort, columns)
    with open_machine() as machine:
        if not names:
            from admit.sweep.listing import list_sweeps

            return formats.print_sweeps(list_sweeps(machine), layout)
        from admit.batch.sweeps.gathering import gather
        from admit.sweep.results import own_sweep

        sweeps = [own_sweep(machine, name) for name in dict.fromkeys(map(parse_label, names))]
        trials = [trial for sweep in sweeps for trial in gather(machine, sweep)]
    if not by:
        return formats.print_trials(sweeps, trials, layout)
    from admit.cli.render.averages import print_averages
    from admit.sweep.averages import average

    return print_averages(sweeps, average(trials, by, columns), layout)
