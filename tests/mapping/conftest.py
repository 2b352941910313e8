import pytest

from tests.support.maps import Project


@pytest.fixture
def project(tmp_path, shared_ray):
    return Project(tmp_path, shared_ray.env)
