import pytest

from tests.lane.suites import Suite


@pytest.fixture
def suite(tmp_path):
    return Suite(tmp_path / "a suite")
