"""Each page's Python examples run, in order, as one script.

They may count on clip.mp4, manifest.txt, its result in dataset/clip, and a model in my-model.
"""

import re
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from tests.support.markers import walking_frames
from tests.support.poses import store, three_people
from tests.support.videos import make_video

ROOT = Path(__file__).parent.parent
EXAMPLE = re.compile(r"^ *```(?:python|py)\n(.*?)^ *```", re.MULTILINE | re.DOTALL)
ALL_PAGES = {ROOT / "README.md", *ROOT.glob("docs/*.md")}
# tests/corpus and tests/export run these on the datasets that they need.
WALKTHROUGHS = {ROOT / "docs" / "training.md", ROOT / "docs" / "webdataset.md"}
PAGES = sorted(page for page in ALL_PAGES - WALKTHROUGHS if EXAMPLE.search(page.read_text()))


def test_the_python_api_has_examples():
    assert ROOT / "docs" / "formats.md" in PAGES


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path, marker_model):
    shutil.copytree(marker_model, tmp_path / "my-model")
    source = make_video(tmp_path / "clip.mp4", walking_frames(12))
    (tmp_path / "manifest.txt").write_text("clip\n")
    store(tmp_path / "dataset", "clip", three_people(12), source=source)
    (tmp_path / "examples.py").write_text("\n".join(map(textwrap.dedent, EXAMPLE.findall(page.read_text()))))
    done = subprocess.run([sys.executable, "examples.py"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
