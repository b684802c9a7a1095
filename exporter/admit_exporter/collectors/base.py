"""What every collector shares: gathering samples, and making users' text safe as labels."""

from collections.abc import Iterator, Mapping

from prometheus_client import Metric, registry
from prometheus_client.samples import Sample

from admit.util.parsing import MAX_NAME_LENGTH
from admit.util.text import printable

Labels = dict[str, str]


class Collector(registry.Collector):
    """A subclass gives the help text of each of its metrics, and adds samples as it is built."""

    def __init__(self, host: str, help_texts: Mapping[str, str]) -> None:
        self._help = help_texts
        self._common = labelled(host=host)
        self._samples: dict[str, dict[object, Sample]] = {name: {} for name in help_texts}

    def add(
        self, name: str, value: float | None, labels: Labels, suffix: str = "", **more: str
    ) -> None:
        """Add a sample, unless its value is unknown. Users' text must come through `labelled`."""
        if value is not None:
            labels = self._common | labels | more
            # Two odd names can become one label, and Prometheus refuses a series that comes twice.
            self._samples[name][(suffix, *labels.values())] = Sample(name + suffix, labels, value)

    def collect(self) -> Iterator[Metric]:
        for name, samples in self._samples.items():
            if samples:
                metric = Metric(name.removesuffix("_total"), self._help[name], self._type_of(name))
                metric.samples = list(samples.values())
                yield metric

    def _type_of(self, name: str) -> str:
        return "counter" if name.endswith("_total") else "gauge"


def labelled(**values: object) -> Labels:
    """Labels that are valid UTF-8, short, and safe to print."""
    return {
        name: "" if value is None else printable(str(value)[:MAX_NAME_LENGTH])
        for name, value in values.items()
    }


def flag(value: object) -> str:
    return "true" if value else "false"
