from importlib.util import find_spec

import cv2
import numpy as np
import pytest

import rayjobs
from rayjobs.errors import UsageError
from rayjobs.people import FACE, People
from tests.support import controlnet
from tests.support.poses import HEIGHT, WIDTH, people_at, store

SIZE = (640, 480)


def colours(picture):
    return set(map(tuple, picture[picture.any(axis=-1)].tolist()))


@pytest.mark.skipif(not find_spec("controlnet_aux"), reason="controlnet_aux is not installed")
@pytest.mark.parametrize("seed", range(8))
def test_people_who_overlap_and_leave_the_picture_are_drawn_as_controlnet_draws_them(seed):
    random = np.random.default_rng(seed)
    people = people_at((300, 240, 400), (330, 260, 440), (10, 60, 300), (620, 420, 380))
    people.keypoints[:] += random.normal(0, 6, people.keypoints.shape)
    people.scores[:] = random.uniform(0.2, 1, people.scores.shape)
    theirs = controlnet.drawing(*controlnet.arguments(people, SIZE), SIZE)
    assert controlnet.equal_share(rayjobs.draw(people, SIZE), theirs) >= 0.99


def test_a_real_frame_is_drawn_as_controlnet_drew_it(reference_data):
    theirs = cv2.imread(str(reference_data / "three_people-frame-10-dwpose.png"), cv2.IMREAD_COLOR_RGB)
    poses = rayjobs.load(reference_data / "signverse" / "three_people")
    shares = [
        controlnet.equal_share(rayjobs.draw(poses.frame(k), theirs.shape[1::-1]), theirs) for k in (10, 13)
    ]
    assert shares[0] >= 0.99 > shares[1]


def test_a_result_is_stretched_to_the_size(tmp_path):
    people = people_at((160, 120, 200))
    frame = rayjobs.load(store(tmp_path, "clip", [people])).frame(1)
    stretched = np.c_[people.keypoints[0] * (2, 3), people.scores[0]]
    size = (2 * WIDTH, 3 * HEIGHT)
    np.testing.assert_array_equal(rayjobs.draw(frame, size), rayjobs.draw(stretched, size))


def test_mimicmotion_fades_by_score_and_swaps_red_and_blue():
    pose = np.zeros((133, 3))
    pose[0], pose[FACE.start] = (100, 100, 0.5), (300, 100, 0.2)
    picture = rayjobs.draw(pose, (2160, 2160), "mimicmotion")
    assert colours(picture) == {(0, 0, 127), (51, 51, 51)}


def test_wan_has_toes_no_face_and_a_higher_threshold():
    people = people_at((320, 240, 440))
    assert {(200, 200, 0), (100, 100, 0)} <= colours(rayjobs.draw(people, SIZE, "wan"))
    assert (255, 255, 255) not in colours(rayjobs.draw(people, SIZE, "wan"))
    people.scores[:] = 0.45
    assert [rayjobs.draw(people, SIZE, style).any() for style in ("wan", "dwpose")] == [False, True]


@pytest.mark.parametrize("style", ["dwpose", "mimicmotion", "wan"])
def test_nobody_and_wild_points_give_black(style):
    for frame in (People.nobody(), np.full((133, 3), np.nan), np.full((2, 133, 3), 1e12)):
        np.testing.assert_array_equal(
            rayjobs.draw(frame, (9, 7), style), np.zeros((7, 9, 3), np.uint8), strict=True
        )


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [((np.zeros((17, 3)), SIZE), "133 points"), ((None, (0, 5)), "size"), ((None, SIZE, "dw"), "no style")],
)
def test_mistakes_are_explained(arguments, cause):
    with pytest.raises(UsageError, match=cause):
        rayjobs.draw(*arguments)
