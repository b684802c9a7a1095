"""Stretches of time, each from one moment up to but not including another."""

from collections.abc import Iterable, Sequence

Span = tuple[float, float]


def joined(spans: Iterable[Span]) -> list[Span]:
    """The same moments in order, with none twice and no empty span."""
    found: list[Span] = []
    for start, end in sorted(span for span in spans if span[0] < span[1]):
        if found and start <= found[-1][1]:
            found[-1] = found[-1][0], max(end, found[-1][1])
        else:
            found.append((start, end))
    return found


def common(some: Iterable[Span], others: Sequence[Span]) -> list[Span]:
    return joined((max(a, c), min(b, d)) for a, b in some for c, d in others)


def without(span: Span, holes: Iterable[Span]) -> list[Span]:
    edges = [span[0], *(edge for hole in common(holes, [span]) for edge in hole), span[1]]
    return joined(zip(edges[::2], edges[1::2], strict=True))


def seconds_within(span: Span, others: Iterable[Span]) -> float:
    """How much of a span lies in these others, which must not overlap."""
    return sum((max(min(span[1], end) - max(span[0], start), 0) for start, end in others), 0.0)
