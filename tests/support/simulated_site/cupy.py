"""With this folder on PYTHONPATH, a process that asks for CuPy gets a simulated GPU."""

import sys
from pathlib import Path

import pytest

sys.path.append(str(Path(__file__).parents[3]))

from tests.support.simulated_gpu import SimulatedGpu

SimulatedGpu(pytest.MonkeyPatch())  # It takes this module's place.
