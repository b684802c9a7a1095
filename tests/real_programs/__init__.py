"""The recipes that need PyTorch, Lightning, Jupyter or Dask. `tests/recipes` runs them.

An ordinary run collects these files without those packages, so the tests import them late.
"""
