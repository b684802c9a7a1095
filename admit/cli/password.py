import click

from admit.cli.options import open_machine


@click.command(hidden=True)
def password() -> None:
    """Take the pool's new password from `admit server`, which runs `admit _password` by SSH."""
    from admit.batch.hosts.password import serve

    serve(lambda: open_machine(quiet=True).settings)
