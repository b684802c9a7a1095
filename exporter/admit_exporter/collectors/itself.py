"""The exporter's own health."""

from collections.abc import Mapping

import admit
from admit_exporter.collectors.base import Collector, flag
from admit_exporter.sources.base import Health

_HELP = {
    "admit_source_up": "0 if the source's last reading failed or is too old to serve.",
    "admit_source_duration_seconds": "How long the source's last reading took.",
    "admit_source_last_success_timestamp_seconds": "When the source was last read.",
    "admit_exporter_build_info": "The exporter's version.",
}


class SelfCollector(Collector):
    def __init__(self, host: str, sources: Mapping[str, Health], simulated: bool) -> None:
        super().__init__(host, _HELP)
        for name, health in sources.items():
            labels = {"source": name}
            self.add("admit_source_up", health.up, labels)
            self.add("admit_source_duration_seconds", health.duration, labels)
            self.add("admit_source_last_success_timestamp_seconds", health.last_success, labels)
        build = {"version": admit.__version__, "simulated": flag(simulated)}
        self.add("admit_exporter_build_info", 1, build)
