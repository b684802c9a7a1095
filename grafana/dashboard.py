"""What the dashboards share: variables, links, layout and the form of their JSON."""

import itertools
import json
from collections.abc import Mapping, Sequence

from grafana_foundation_sdk.builders import dashboard
from grafana_foundation_sdk.cog.builder import Builder
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.common import DataSourceRef

DATASOURCE = DataSourceRef(type_val="prometheus", uid="${datasource}")
_TAG = "admit"


def choice(name: str, series: str, several: bool = True) -> dashboard.QueryVariable:
    """A variable whose values are those of the label `name` on these series."""
    variable = (
        dashboard.QueryVariable(name)
        .label(name.capitalize())
        .datasource(DATASOURCE)
        .query(f"label_values({series}, {name})")
        .refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(model.VariableSort.NATURAL_ASC)
    )
    if several:
        everything = model.VariableOption(text="All", value="$__all")
        variable.multi(True).include_all(True).all_value(".*").current(everything)
    return variable


def new_dashboard(
    title: str,
    description: str,
    variables: Sequence[dashboard.QueryVariable],
    rows: Mapping[str, Sequence[Builder[model.Panel]]],
    period: str = "6h",
) -> dashboard.Dashboard:
    """Panels flow from left to right, and the widths on each line add up to 24."""
    siblings = dashboard.DashboardLink("admit").type(model.DashboardLinkType.DASHBOARDS)
    source = dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus")
    built = (
        dashboard.Dashboard(f"admit / {title}")
        .uid(f"admit-{title.lower()}")
        .description(description)
        .tags([_TAG])
        .link(siblings.tags([_TAG]).keep_time(True))
        .time(f"now-{period}", "now")
        .refresh("30s")
        .tooltip(model.DashboardCursorSync.CROSSHAIR)
        .variables([source, *variables])
    )
    for heading, panels in rows.items():
        built.with_row(dashboard.Row(heading))
        for panel in panels:
            built.with_panel(panel)
    return built


def to_json(built: dashboard.Dashboard) -> str:
    document = json.loads(JSONEncoder().encode(built.build()))
    # The SDK numbers no panel, and writes a few keys that Grafana's schema does not have.
    for panel, number in zip(document["panels"], itertools.count(1)):
        panel["id"] = number
        panel.get("options", {}).pop("footer", None)
    for link in document["links"]:
        del link["placement"]  # the SDK's default hides it in a menu
    for variable in document["templating"]["list"]:
        for key in ("auto", "auto_count", "auto_min"):
            variable.pop(key, None)
    return json.dumps(document, indent=2, sort_keys=True) + "\n"
