from dataclasses import replace

import numpy as np
import pytest

from rayjobs import load
from rayjobs.corpus.page import timelines
from rayjobs.dataset.formats.archive import read_note
from rayjobs.dataset.layout import Format, poses_file
from rayjobs.dataset.presence import ALL, MOST, NONE, SOME, levels_of, presence_of
from rayjobs.people import LEFT_HAND, People
from tests.support.poses import meta_for, people_at, rewrite, segments, store, store_result
from tests.support.renders import poses_from


def steps(lane):
    return np.flatnonzero(levels_of(lane)).tolist()


def test_each_step_tells_how_many_of_its_frames_show_a_part():
    frames = [people_at((160, 120, 200)) for _ in range(400)]
    for position in (0, 1, 2, 3, 4, 5, 6, 399):
        frames[position].scores[0, LEFT_HAND] = 0.2
    frames[200:240] = [People.nobody()] * 40
    presence = presence_of(poses_from(frames, cuts=[201, 400]))
    assert levels_of(presence.left_hand) == [NONE, SOME, *[ALL] * 48, *[NONE] * 10, *[ALL] * 39, MOST]
    assert steps(presence.right_hand) == steps(presence.face) == [*range(50), *range(60, 100)]
    assert steps(presence.cuts) == [50, 99]
    assert (presence.start_s, presence.end_s) == (0, 16.667)


def test_steps_go_by_time_and_the_longest_tracks_get_lanes():
    poses = poses_from([people_at((160, 120, 200))] * 10)
    times = 60 + np.array([0, 1, 2, 3, 4, 5, 6, 7, 18, 19.0])
    presence = presence_of(
        replace(poses, stored_times=times, track_id=np.int32([0, 1, 1, 2, 2, 3, 4, 4, 5, 5]))
    )
    assert [track for track, _ in presence.tracks] == [1, 2, 4, 5]
    assert steps(presence.tracks[2][1]) == [*range(30, 90)]
    assert (presence.other_count, steps(presence.others)) == (2, [*range(5), *range(25, 30)])
    assert steps(presence.new_tracks) == [5, 15, 25, 30, 90]
    assert (presence.start_s, presence.end_s) == (60, 80)


def test_poses_are_read_only_for_a_result_without_its_own_and_then_once(tmp_path, monkeypatch):
    for format in Format:
        store(tmp_path, format, format=format)
    rewrite(store(tmp_path, "older \udcff"))
    ids = [*Format, "older \udcff"]
    expected = {video_id: presence_of(load(tmp_path / video_id)) for video_id in ids}
    assert timelines.read_presences(tmp_path, [*ids, "gone"]) == expected
    with monkeypatch.context() as patch:
        patch.setattr(timelines, "read_result", lambda path: pytest.fail(f"{path} was read"))
        assert timelines.read_presences(tmp_path, ids) == expected
    rewrite(store(tmp_path, ids[-1], [People.nobody()]))
    assert timelines.read_presences(tmp_path, ids)[ids[-1]].tracks == []


def test_a_long_note_is_read_too(tmp_path):
    meta = replace(meta_for("a", 1), text="手" * 4000)
    store_result(tmp_path, meta, segments([People.nobody()]), Format.SIGNVERSE)
    assert read_note(poses_file(tmp_path, "a"))["meta"]["text"] == meta.text
