import numpy as np

from rayjobs.people import People
from rayjobs.video.draw import TRACK_COLOURS, draw_skeletons
from tests.support.poses import people_at


def black(scale=1):
    return np.zeros((480 * scale, 640 * scale, 3), np.uint8)


def test_each_track_has_its_colour_and_the_picture_is_kept():
    picture, people = black(), people_at((160, 240, 400), (480, 240, 400))
    drawn = draw_skeletons(picture, people, [3, 0])
    thighs = people.keypoints[:, [11, 13]].mean(axis=1).round().astype(int)
    assert [tuple(drawn[y, x]) for x, y in thighs] == [TRACK_COLOURS[3], TRACK_COLOURS[0]]
    assert not picture.any()


def test_strokes_grow_with_the_picture():
    small, large = (draw_skeletons(black(k), people_at((320 * k, 240 * k, 400 * k))) for k in (1, 4))
    assert 0.5 < (large > 127).any(axis=-1).mean() / (small > 127).any(axis=-1).mean() < 2


def test_unseen_and_absurd_points_are_left_out():
    people = people_at(*[(320, 240, 400)] * 3)
    people.scores[0], people.keypoints[1], people.keypoints[2] = 0.1, np.nan, 1e30
    people.boxes[1], people.boxes[2, 2:] = np.nan, np.inf
    assert not draw_skeletons(black(), people).any()
    assert not draw_skeletons(black(), People.nobody()).any()
