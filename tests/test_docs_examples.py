"""Each page's Python examples run, in order, as one script.

They may count on photo.jpg, clip.mp4, manifest.txt, its result in dataset/clip, and a model in my-model,
which also takes the place of DWPose. The guides and docs/python.md have tests of their own.
"""

import re
import runpy
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from PIL import Image

from tests.support.markers import walking_frames
from tests.support.poses import store, three_people
from tests.support.videos import make_video

ROOT = Path(__file__).parent.parent
EXAMPLE = re.compile(r"^ *```(?:python|py)\n(.*?)^ *```", re.MULTILINE | re.DOTALL)
ALL_PAGES = {ROOT / "README.md", *ROOT.glob("docs/*.md")}
# tests/corpus and tests/export run these on the datasets that they need.
WALKTHROUGHS = {ROOT / "docs" / "training.md", ROOT / "docs" / "webdataset.md"}
PAGES = sorted(page for page in ALL_PAGES - WALKTHROUGHS if EXAMPLE.search(page.read_text()))


def test_the_readme_has_examples():
    assert ROOT / "README.md" in PAGES


def test_the_command_reference_is_current():
    page = runpy.run_path(str(ROOT / "docs" / "update_commands.py"))["page"]()
    assert (ROOT / "docs" / "commands.md").read_text() == page, "run `python docs/update_commands.py`"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
@pytest.mark.slow
def test_the_examples_run(page, tmp_path, marker_model):
    shutil.copytree(marker_model, tmp_path / "my-model")
    source = make_video(tmp_path / "clip.mp4", walking_frames(12))
    (tmp_path / "manifest.txt").write_text("clip\n")
    store(tmp_path / "dataset", "clip", three_people(12), source=source)
    Image.fromarray(next(iter(walking_frames(1)))).save(tmp_path / "photo.jpg")
    script = "\n".join(map(textwrap.dedent, EXAMPLE.findall(page.read_text())))
    (tmp_path / "examples.py").write_text(script.replace('Estimator("dwpose"', 'Estimator("my-model"'))
    done = subprocess.run([sys.executable, "examples.py"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
