import re
import zipfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rayjobs
from rayjobs.dataset.layout import Format
from rayjobs.dataset.loading import check_result
from tests.support.poses import people_at, store, store_old, three_people


@pytest.fixture(scope="module")
def poses(tmp_path_factory):
    return rayjobs.load(store(tmp_path_factory.mktemp("dataset"), "clip", stride=2))


@pytest.mark.parametrize("format", Format)
def test_any_of_a_results_paths_will_do(tmp_path, format):
    folder = store(tmp_path, "clip", format=format)
    for path in (folder, folder / "npz", max((folder / "npz").glob("*.npz"))):
        assert repr(rayjobs.load(str(path))) == "<Poses of 'clip': 6 frames of 320x240 at 24 fps, 3 tracks>"


def test_wrong_paths_are_explained(tmp_path):
    store(tmp_path, "clip")
    (tmp_path / "notes.txt").write_text("hello")
    np.savez(tmp_path / "other.npz", x=1)
    causes = {
        "": "this is a dataset",
        "nowhere": "no such",
        "notes.txt": "not an .npz",
        "other.npz": "neither",
    }
    for name, cause in causes.items():
        with pytest.raises(rayjobs.RayjobsError, match=f"{name}: .*{cause}"):
            rayjobs.load(tmp_path / name)


def test_a_frames_people_and_their_parts(poses):
    frame, truth = poses.frame(3), three_people()[1]
    assert (frame.index, len(frame), frame.track_id.tolist()) == (3, 3, [0, 1, 2])
    parts = [frame.body, frame.feet, frame.face, frame.left_hand, frame.right_hand]
    assert [part.shape for part in parts] == [(3, count, 3) for count in (17, 6, 68, 21, 21)]
    assert np.array_equal(np.hstack(parts), np.dstack([truth.keypoints, truth.scores]))
    assert poses.frame(5).face.shape == (0, 68, 3)


def test_a_track_has_a_row_for_each_frame(poses):
    track = poses.track(2)
    assert track.shape == (6, 133, 3)
    assert track[:, 0, 0].tolist() == [270, 269, 0, 267, 266, 265]
    assert not track[2].any()
    assert np.array_equal(poses.track(2, "left_hand"), track[:, 91:112])


def test_the_dominant_track_comes_first(poses):
    assert poses.tracks == [1, 2, 0]
    assert np.array_equal(poses.track(), poses.track(1))


def test_a_passer_by_close_to_the_camera_is_not_dominant(tmp_path):
    frames = [people_at(*[(60, 120, 240)] * (k < 2), (250, 120, 120)) for k in range(20)]
    assert rayjobs.load(store(tmp_path, "clip", frames)).tracks == [1, 0]


def test_what_is_not_there_is_named(poses):
    for index in (0, 2, 13):
        with pytest.raises(KeyError, match="from 1 to 11 in steps of 2"):
            poses.frame(index)
    with pytest.raises(KeyError, match="no track 7"):
        poses.track(7)
    with pytest.raises(KeyError, match="did you mean 'left_hand'"):
        poses.track(0, "lefthand")


@pytest.fixture(scope="module", params=[store, store_old])
def victim(request, tmp_path_factory):
    dataset = tmp_path_factory.mktemp("dataset")
    path = request.param(dataset, "clip", three_people(1)) / "npz" / "poses.npz"
    with zipfile.ZipFile(path) as file:
        members = {name: file.read(name) for name in file.namelist()}
    return dataset, path, path.read_bytes(), members, rayjobs.load(path)


def flipped(data, at, bit):
    at %= len(data)
    return data[:at] + bytes([data[at] ^ 1 << bit]) + data[at + 1 :]


@settings(max_examples=300)
@given(st.integers(-1500, 9000), st.integers(0, 7))
def test_a_flipped_bit_is_noticed_or_harmless(victim, at, bit):
    dataset, path, data, _, original = victim
    path.write_bytes(flipped(data, at, bit))
    if check_result(dataset, "clip") is None:
        assert np.array_equal(rayjobs.load(path).keypoints, original.keypoints)


@settings(max_examples=300)
@given(st.integers(0, 8), st.integers(0, 700), st.integers(0, 7))
def test_nonsense_behind_a_good_checksum_gets_a_cause(victim, member, at, bit):
    dataset, path, _, members, original = victim
    with zipfile.ZipFile(path, "w") as file:
        for position, (name, data) in enumerate(members.items()):
            file.writestr(name, flipped(data, at, bit) if position == min(member, len(members) - 1) else data)
    problem = check_result(dataset, "clip")
    if problem is None:  # The flip changed a value, or a byte that means nothing.
        found = rayjobs.load(path)
        assert found.keypoints.shape == original.keypoints.shape and np.isfinite(found.keypoints).all()
        assert np.array_equal(found.frame_index, original.frame_index)
    else:
        assert re.match(r"(poses\.npz|\.complete): \S", problem) and "no such file" not in problem
        assert "CRC" not in problem, "the checksum is good, so the cause must lie behind it"
