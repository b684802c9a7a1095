import click


@click.command(short_help="Watch a small lab on simulated GPUs.")
def demo() -> None:
    """Run a small lab on simulated GPUs, with Redis, exporters and a changing load."""
