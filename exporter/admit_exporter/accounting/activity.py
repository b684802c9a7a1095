"""Telling from a reading when a device worked. Time that no span covers is unmeasured."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from admit.model.device import Device
from admit.util.units import MIB

_LONGEST_SAMPLE = 1.0
# A millisecond of work in ten seconds.
_LEAST_ACTIVITY = 1e-4
# An empty MIG instance shows up to 36 MiB for each of its slices.
_EMPTY_MEMORY = 256 * MIB


class Span(NamedTuple):
    """A stretch of time, and whether a device worked in it."""

    start: float
    end: float
    working: bool | None
    """None for a device that is in use, and can't say whether it works."""
    glimpsed: bool = False
    """It was seen only at the end, so it tells nothing of a lease that had ended by then."""


def spans_of(
    device: Device,
    values: Mapping[str, float],
    samples: Sequence[tuple[float, bool]],
    start: float,
    end: float,
) -> list[Span]:
    """Divide the time between two readings into spans, by the best evidence that there is."""
    if values.get("encoder_utilization_ratio") or values.get("decoder_utilization_ratio"):
        return [Span(start, end, True, glimpsed=True)]
    spans = _from_samples([s for s in samples if start < s[0] <= end], start, end)
    activity = values.get("activity_ratio:engine")
    # A sample is a whole percent, so work under that shows only in the activity counter.
    light = activity is not None and _LEAST_ACTIVITY <= activity < 0.01
    if spans and (not light or any(span.working for span in spans)):
        return spans
    if activity is not None:
        return [Span(start, end, activity >= _LEAST_ACTIVITY)]
    if device.utilization is not None:
        return [Span(start, end, device.utilization > 0, glimpsed=True)]
    used = device.memory_used
    # An empty list alone proves nothing, since a container sees only its own processes.
    if device.processes == () and used is not None and used < _EMPTY_MEMORY:
        return [Span(start, end, False, glimpsed=True)]
    return [Span(start, end, None)]


def extended(history: Sequence[Span], spans: Sequence[Span], oldest: float) -> tuple[Span, ...]:
    """The history with more spans, like neighbours joined, and with nothing older than `oldest`."""
    joined = [span for span in history if span.end > oldest]
    for span in spans:
        if joined and not span.glimpsed and joined[-1][1:] == (span.start, span.working, False):
            span = span._replace(start=joined.pop().start)
        joined.append(span)
    return tuple(joined)


def _from_samples(samples: Sequence[tuple[float, bool]], start: float, end: float) -> list[Span]:
    spans = []
    for taken_at, working in samples:
        # The buffer may not reach back to the last reading.
        spans.append(Span(max(start, taken_at - _LONGEST_SAMPLE), taken_at, working))
        start = taken_at
    if spans and end - start <= _LONGEST_SAMPLE:  # the next sample is still being taken
        spans[-1] = spans[-1]._replace(end=end)
    return spans
