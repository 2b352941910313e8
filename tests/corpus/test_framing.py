"""Crops that hold the person, hold still, and keep their shape."""

import numpy as np
import pytest

from rayjobs.corpus.framing import CROPS, crop_boxes, faces_camera
from rayjobs.people import LEFT_HAND, PARTS
from rayjobs.video.cropping import cut
from tests.support.marked_videos import marker_near, picture, walker
from tests.support.poses import HEIGHT, WIDTH, meta_for, people_at

META = meta_for("a", 96)


def pose_at(places, jitter=1.0):
    """One person of height 80 at each x."""
    people = people_at(*((x, 120, 80) for x in places))
    noise = np.random.default_rng(0).normal(0, jitter, (len(places), 1, 2))
    return np.dstack([people.keypoints + noise, np.full(people.scores.shape, 0.9)]).astype(np.float32)


def test_somebody_who_stays_in_place_gets_one_box():
    boxes = crop_boxes("person", pose_at(160 + 3 * np.sin(np.arange(96) / 5)), (64, 96), META)
    assert not np.ptp(boxes, axis=0).any() and 80 < boxes[0, 3] < 110


@pytest.mark.parametrize("name", CROPS)
def test_a_box_follows_a_walker_without_their_jitter_and_holds_them(name):
    pose = pose_at(np.linspace(60, 260, 96), jitter=0.5)
    boxes = crop_boxes(name, pose, (64, 96), META)
    points = pose[:, PARTS.get(name, slice(None)), :2]
    inside = (points - boxes[:, None, :2]) / boxes[:, None, 2:]
    jitter, own = (np.diff(x, 2, axis=0).std() for x in (boxes[:, 0], points[:, 0, 0]))
    assert (np.abs(inside - 0.5) < 0.5).all() and np.ptp(boxes[:, 0]) > 150 and jitter < own / 4


def test_a_box_jumps_at_a_cut_and_stays_in_the_picture():
    boxes = crop_boxes("person", pose_at([20] * 10 + [300] * 10, jitter=0), (96, 96), META, cuts=[10])
    assert len(np.unique(boxes, axis=0)) == 2
    assert boxes[9, 0] == 0 and boxes[10, 0] + boxes[10, 2] == pytest.approx(WIDTH, abs=0.01)


def test_a_hand_that_is_lost_keeps_its_box_and_one_that_is_never_seen_has_none():
    pose = pose_at([160] * 20, jitter=0)
    expected = crop_boxes("left_hand", pose, (32, 32), META)
    pose[5:, LEFT_HAND] = 0
    np.testing.assert_array_equal(crop_boxes("left_hand", pose, (32, 32), META), expected)
    never = crop_boxes("left_hand", pose, (32, 32), META, cuts=[5])[5:]
    assert not never.any() and not cut(np.full((9, 9, 3), 255, np.uint8), never[0], (32, 32)).any()


def test_only_a_face_towards_the_camera_faces_it():
    pose = pose_at([160] * 4, jitter=0)
    pose[1, :, 0] = 320 - pose[1, :, 0]  # from behind
    pose[2, 0, 0] += 5  # in profile
    pose[3, 1, 2] = 0.1
    assert faces_camera(pose).tolist() == [True, False, False, False]


@pytest.mark.parametrize("step", [0.2, 0.9, 1, 1.7, 2, 3.4])
def test_a_cut_puts_a_marker_where_its_box_says(step):
    people = walker(3)
    nose = people.keypoints[0, 0]
    box = nose[0] - 41.3 * step, nose[1] - 38.6 * step, 80 * step, 80 * step
    found = marker_near(cut(picture(3, people), box, (80, 80)), (41.3, 38.6), 8 / step)
    np.testing.assert_allclose(found, (41.3, 38.6), atol=0.15)


def test_outside_the_picture_is_black_and_a_fine_pattern_does_not_alias():
    stripes = np.zeros((HEIGHT, WIDTH, 3), np.uint8)
    stripes[:, ::4] = 200
    crop = cut(stripes, (-40, 0, 160, 160), (40, 40))
    assert not crop[:, :10].any() and (crop[:, 10:] == 50).all()
