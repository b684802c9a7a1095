import psutil
import pytest


@pytest.fixture(autouse=True)
def only_loopback_is_up():
    up = [name for name, interface in psutil.net_if_stats().items() if interface.isup]
    assert up == ["lo"], "some of these programs listen on every interface; run tests/recipes"
