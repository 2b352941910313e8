import os
import signal
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

_FIXTURES = ("markers", "extractions", "holistic", "shared_ray", "slurm", "faulty_storage", "release")
pytest_plugins = [f"tests.support.{name}" for name in _FIXTURES]

# A shell ignores Ctrl-C for a command that it starts with `&`, and the tests' children would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=50,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_settings(tmp_path_factory):
    """No test sees the user's clusters or settings."""
    folder = tmp_path_factory.mktemp("settings")
    (folder / "rayjobs.toml").touch()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAYJOBS_HOME", str(folder / "home"))
        patch.setenv("RAYJOBS_CONFIG", str(folder / "rayjobs.toml"))
        yield


@pytest.fixture(scope="session")
def reference_data():
    folder = os.environ.get("RAYJOBS_REFERENCE_DATA")
    if not folder:
        pytest.skip("RAYJOBS_REFERENCE_DATA is not set")
    return Path(folder)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        is_in_lab = (
            item.path.is_relative_to(Path(__file__).with_name("lab")) or "slurm_lab" in item.fixturenames
        )
        on_ray = "shared_ray" in item.fixturenames and not item.get_closest_marker("quick")
        if is_in_lab or on_ray:
            item.add_marker("slow")
