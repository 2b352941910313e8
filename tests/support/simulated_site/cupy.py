"""With this folder on PYTHONPATH, a process that asks for CuPy gets a simulated GPU."""

import os
import sys
from pathlib import Path

import pytest

sys.path.append(str(Path(__file__).parents[3]))

from tests.support.simulated_gpu import SimulatedGpu

# As CuPy does when it is imported.
Path(os.environ.get("CUPY_CACHE_DIR") or os.path.expanduser("~/.cupy")).mkdir(parents=True, exist_ok=True)  # noqa: PTH111
SimulatedGpu(pytest.MonkeyPatch())  # It takes this module's place.
