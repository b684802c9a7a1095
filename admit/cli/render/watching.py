"""Printing a reading once or, given an interval, again and again. A watch outlasts an outage."""

import json
import sys
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

import click

from admit.errors import StoreDown
from admit.util.speech import say

if TYPE_CHECKING:
    from rich.console import RenderableType

_Reading = TypeVar("_Reading")


def print_tables(
    read: Callable[[], _Reading], render: "Callable[[_Reading], RenderableType]", every: float
) -> None:
    from admit.cli.render import tables

    def read_and_render() -> "RenderableType":
        try:
            return render(read())
        except StoreDown as outage:
            if not every:
                raise
            return tables.line(f"{outage}; trying again", "red")

    tables.show(read_and_render, every)


def print_json(read: Callable[[], object], every: float) -> None:
    """Print what `read` returns, which is made of dataclasses, lists and dicts."""
    # Indenting is for people, and several times slower.
    indent = 2 if sys.stdout and sys.stdout.isatty() and not every else None
    while True:
        try:
            click.echo(json.dumps(read(), default=vars, indent=indent))
        except StoreDown as outage:
            if not every:
                raise
            say(f"{outage}; trying again")
        if not every:
            return
        time.sleep(every)
