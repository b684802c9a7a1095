"""Write the dashboards' JSON: `python -m grafana [FOLDER]`."""

import sys
from pathlib import Path

from grafana import fleet, host, sweeps
from grafana.dashboard import to_json

folder = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).with_name("dashboards")
for name, build in (("fleet", fleet.build), ("host", host.build), ("sweeps", sweeps.build)):
    (folder / f"{name}.json").write_text(to_json(build()), encoding="utf-8")
