import contextlib
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

import click

from admit.util.declare import option
from admit.util.parsing import parse_limit
from admit.util.speech import say

if TYPE_CHECKING:
    from admit.demo.lab import Lab


class _TimeIsUp(Exception):
    pass


@click.command(short_help="Watch a small lab on simulated GPUs.")
@option("--for seconds", "TIME", "End after this long: 2m.  [at Ctrl-C]", parse_limit)
def demo(seconds: float | None) -> None:
    """Run a small lab on simulated GPUs, with Redis, exporters and a changing load.

    It prints the address of a page that shows the lab in a browser.

    It needs redis-server or valkey-server, and starts Prometheus too if that is on PATH. It
    listens on loopback only, uses none of your settings or GPUs, and leaves nothing behind.
    """
    from admit.demo.lab import Lab
    from admit.demo.sandbox import Sandbox
    from admit.job.signals import Interrupts

    interrupts = Interrupts()
    with contextlib.closing(Sandbox()) as sandbox:
        try:
            say("starting three simulated hosts")
            lab = Lab(sandbox)
            lab.start()
            _watch(lab, time.monotonic() + (seconds or float("inf")))
        except _TimeIsUp:
            pass
        finally:
            interrupts.deferring = True  # nothing may cut the cleaning up short


def _watch(lab: "Lab", deadline: float) -> None:
    from rich.console import Group, RenderableType
    from rich.text import Text

    from admit.cli.render.status import render_status
    from admit.cli.render.tables import show
    from admit.machine.machine import Machine
    from admit.views.fleet import fleet_status

    directions = Text("\n".join(_directions(lab)) + "\n", "dim")
    with Machine(lab.settings) as machine:

        def render() -> RenderableType:
            if time.monotonic() > deadline:
                raise _TimeIsUp
            lab.advance()
            return Group(directions, render_status(fleet_status(machine)))

        show(render, 1.0)


def _directions(lab: "Lab") -> Iterator[str]:
    first, *others = lab.exporters.values()
    yield f"Page        http://{first}/"
    if lab.prometheus:
        yield f"Prometheus  http://{lab.prometheus}/alerts"
    else:
        yield "Prometheus  not on PATH, so not started"
    yield f"Exporters   http://{first}/metrics, {', '.join(others)}"
    yield f"Join in     {lab.wrapper('node1')} run -- sleep 30"
    yield "Ctrl-C ends the demo."
