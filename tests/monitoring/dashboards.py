"""The committed dashboards, and their queries as Grafana would send them."""

import json
import re

from support import ROOT

FOLDER = ROOT / "grafana/dashboards"
BOARDS = {path.stem: json.loads(path.read_text()) for path in sorted(FOLDER.glob("*.json"))}


def panels(board):
    return [panel for panel in board["panels"] if panel["type"] != "row"]


def variables(board):
    return [variable for variable in board["templating"]["list"] if variable["type"] == "query"]


def filled(expression, values):
    """With each $variable replaced. One that has no value is an error."""
    return re.sub(r"\$([a-z_]+)", lambda match: values[match[1]], expression)


def labels_shown(panel, target):
    """Those that its legend or its table's columns name."""
    names = set(re.findall(r"{{(\w+)}}", target.get("legendFormat", "")))
    for step in panel.get("transformations", ()):
        names |= {name for name in step["options"].get("renameByName", ()) if name.islower()}
    return names
