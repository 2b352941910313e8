"""The benchmarks take too long for CI, but each must still find what it imports."""

from importlib import import_module

import pytest

from benchmarks.__main__ import commands


@pytest.mark.slow
def test_each_benchmark_imports():
    modules = [import_module(command[-1]) for command in commands().values()]
    assert len(modules) > 20 and all(callable(module.main) for module in modules)
