"""The inputs that users reported, against the values that came with them."""

import json
import warnings
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image

from rayjobs import Corpus, read_frames
from rayjobs.errors import UsageError
from rayjobs.inputs.manifest import read_manifest
from tests.support.commands import rayjobs
from tests.support.poses import store
from tests.support.scenes import signer


@pytest.fixture
def reported(reference_data):
    """Gives a case's folder and its right values."""
    folder = reference_data / "reported-2"
    expected = json.loads((folder / "expected.json").read_text())
    return lambda name: (folder / name, expected.get(name))


def samples(tmp_path, captions):
    store(tmp_path, captions.name.split(".")[0], signer(24) * 9)
    corpus = Corpus(tmp_path, captions=captions)
    return [{key: sample[key] for key in ("start", "end", "text")} for sample in corpus], corpus.skipped


@pytest.mark.parametrize(
    "name", ["rolling_srt", "srt_blank_inside", "srt_no_blank_between", "srt_short_arrow"]
)
def test_captions(tmp_path, reported, name):
    folder, right = reported(name)
    assert samples(tmp_path, next(folder.glob("*.srt"))) == (right["samples"], {})


def test_typed_captions(tmp_path, reported):
    folder, _ = reported("typed_captions")

    def texts(name):
        return [sample["text"] for sample in samples(tmp_path / name, folder / name)[0]]

    assert texts("crcrlf.srt") == texts("doublespaced.srt") == ["Café \u2013 \u201cone\u201d", "Two lines"]
    assert texts("typo.srt") == ["One", "Two", "Three", "5 --> 6 is the arrow"]
    with warnings.catch_warnings(action="ignore"):
        assert "UTF-8" in str(samples(tmp_path, folder / "ansi.srt")[1])


@pytest.mark.parametrize(
    ("name", "columns"),
    [
        ("frame_numbers", "unit=frames"),
        ("clips_listed_in_a_cell", None),
        ("video_named_by_url", None),
        ("csv_without_header", None),
        ("txt_table_unknown_columns", "video=name"),
        ("times_under_other_names", None),
    ],
)
def test_tables(reported, name, columns):
    folder, right = reported(name)
    if columns:
        with pytest.raises(UsageError, match=f"Add --columns {columns}"):
            read_manifest(folder / right["manifest"], columns=right.get("columns"))
    entries = read_manifest(folder / right["manifest"], columns=columns)
    for entry, row in zip(entries, right.get("clips") or right["videos"], strict=True):
        start, end = (entry.clip.start_s, entry.clip.end_s) if entry.clip else (None, None)
        video = entry.path.removeprefix(f"{folder}/").removesuffix(".mp4")
        found = {"id": entry.video_id, "video": video, "start": start, "end": end, "text": entry.text}
        assert {key: found[key] for key in row} == row and not entry.fault


def test_pictures(reported):
    def frames(name, fps=24):
        folder, right = reported(name)
        images = [image for _, image in read_frames(folder / right["file"], fps)]
        assert {image.shape for image in images} == {(right["height"], right["width"], 3)}
        return images

    assert [len(frames(name)) for name in ("tiled_heic", "webp_exif_prefix", "animated_webp")] == [1, 1, 24]
    assert len(frames("animated_webp", "source")) == 10
    with Image.open(reported("webp_exif_prefix")[0] / "upright.png") as upright:
        np.testing.assert_array_equal(frames("webp_exif_prefix")[0], upright.convert("RGB"))


def test_the_anamorphic_video(tmp_path, reported, extract):
    extract(reported("anamorphic_render")[0], tmp_path / "out")
    rayjobs("render", tmp_path / "out/wide", check=True)
    rayjobs("render", tmp_path / "out", "--style", "dwpose", "--out", tmp_path / "drawn", check=True)
    for path in ("out/wide/skeletons.mp4", "drawn/wide.mp4"):
        with av.open(str(tmp_path / path)) as container:
            assert container.streams.video[0].display_aspect_ratio == Fraction(16, 9)
