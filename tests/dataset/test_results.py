import json
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import rayjobs
from rayjobs.dataset import layout
from rayjobs.dataset.formats.archive import BadResult
from rayjobs.dataset.formats.frames import PoseFrames
from rayjobs.dataset.layout import Format
from rayjobs.dataset.loading import check_result
from rayjobs.errors import UsageError
from rayjobs.people import People
from tests.support.poses import (
    contents,
    meta_for,
    people_at,
    rewrite,
    segments,
    store,
    store_result,
    three_people,
)

every_format = pytest.mark.parametrize("format", Format)


def test_the_native_file_opens_with_plain_numpy(tmp_path):
    frames = three_people()
    with np.load(store(tmp_path, "clip", frames, stride=2) / "npz" / "poses.npz") as file:
        arrays = dict(file)
    meta = json.loads(str(arrays.pop("meta")))
    assert {name: (array.shape, array.dtype.name) for name, array in arrays.items()} == {
        "format_version": ((), "int32"),
        "frame_index": ((6,), "int32"),
        "person_offsets": ((7,), "int64"),
        "keypoints": ((15, 133, 2), "float32"),
        "scores": ((15, 133), "float32"),
        "boxes": ((15, 4), "float32"),
        "box_scores": ((15,), "float32"),
        "track_id": ((15,), "int32"),
    }
    assert arrays["format_version"] == 2
    assert arrays["frame_index"].tolist() == [1, 3, 5, 7, 9, 11]
    assert arrays["person_offsets"].tolist() == [0, 3, 6, 6, 9, 12, 15]
    assert arrays["track_id"].tolist() == [0, 1, 2] * 5
    assert np.array_equal(arrays["keypoints"], People.concatenate(frames).keypoints)
    unstated = {"clip": None, "text": "", "pixel_ratio": 1, "source_fps": None}
    assert meta | unstated == vars(meta_for("clip", 6, stride=2)) and len(meta) == 9


def test_a_version_1_file_still_opens():
    poses = rayjobs.load(Path(__file__).with_name("version_1.npz"))
    assert (poses.meta.video_id, poses.meta.fps, poses.meta.frame_stride) == ("clip", 24, 2)
    assert [(frame.index, frame.track_id.tolist()) for frame in poses] == [(1, [0, 1]), (3, []), (5, [1])]
    assert poses.frame(5).body[0, 0].tolist() == pytest.approx([200, 34, 0.9])


def test_a_newer_version_is_refused(tmp_path):
    rewrite(store(tmp_path, "clip"), format_version=lambda _: np.int32(3), keypoints=None)
    with pytest.raises(rayjobs.RayjobsError, match=r"poses.npz: format version 3 is newer .* upgrade"):
        rayjobs.load(tmp_path / "clip")


@every_format
def test_the_bytes_do_not_depend_on_segments(tmp_path, format):
    one, other = (contents(store(tmp_path / str(n), "clip", format=format, length=n)) for n in (1, 5))
    del one["npz/.complete"], other["npz/.complete"]
    assert one == other


def test_a_long_result_passes_through_its_spools_whole(tmp_path):
    frames = [people_at((k % 7, 100, 100)) for k in range(2500)]
    poses = rayjobs.load(store(tmp_path, "long", frames, length=300))
    assert np.array_equal(poses.keypoints, People.concatenate(frames).keypoints)
    assert sorted(contents(tmp_path)) == ["long/npz/.complete", "long/npz/poses.npz"]


@every_format
@pytest.mark.parametrize("video_id", ["-a b.c=é", "two\nlines", "\udcff", " padded "])
def test_odd_ids_an_odd_rate_and_an_empty_room(tmp_path, format, video_id):
    store(tmp_path, video_id, [People.nobody()], format, fps=30000 / 1001, stride=3)
    assert list(layout.completed_ids(tmp_path)) == [video_id]
    assert layout.format_of(layout.read_marker(tmp_path, video_id)) == format
    assert check_result(tmp_path, video_id) is None
    poses = rayjobs.load(tmp_path / video_id)
    assert (poses.meta.fps, poses.tracks, poses.track().shape) == (30000 / 1001, [], (1, 133, 3))


@pytest.mark.parametrize("video_id", ["", "..", "../x", "/x", ".rayjobs"])
def test_no_id_leaves_the_dataset(tmp_path, video_id):
    with pytest.raises(UsageError):
        store(tmp_path / "dataset", video_id)
    assert not list(tmp_path.iterdir())


@every_format
def test_the_old_result_stays_until_the_new_is_published(tmp_path, format):
    store(tmp_path, "clip", format=format)
    before = contents(tmp_path)

    def refuse():
        assert check_result(tmp_path, "clip") is None
        raise PermissionError

    with pytest.raises(PermissionError):
        store_result(tmp_path, meta_for("clip", 2), segments(three_people(2)), format, refuse)
    assert contents(tmp_path) == before


@every_format
def test_a_late_writer_whose_folder_is_being_swept_up_harms_nothing(tmp_path, format):
    store(tmp_path, "clip", format=format)
    before = contents(tmp_path)

    def sweep():
        for path in tmp_path.glob(".*/*.npz"):
            path.unlink()

    with pytest.raises(FileNotFoundError):
        store_result(tmp_path, meta_for("clip", 6), segments(three_people()), format, sweep)
    assert contents(tmp_path) == before


@every_format
@pytest.mark.parametrize("old_format", Format)
def test_a_new_result_replaces_all_of_the_old(tmp_path, old_format, format):
    store(tmp_path / "redone", "clip", format=old_format)
    redone, fresh = (store(tmp_path / name, "clip", three_people(2), format) for name in ("redone", "fresh"))
    assert sorted(path.name for path in redone.rglob("*")) == sorted(path.name for path in fresh.rglob("*"))
    assert len(rayjobs.load(redone)) == 2


def test_a_killed_writer_leaves_nothing_complete(tmp_path):
    script = """
import os, sys, pathlib
from tests.support.poses import *
store_result(pathlib.Path(sys.argv[1]), meta_for("clip", 6), segments(three_people()), Format.NATIVE,
             lambda: os.kill(os.getpid(), 9))
"""
    killed = subprocess.run([sys.executable, "-c", script, tmp_path], cwd=Path(__file__).parents[2])
    assert killed.returncode == -signal.SIGKILL
    assert contents(tmp_path) and not layout.is_complete(tmp_path, "clip")
    store(tmp_path, "clip")
    assert sorted(path.name for path in (tmp_path / "clip" / "npz").iterdir()) == [".complete", "poses.npz"]


@every_format
def test_wrong_frames_are_never_stored(tmp_path, format):
    first, second, third = segments(three_people(), length=2)
    broken = replace(third, people=replace(third.people, scores=third.people.scores * np.nan))
    for chunks in ([first, second], [first, third], [first, second, third, third], [first, second, broken]):
        with pytest.raises(BadResult, match=r"missing|not finite"):
            store_result(tmp_path, meta_for("clip", 6), chunks, format)
        assert not list(tmp_path.iterdir())


def test_a_segment_comes_back_or_is_refused(tmp_path):
    path, (segment,) = tmp_path / "segment.npz", segments(three_people(), length=6)
    segment.save(path)
    assert [(index, len(people)) for index, people in PoseFrames.read(path)][1:4] == [(2, 3), (3, 0), (4, 3)]
    assert np.array_equal(PoseFrames.read(path).people.scores, segment.people.scores)
    path.write_bytes(path.read_bytes()[:5000])
    with pytest.raises(BadResult, match="damaged"):
        PoseFrames.read(path)
