"""The benchmarks load. The suite never runs them, so a rename could break one unnoticed."""

import importlib

import pytest

from support import ROOT


@pytest.mark.parametrize("name", sorted(p.stem for p in ROOT.glob("tests/bench/[a-z]*.py")))
def test_a_benchmark_loads(name):
    assert callable(importlib.import_module(f"bench.{name}").measure)
