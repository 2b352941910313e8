import pickle
import random

import numpy as np
import pytest

from rayjobs import Corpus
from rayjobs.errors import UsageError
from rayjobs.people import LEFT_HAND, RIGHT_HAND, People
from tests.support.poses import WIDTH, store
from tests.support.scenes import signer

# The face's points as a mirror orders them, from the `swap` fields of COCO-WholeBody's definition in mmpose.
FACE_MIRROR = [*range(16, -1, -1), *range(26, 16, -1), 27, 28, 29, 30, 35, 34, 33, 32, 31]
FACE_MIRROR += [45, 44, 43, 42, 47, 46, 39, 38, 37, 36, 41, 40, 54, 53, 52, 51, 50, 49, 48]
FACE_MIRROR += [59, 58, 57, 56, 55, 64, 63, 62, 61, 60, 67, 66, 65]
MIRROR = [0, 2, 1, 4, 3, 6, 5, 8, 7, 10, 9, 12, 11, 14, 13, 16, 15, 20, 21, 22, 17, 18, 19]
MIRROR += [*np.add(FACE_MIRROR, 23), *range(112, 133), *range(91, 112)]


def talk():
    """Nobody is in frame 2. Frame 4 lacks the left hand's wrist, and frame 5 one of its fingers' points."""
    frames = signer(8)
    frames[2] = People.nobody()
    for frame, point in ((4, LEFT_HAND.start), (5, LEFT_HAND.start + 3)):
        frames[frame].keypoints[0, point] = frames[frame].scores[0, point] = 0
    return frames


def store_pose(dataset, pose):
    frames = signer(len(pose))
    for people, points in zip(frames, pose, strict=True):
        people.keypoints[0] = points[:, :2]
        people.scores[0] = points[:, 2]
    return store(dataset, "talk", frames).parent


@pytest.fixture
def dataset(store_linked):
    return store_linked("talk", talk())


def pose_of(path, **options):
    return Corpus(path, **options)[0]["pose"]


def test_any_points_in_any_order(dataset):
    whole = pose_of(dataset)
    chosen = pose_of(dataset, points=["left_wrist", np.int64(0), "feet", 132])
    np.testing.assert_array_equal(chosen, whole[:, [9, 0, *range(17, 23), 132]], strict=True)
    uni_sign = whole[:, np.r_[0, 3:11, 91:133, 23:40:2, 83:91, 53]]
    assert uni_sign.shape[1] == 69
    np.testing.assert_array_equal(pose_of(dataset, points="uni-sign"), uni_sign)


def test_a_flip_mirrors_the_picture_and_twice_undoes_itself(dataset, tmp_path):
    whole = pose_of(dataset)
    expected = whole[:, MIRROR]
    expected[..., 0] = np.where(expected[..., 2] > 0, WIDTH - 1 - expected[..., 0], 0)
    flipped = pose_of(dataset, flip=1)
    np.testing.assert_array_equal(flipped, expected, strict=True)
    np.testing.assert_array_equal(pose_of(dataset, flip=1, parts="left_hand"), expected[:, LEFT_HAND])
    np.testing.assert_allclose(pose_of(store_pose(tmp_path / "mirror", flipped), flip=1), whole, atol=1e-4)


@pytest.mark.parametrize("normalize", [None, "shoulders"])
@pytest.mark.parametrize("relative_hands", [False, True])
def test_a_flip_is_what_the_mirrored_video_would_give(dataset, tmp_path, normalize, relative_hands):
    mirror = store_pose(tmp_path / "mirror", pose_of(dataset, flip=1))
    options = {"normalize": normalize, "relative_hands": relative_hands, "fill_gaps": 1, "points": "uni-sign"}
    np.testing.assert_allclose(pose_of(dataset, flip=1, **options), pose_of(mirror, **options), atol=1e-4)


def test_flips_are_drawn_at_each_reading_and_follow_the_seed(dataset):
    corpus = pickle.loads(pickle.dumps(Corpus(dataset, flip=0.25)))
    random.seed(0)
    samples = [corpus[0] for _ in range(40)]
    outcomes = [sample["flipped"] for sample in samples]
    assert 0 < sum(outcomes) < 20
    poses = {flipped: pose_of(dataset, flip=flipped) for flipped in (False, True)}
    for sample in samples:
        np.testing.assert_array_equal(sample["pose"], poses[sample["flipped"]])
    random.seed(0)
    assert [corpus[0]["flipped"] for _ in outcomes] == outcomes


def test_hands_lie_about_their_wrists_and_missing_points_stay_zero(dataset):
    expected = pose_of(dataset)
    for hand in (LEFT_HAND, RIGHT_HAND):
        expected[:, hand, :2] -= expected[:, [hand.start], :2]
    expected[4, LEFT_HAND] = expected[5, LEFT_HAND.start + 3] = 0
    np.testing.assert_array_equal(pose_of(dataset, relative_hands=True), expected, strict=True)
    np.testing.assert_array_equal(pose_of(dataset, relative_hands=True, points=[95]), expected[:, [95]])
    assert pose_of(dataset, relative_hands=True, fill_gaps=1)[[2, 4], 95, :2].any(axis=1).all()


def test_shards_are_arranged_as_their_own_cleaning_and_parts_allow(dataset, export_shards):
    parts = "right_hand,body,left_hand"
    shards = export_shards("--parts", parts, "--normalize=shoulders", "--fill-gaps=1")
    options = {"flip": 1, "relative_hands": True, "fps": 30}
    expected = pose_of(dataset, parts=parts, normalize="shoulders", fill_gaps=1, **options)
    np.testing.assert_array_equal(pose_of(shards, **options), expected)
    with pytest.raises(UsageError, match="points needs face_0"):
        Corpus(shards, points="uni-sign")
    with pytest.raises(UsageError, match="flip needs right_hand_root"):
        Corpus(export_shards("--parts=left_hand"), flip=0.5)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"points": "left wrist"}, "did you mean 'left_wrist'"),
        ({"points": [133]}, "from 0 to 132"),
        ({"points": [-1]}, "from 0 to 132"),
        ({"points": [True, False]}, "from 0 to 132"),
        ({"points": []}, "empty"),
        ({"points": [0], "parts": "body"}, "not both"),
        ({"flip": 50}, "a chance"),
        ({"fps": 0}, "fps must be"),
        ({"window": 2.5}, "window must be"),
    ],
)
def test_mistakes_are_explained(dataset, options, cause):
    with pytest.raises(UsageError, match=cause):
        Corpus(dataset, **options)
