"""Checks for real hardware. With `--confcutdir tests/gpu`, they need none of the other test tools."""

import pytest

from rayjobs.hardware import visible_gpus


@pytest.fixture(scope="session", autouse=True)
def needs_a_gpu():
    if not visible_gpus():
        pytest.skip("there is no GPU")
