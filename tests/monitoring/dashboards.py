"""The committed dashboards, and their queries as Grafana would send them."""

import json
import re

from support import ROOT

FOLDER = ROOT / "admit/monitoring/dashboards"
BOARDS = {path.stem: json.loads(path.read_text()) for path in sorted(FOLDER.glob("*.json"))}


def panels(board):
    return [panel for panel in board["panels"] if panel["type"] != "row"]


def panel_titled(board, title):
    return next(panel for panel in panels(BOARDS[board]) if panel["title"] == title)


def arrangement(table):
    """The options of the step that hides, orders and names a table's columns."""
    return next(step["options"] for step in table["transformations"] if step["id"] == "organize")


def looks(table):
    """The properties of each column, by its heading."""
    return {
        override["matcher"]["options"]: {p["id"]: p["value"] for p in override["properties"]}
        for override in table["fieldConfig"]["overrides"]
    }


def target_of(table, heading):
    """The query that fills a column. That of a label is the last that has the label."""
    names = arrangement(table)["renameByName"]
    field = next(field for field, shown in names.items() if shown == heading and field != "Value")
    if field.startswith("Value #"):
        return next(target for target in table["targets"] if target["refId"] == field[-1])
    return [target for target in table["targets"] if field in grouped_by(target)][-1]


def grouped_by(target):
    """The labels of the answer to a table's query."""
    return re.match(r"\w+ by \((.*?)\)", target["expr"])[1].split(", ")


def variables(board):
    return [variable for variable in board["templating"]["list"] if variable["type"] == "query"]


def filled(expression, values):
    """With each $variable replaced. One that has no value is an error."""
    return re.sub(r"\$([a-z_]+)", lambda match: values[match[1]], expression)


def labels_shown(panel, target):
    """Those that its legend names, or that it gives to its table's columns."""
    names = set(re.findall(r"{{(\w+)}}", target.get("legendFormat", "")))
    if panel["type"] == "table":
        names |= set(arrangement(panel)["renameByName"]) & set(grouped_by(target))
    return names
