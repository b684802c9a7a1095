import contextlib

import pytest
from exporter.conftest import export

from page.browser import Tab, chromium

__all__ = ["export"]


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture
def tab(browser):
    with contextlib.closing(Tab(browser)) as opened:
        yield opened
