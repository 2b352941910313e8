"""Checks for real hardware. With `--confcutdir tests/gpu`, they need none of the other test tools."""

import pytest

from rayjobs.device import has_gpu


@pytest.fixture(scope="session", autouse=True)
def needs_a_gpu():
    if not has_gpu():
        pytest.skip("there is no GPU")
