"""The suites that Hydra ships for the authors of launchers."""

import logging
import os

import pytest
from hydra.core.plugins import Plugins
from hydra.test_utils import launcher_common_tests as suites


@pytest.fixture(autouse=True)
def on_a_simulated_host(host, monkeypatch):
    """The suites launch from this process, so it takes the host's variables.

    Hydra also replaces the root logger's handlers, which later tests must not inherit.
    """
    for name in os.environ.keys() - host.env.keys():
        monkeypatch.delenv(name)
    for name, value in host.env.items():
        monkeypatch.setenv(name, value)
    Plugins.instance()  # before the suites note what to restore, since a plugin registers only once
    root = logging.getLogger()
    level = root.level
    monkeypatch.setattr(root, "handlers", [])
    yield
    root.setLevel(level)
    host.assert_clean()


@pytest.mark.parametrize(("launcher_name", "overrides"), [("admit", [])])
class TestLauncher(suites.LauncherTestSuite):
    pass


@pytest.mark.soak
@pytest.mark.parametrize(
    ("launcher_name", "overrides"), [("admit", ["hydra.sweeper.max_batch_size=2"])]
)
class TestBatchedSweeper(suites.BatchedSweeperTestSuite):
    pass


@pytest.mark.soak
@pytest.mark.parametrize(
    ("task_launcher_cfg", "extra_flags"), [({}, ["-m", "hydra/launcher=admit"])]
)
class TestIntegration(suites.IntegrationTestSuite):
    pass
