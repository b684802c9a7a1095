"""The benchmarks load. The suite never runs them, so a rename could break one unnoticed."""

import importlib

import bench
import pytest


@pytest.mark.parametrize("name", bench.NAMES)
def test_a_benchmark_loads(name):
    assert callable(importlib.import_module(f"bench.{name}").measure)
