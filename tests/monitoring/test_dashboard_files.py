"""What can be told of the dashboards from their JSON."""

import itertools
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from support import ROOT

from .dashboards import BOARDS, FOLDER, filled, panels, variables
from .programs import DEPLOY, output_of

SCHEMA = Path(__file__).with_name("schema")
each_board = pytest.mark.parametrize("board", BOARDS.values(), ids=list(BOARDS))


@pytest.mark.skipif(sys.version_info < (3, 11), reason="Grafana's SDK needs Python 3.11")
def test_the_json_is_what_the_code_makes(tmp_path):
    output_of(sys.executable, "-m", "grafana", tmp_path, cwd=ROOT)
    made = {path.stem: json.loads(path.read_text()) for path in tmp_path.iterdir()}
    assert set(made) == {"fleet", "host", "sweeps"}
    assert made == BOARDS, "run `python -m grafana`"


def type_errors(boards, folder):
    """What TypeScript says of the boards, each written as a literal of Grafana's own types."""
    (folder / "node_modules").symlink_to(SCHEMA / "node_modules")
    source = (SCHEMA / "dashboard.ts").read_text()
    for number, board in enumerate(boards):
        source += f"const board{number}: Board = {json.dumps(board, indent=1)};\n"
    (folder / "boards.ts").write_text(source)
    options = ["--noEmit", "--strict", "--skipLibCheck", "--module", "preserve", "--lib", "es2020"]
    command = [SCHEMA / "node_modules/.bin/tsc", *options, "boards.ts"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=90)
    assert done.returncode in (0, 2), done.stderr
    return done.stdout


def test_the_json_has_grafanas_types(tmp_path):
    assert type_errors(BOARDS.values(), tmp_path) == ""


@pytest.mark.soak  # it tests the tests
def test_the_type_check_sees_a_bad_value_and_a_misspelt_option(tmp_path):
    text = json.dumps(BOARDS["sweeps"])
    mistakes = {'"colorMode": "value"': '"colorMode": "loud"', "showHeader": "showHeadr"}
    errors = type_errors([json.loads(text.replace(*pair)) for pair in mistakes.items()], tmp_path)
    assert "loud" in errors
    assert "showHeadr" in errors


@each_board
def test_panels_tile_the_page(board):
    cells = []
    for panel in board["panels"]:
        x, y, width, height = (panel["gridPos"][key] for key in "xywh")
        cells += itertools.product(range(x, x + width), range(y, y + height))
    assert sorted(cells) == list(itertools.product(range(24), range(len(cells) // 24)))
    assert len({panel["id"] for panel in board["panels"]}) == len(board["panels"])


@each_board
def test_panels_explain_themselves_and_follow_the_variables(board):
    names = {variable["name"]: "" for variable in variables(board)}
    assert set(names) >= {"host", "user"}
    for panel in panels(board):
        assert panel["description"]
        assert panel["datasource"]["uid"] == "${datasource}"
        assert (
            panel["type"] in ("table", "state-timeline") or panel["fieldConfig"]["defaults"]["unit"]
        )
        for target in panel["targets"]:
            blank = filled(target["expr"], names | {"__range": "$", "__rate_interval": "$"})
            assert blank != target["expr"], f"{panel['title']} ignores the variables"


def test_links_lead_to_a_dashboard_and_a_variable_that_exist():
    links = set(re.findall(r"/d/([\w-]+)\?var-(\w+)", json.dumps(BOARDS)))
    assert {uid for uid, _ in links} == {board["uid"] for board in BOARDS.values()}
    assert links <= {(b["uid"], v["name"]) for b in BOARDS.values() for v in variables(b)}


def test_compose_puts_the_dashboards_and_prometheus_where_provisioning_looks():
    services = yaml.safe_load((DEPLOY / "compose.yml").read_text())["services"]
    dashboards, sources = (
        yaml.safe_load((ROOT / "grafana/provisioning" / kind / "admit.yml").read_text())
        for kind in ("dashboards", "datasources")
    )
    path = dashboards["providers"][0]["options"]["path"]
    assert f"../{FOLDER.relative_to(ROOT)}:{path}:ro" in services["grafana"]["volumes"]
    assert re.match(r"http://(\w+):", sources["datasources"][0]["url"])[1] in services
