import pytest


@pytest.fixture(autouse=True)
def in_every_test(no_runner_crashes):
    pass
