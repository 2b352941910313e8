import tempfile
from pathlib import Path

import pytest

from benchmarks.storage.chaos import weather
from tests.support.commands import require
from tests.support.faulty_storage import why_no_fuse
from tests.support.slurm_lab import why_unavailable


@pytest.mark.skipif(bool(why_no_fuse()), reason=str(why_no_fuse()))
def test_kills_and_failing_file_calls_change_no_result():
    require(not why_unavailable(), why_unavailable())
    with tempfile.TemporaryDirectory(prefix="chaos-", dir="/tmp") as folder:
        made, problems = weather(Path(folder), videos=30, kills=5, faults=30, seed=1)
    assert problems == []
    assert made.pop("file call") >= 30 and made == {"actor": 3, "driver": 1, "node": 1}
