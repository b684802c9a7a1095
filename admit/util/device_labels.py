"""Devices' labels, written briefly."""

import itertools
from collections.abc import Sequence


def in_ranges(labels: Sequence[str]) -> str:
    """As `--devices` takes them: `0-3,6,7:1`."""
    indices = sorted(int(label) for label in labels if label.isdecimal())
    runs = itertools.groupby(enumerate(indices), lambda pair: pair[1] - pair[0])
    spans = ([index for _, index in run] for _, run in runs)
    parts = [f"{span[0]}-{span[-1]}" if span[1:] else str(span[0]) for span in spans]
    return ",".join([*parts, *(label for label in labels if not label.isdecimal())])
