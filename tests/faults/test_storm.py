"""The short storm. `tests/faults/storm` is the long one."""

import os

import pytest

from faults.crowd import USERS
from faults.weather import Forecast, Storm


@pytest.mark.timeout(400)
def test_the_promises_hold_under_every_fault(scratch):
    sites = "solo", "lab", "containers", "sentinel"
    forecast = Forecast(seed=1, grants=300, sites=sites, calm_seconds=0.15, most_seconds=200)
    forecast.booker_seconds = 12  # a booked card serves few other jobs, and the faults need those
    outcome = Storm(forecast, scratch).run()
    assert not outcome.breaches, outcome.report()
    history = outcome.history
    assert {history.asks[run.tag].way for run in history.runs} == {
        "run",
        "acquire",
        "loop",
        "sweep",
        "submit",
        "offer",
        "booked",
        "bounded",
    }
    assert {run.uid for run in history.runs} == {os.geteuid(), *filter(None, USERS)}
    assert outcome.code["edits"] > outcome.code["jobs"] > 5
    assert {booking.site for booking in history.bookings.values()} == set(sites)


@pytest.mark.timeout(400)
def test_submitted_jobs_survive_what_happens_in_a_lab(scratch):
    sites = "annex", "campus"
    forecast = Forecast(seed=1, submitted=40, sites=sites, calm_seconds=0.5, most_seconds=200)
    forecast.booker_seconds = 6
    outcome = Storm(forecast, scratch).run()
    assert not outcome.breaches, outcome.report()
    assert outcome.fates.count("done") > 10
    assert outcome.history.bookings
