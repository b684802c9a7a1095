"""The recipes in the manual, run as they stand."""

import contextlib
import sqlite3

from . import recipes


def follow(host, heading, runs):
    process = host.spawn("sh", "-ec", recipes.install(host, heading))
    assert process.ends(110) == 0, process.err
    assert [bool(run.end and run.lease) for run in host.ledger.runs()] == [True] * runs
    assert host.ledger.overlaps() == 0
    return process


def test_hydra(host):
    follow(host, "Hydra", 3)


def test_hydras_joblib_launcher_with_more_workers_than_cards(host):
    follow(host, "Hydra with its joblib launcher", 6)
    assert len({run.pid for run in host.ledger.runs()}) <= 3


def test_joblib(host):
    assert follow(host, "joblib", 4).out == "[0.02, 0.002, 0.0002, 2e-05]\n"


def test_optuna(host):
    follow(host, "Optuna", 4)
    with contextlib.closing(sqlite3.connect(host.folder / "study.db")) as study:
        assert study.execute("SELECT state FROM trials").fetchall() == [("COMPLETE",)] * 4
