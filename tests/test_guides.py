"""Each guide runs as it is written, in an empty folder, and prints what it shows."""

import os
import subprocess
from pathlib import Path

import pytest

from tests.support.commands import RAYJOBS
from tests.support.guides import GUIDES, follow, is_as_shown

# tests/lab follows the guide to Slurm.
PAGES = sorted({page.name for page in GUIDES.glob("*.md")} - {"slurm-corpus.md"})


def shell(words, folder):
    path = os.pathsep.join([str(Path(RAYJOBS).parent), *os.get_exec_path()])
    return subprocess.run(words, cwd=folder, env={**os.environ, "PATH": path}, capture_output=True, text=True)


@pytest.mark.slow
@pytest.mark.usefixtures("holistic_model", "samples")
@pytest.mark.parametrize("name", PAGES)
def test_a_guide_runs_as_written(name, tmp_path):
    follow(GUIDES / name, tmp_path, shell)


@pytest.mark.parametrize(
    ("printed", "agrees"),
    [
        ("3 done in 12 s\nprogress: 1/3\nmore\nlines\n/cache/model\n", True),
        ("3 done in 0.5 s\n/model\n", True),
        ("2 done in 1.5 s\n/model\n", False),
        ("3 done in 1.5 s\n", False),
        ("3 done in 1.5 s\n/model\na warning\n", False),
    ],
)
def test_only_times_and_what_is_left_out_may_differ(printed, agrees):
    assert is_as_shown("3 done in 1.5 s\n...\n.../model\n", printed) == agrees


@pytest.mark.parametrize(
    "block",
    ["console\n$ false | cat\n", "console\n$ true\n$ echo $?\n2\n", "python\nprint(1)\n", "sh\ntrue\n"],
)
def test_a_wrong_guide_would_be_noticed(block, tmp_path):
    (tmp_path / "guide.md").write_text(f"```{block}```\n")
    with pytest.raises(AssertionError):
        follow(tmp_path / "guide.md", tmp_path, shell)
