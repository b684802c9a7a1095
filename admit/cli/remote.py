import click

from admit.cli.options import open_machine


@click.command(hidden=True)
def remote() -> None:
    """Answer another host's admit, which runs this through SSH as `admit _remote`."""
    from admit.batch.remote import serve

    serve(lambda: open_machine(quiet=True))
