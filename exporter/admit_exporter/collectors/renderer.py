"""Turning metrics into the text that a scrape gets."""

from collections.abc import Iterable
from dataclasses import dataclass

from prometheus_client import Metric, generate_latest, registry


@dataclass
class _OneMetric(registry.Collector):
    metric: Metric

    def collect(self) -> Iterable[Metric]:
        return [self.metric]


class Renderer:
    """Keeps the text of each metric until it changes. Most don't, and formatting is slow."""

    def __init__(self) -> None:
        self._last: dict[str, tuple[Metric, bytes]] = {}

    def render(self, collectors: Iterable[registry.Collector]) -> bytes:
        metrics = (metric for collector in collectors for metric in collector.collect())
        rendered = [(metric, self._text_of(metric)) for metric in metrics]
        self._last = {metric.name: (metric, text) for metric, text in rendered}
        return b"".join(text for _, text in rendered)

    def _text_of(self, metric: Metric) -> bytes:
        before, text = self._last.get(metric.name, (None, b""))
        return text if metric == before else generate_latest(_OneMetric(metric))
