"""That the dashboards fit a laptop's screen, and can be read with nothing or much to show.

The sizes in pixels were measured on Grafana 13's table.
"""

import pytest

from .dashboards import BOARDS, arrangement, looks, panel_titled, panels

LAPTOP, SCROLLBAR = 1366, 10
LONGEST_DURATION = 176  # "44 minutes, 59 seconds"
TABLES = {
    f"{name}: {panel['title']}": panel
    for name, board in BOARDS.items()
    for panel in panels(board)
    if panel["type"] == "table"
}
each_table = pytest.mark.parametrize("table", TABLES.values(), ids=list(TABLES))


def rows_in_sight(table):
    """A unit of height is 38 px and a row 36. The title and the headings take the first 86."""
    return (38 * table["gridPos"]["h"] - 86) // 36


@each_table
def test_no_table_hides_a_column_on_a_laptop(table):
    columns = [looks(table)[h] for h in set(arrangement(table)["renameByName"].values())]
    fixed = [column["custom.width"] for column in columns if "custom.width" in column]
    least = [column["custom.minWidth"] for column in columns if "custom.width" not in column]
    inside = (LAPTOP - 32) * table["gridPos"]["w"] / 24 - 22 - SCROLLBAR
    # Grafana shares out the room in equal parts, and only then widens a column to its least.
    assert sum(fixed) + len(least) * max(least, default=0) <= inside


@each_table
def test_tables_show_six_rows_and_durations_in_two_units(table):
    assert rows_in_sight(table) >= 6
    for column in looks(table).values():
        if column.get("unit") == "dtdurations":
            assert column["decimals"] == 1
            assert column["custom.width"] >= LONGEST_DURATION


@pytest.mark.parametrize("board", BOARDS.values(), ids=list(BOARDS))
def test_an_empty_panel_says_what_that_means_and_an_empty_cell_does_not(board):
    for panel in panels(board):
        text = panel["fieldConfig"]["defaults"]["noValue"]
        assert len(text.split()) >= (2 if panel["type"] == "stat" else 3), panel["title"]
        assert "no data" not in text.lower()
        if panel["type"] == "table":
            assert {column["noValue"] for column in looks(panel).values()} <= {"", "-"}


def test_host_opens_with_eight_coloured_gpus_in_sight_and_the_broken_first():
    table = panels(BOARDS["host"])[0]
    wanted = {"GPU", "State", "Holder", "Load", "Memory", "Heat", "Power", "Health", "Reason"}
    assert set(looks(table)) == wanted
    assert looks(table)["State"]["custom.cellOptions"]["applyToRow"]
    assert table["options"]["sortBy"][0] == {"displayName": "Health", "desc": True}
    assert rows_in_sight(table) >= 8
    assert rows_in_sight(panel_titled("host", "Errors")) >= 8


def test_fleets_first_screen_offers_devices_and_names_hosts_in_trouble():
    for title in ("Where can I run?", "Hosts"):
        place = panel_titled("fleet", title)["gridPos"]
        assert place["y"] + place["h"] <= 14  # what 768 px leave under the browser's bars
    first = panel_titled("fleet", "Hosts")["options"]["sortBy"][0]
    assert first == {"displayName": "Status", "desc": True}


def test_fleets_timeline_asks_for_few_points_and_has_room_for_its_labels():
    timeline = panel_titled("fleet", "Device states")
    assert timeline["maxDataPoints"] <= 100
    assert 38 * timeline["gridPos"]["h"] / timeline["options"]["perPage"] >= 24


def test_sweeps_opens_on_a_whole_day():
    assert BOARDS["sweeps"]["time"]["from"] == "now-24h"
