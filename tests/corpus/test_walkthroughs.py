"""The two walk-throughs of docs/training.md, as they are written."""

import re
import shlex
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

from rayjobs import Corpus
from rayjobs.video.reader import read_every_frame
from tests.support.commands import rayjobs, require
from tests.support.corpora import QUICK, SIZE
from tests.support.markers import walking_frames, walking_people
from tests.support.videos import make_video

PAGE = (Path(__file__).parents[2] / "docs" / "training.md").read_text()


def block(heading, language):
    return re.search(rf"## {heading}\n.*?```{language}\n(.*?)```", PAGE, re.DOTALL)[1]


@pytest.fixture
def run(tmp_path, shared_ray, marker_model):
    make_video(tmp_path / "videos" / "talk.mp4", walking_frames(50, 1, SIZE), 25)

    def run_(commands):
        for _, *words in map(shlex.split, commands.splitlines()):
            own = ["--model", marker_model, "--workers", 1, *QUICK] if words[0] == "extract" else []
            rayjobs(*words, *own, cwd=tmp_path, env=shared_ray.env, check=True)

    return run_


def test_from_a_sentence_table_to_padded_batches(tmp_path, run):
    require(find_spec("torch"), "PyTorch is not installed")
    table = tmp_path / "sentences.tsv"
    table.write_text("video\tstart\tend\ttext\ntalk\t0.1\t0.6\tHello\ntalk\t1\t2\tGood bye\n")
    run(block("Sentences to padded batches", "sh"))
    script = block("Sentences to padded batches", "python")
    assert len(script.splitlines()) < 10
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert printed == "(2, 24, 59, 3) [12 24] ['Hello', 'Good bye']\n"

    run("rayjobs extract sentences.tsv --video-dir videos --out clips")
    cut = list(Corpus(tmp_path / "dataset", clips=table))
    for extracted in (Corpus(tmp_path / "clips"), Corpus(tmp_path / "clips", clips=table)):
        np.testing.assert_equal(list(extracted), cut)


def test_from_a_folder_of_videos_to_conditioning_videos(tmp_path, run):
    run(block("Conditioning videos", "sh"))
    pictures = list(read_every_frame(tmp_path / "conditioning" / "talk.mp4"))
    assert len(pictures) == 50
    for number, picture in enumerate(pictures, 1):
        assert (picture.shape[1::-1], picture[:8].max() < 16) == (SIZE, True)
        for x, y in walking_people(number, 1, SIZE)[0].markers.astype(int):
            assert picture[y, x].min() > 150  # A face's points are white, and are drawn last.
