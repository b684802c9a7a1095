"""A Prometheus with the shipped rules, for exporters on this machine."""

import json
from collections.abc import Iterable
from pathlib import Path

from admit.monitoring import SHIPPED

RULES = [str(SHIPPED / name) for name in ("recording.yml", "alerts.yml")]


def prometheus_command(
    folder: Path, address: str, exporters: Iterable[str], **more_settings: object
) -> list[str]:
    """Write its settings into `folder`, and return the command that starts it."""
    settings = {
        "global": {"scrape_interval": "2s", "evaluation_interval": "2s"},
        "rule_files": RULES,
        "scrape_configs": [{"job_name": "admit", "static_configs": [{"targets": [*exporters]}]}],
        **more_settings,
    }
    (file := folder / "prometheus.yml").write_text(json.dumps(settings))  # JSON is YAML
    return [
        "prometheus",
        f"--config.file={file}",
        f"--storage.tsdb.path={folder / 'prometheus'}",
        "--storage.tsdb.retention.size=256MB",
        f"--web.listen-address={address}",
    ]
