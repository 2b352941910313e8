"""One embedded Ray for all the tests that need no Ray of their own."""

from dataclasses import dataclass

import pytest

from rayjobs.cluster.session import connection, embedded_ray


@dataclass(frozen=True)
class SharedRay:
    env: dict[str, str]
    """Makes a `rayjobs` subprocess attach to this Ray, as it does in a cluster's job."""


@pytest.fixture(scope="session")
def shared_ray():
    """4 CPUs and 4 logical GPUs, with the test process connected."""
    with embedded_ray(cpus=4, gpus=4) as variables, connection(variables):
        yield SharedRay(variables)
