import click

from admit.cli.options import open_machine


@click.command(hidden=True)
def attach() -> None:
    """Run a job for another host's `admit run --on`, which runs this through SSH."""
    from admit.attach.far_end import serve

    serve(lambda: open_machine(quiet=True))
