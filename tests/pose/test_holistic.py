"""The real networks on real people. Expected places were read off the drawn frames."""

from dataclasses import asdict

import numpy as np
import pytest

from rayjobs import Estimator, read_frames
from rayjobs.people import BODY, CONFIDENT, FACE, LEFT_HAND, LEFT_WRIST, RIGHT_HAND, RIGHT_WRIST
from rayjobs.pose.options import FAST
from tests.support.markers import assert_same_people

pytestmark = pytest.mark.slow

NOSE, LEFT_EYE, RIGHT_EYE = 0, 1, 2
MIRRORED_BODY = [0, *(point + (1 if point % 2 else -1) for point in range(1, 17))]


@pytest.fixture(scope="module")
def estimator(holistic_model):
    return Estimator(holistic_model, provider="cpu")


@pytest.fixture(scope="module")
def frames(samples):
    return {name: [image for _, image in read_frames(path, stop=18)] for name, path in samples.items()}


@pytest.fixture(scope="module")
def three(estimator, frames):
    return estimator(frames["three_people"][::8])


@pytest.fixture(scope="module")
def woman(frames):
    """She faces the camera, with her face and left hand in view."""
    return np.ascontiguousarray(frames["two_people"][0][380:1000, 560:1020])


def seen(people, index, part):
    return (people.scores[index, part] > CONFIDENT).all()


def diagonal(people, index=0):
    return np.linalg.norm(people.boxes[index, 2:] - people.boxes[index, :2])


def test_near_and_far_people_are_each_found_once(three):
    for people in three:
        assert len(people) == 3
        noses = people.keypoints[np.argsort(people.keypoints[:, NOSE, 0]), NOSE]
        assert (np.abs(noses - [(78, 350), (600, 490), (800, 880)]) < [[30], [130], [70]]).all()


def test_scores_and_boxes_mean_what_they_say(three):
    for people in three:
        assert np.isfinite(people.keypoints).all()
        assert ((people.scores >= 0) & (people.scores <= 1)).all()
        assert (np.diff(people.box_scores) <= 0).all()
        assert (people.box_scores > 0.5).all()
        assert not people.scores[:, [18, 21]].any(), "the model gives no little toes"
        for keypoints, scores, box in zip(people.keypoints, people.scores, people.boxes, strict=True):
            points = keypoints[scores > CONFIDENT].clip(0, (1088, 1920))
            assert ((box[:2] <= points) & (points <= box[2:])).all()
            assert (box[2:] - box[:2] < 1.6 * np.ptp(points, axis=0)).all()


def test_hands_are_on_their_own_wrists(three):
    checked = 0
    for people in three:
        wrists = people.keypoints[:, [LEFT_WRIST, RIGHT_WRIST]]
        for index in range(len(people)):
            for side, hand in enumerate((LEFT_HAND, RIGHT_HAND)):
                if seen(people, index, hand):
                    gaps = np.linalg.norm(wrists - people.keypoints[index, hand.start], axis=2)
                    assert gaps.argmin() == 2 * index + side
                    checked += 1
    assert checked >= 5


def test_the_face_has_the_usual_68_points(estimator, woman):
    people = estimator(woman)
    assert len(people) == 1
    assert seen(people, 0, FACE)
    face, body = people.keypoints[0, FACE], people.keypoints[0]
    right_eye, left_eye = face[36:42].mean(axis=0), face[42:48].mean(axis=0)
    for point, same in ((right_eye, RIGHT_EYE), (left_eye, LEFT_EYE), (face[30], NOSE)):
        assert np.linalg.norm(point - body[same]) < 0.4 * np.linalg.norm(left_eye - right_eye)
    axis = left_eye - right_eye
    across, down = face @ axis, face @ (-axis[1], axis[0])
    for row in (
        [1, 4, 8, 12, 15],
        range(17, 27),
        range(31, 36),
        [36, 37, 38, 39, 42, 43, 44, 45],
        range(48, 55),
    ):
        assert (np.diff(across[list(row)]) > 0).all()
    for column in (
        [19, 37, 41],
        [24, 44, 46],
        [27, 28, 29, 30, 33, 51, 62, 57, 8],
        range(8),
        range(16, 8, -1),
    ):
        assert (np.diff(down[list(column)]) > 0).all()


def test_a_mirror_swaps_left_and_right(estimator, woman):
    plain, mirrored = estimator([woman, woman[:, ::-1]])
    back = mirrored.keypoints[0] * (-1, 1) + (woman.shape[1], 0)
    for here, there in ((BODY, MIRRORED_BODY), (LEFT_HAND, RIGHT_HAND)):
        assert seen(plain, 0, here)
        assert np.linalg.norm(plain.keypoints[0, here] - back[there], axis=1).max() < 0.05 * diagonal(plain)


def test_people_cut_off_at_the_chest_are_found_side_by_side(estimator, woman):
    people = estimator(np.tile(woman[:210, 40:280], (1, 4, 1)))
    assert sorted(people.keypoints[:, NOSE, 0] // 240) == [0, 1, 2, 3]


def test_a_frame_above_the_working_size_gives_source_pixels(estimator, woman):
    plain, large = estimator([woman, woman.repeat(4, axis=0).repeat(4, axis=1)])
    gaps = np.linalg.norm(plain.keypoints[0, BODY] - large.keypoints[0, BODY] / 4, axis=1)
    assert gaps.max() < 0.03 * diagonal(plain)


def test_frames_without_people_have_none(estimator, frames):
    noise = np.random.default_rng(0).integers(0, 256, (90, 90, 3), np.uint8)
    wall_cameras, floor = frames["one_person"][0][:380], frames["one_person"][0][1250:]
    blank = [np.zeros(shape, np.uint8) for shape in ((1, 1, 3), (2, 3000, 3))]
    assert [len(people) for people in estimator([noise, wall_cameras, floor, *blank])] == [0] * 5


def test_results_depend_on_neither_the_batch_nor_other_frames(holistic_model, frames, three):
    alone = Estimator(holistic_model, provider="cpu", batch_size=1, threads=1)
    assert_same_people(alone([frames["three_people"][8]]), [three[1]])


def test_fast_follows_the_default(holistic_model, estimator, frames):
    clip = frames["one_person"]
    fast = Estimator(holistic_model, provider="cpu", **asdict(FAST))(clip)
    assert [len(people) for people in fast] == [1] * len(clip)
    for quick, full in zip(fast[4::8], estimator(clip[4::8]), strict=True):
        gaps = np.linalg.norm(quick.keypoints[0] - full.keypoints[0], axis=1)[full.scores[0] > 0.5]
        assert (gaps < 0.05 * diagonal(full)).mean() > 0.9


def test_the_gpu_s_path_gives_the_same_person_and_keeps_heat_maps_on_the_device(
    holistic_model, estimator, woman, gpu
):
    on_gpu = Estimator(holistic_model, provider="cuda", batch_size=2, tight_detector=True)
    gpu.downloads.clear()
    found, expected = on_gpu(woman), estimator(woman)
    assert on_gpu.warnings == []
    np.testing.assert_allclose(found.keypoints, expected.keypoints, atol=0.02 * diagonal(expected))
    assert max(map(np.prod, gpu.downloads)) < 10_000


@pytest.mark.parametrize(
    ("name", "output", "change", "difference"),
    [
        ("detector", 1, 0.3, "scores"),
        ("body", 1, (2, 0, 0, 0, 0, 0), "positions"),
        ("hand_crop", 0, 2, "positions"),
        ("hand", 1, -0.05, "scores"),
        ("face", 0, 2, "positions"),
    ],
)
def test_the_warm_up_finds_people_on_whom_a_subtle_fault_shows(
    holistic_model, gpu, name, output, change, difference
):
    def spoil(session, outputs):
        if session.uses_graph and session.model.stem == name:
            outputs[output] += change

    gpu.after_run = spoil
    on_gpu = Estimator(holistic_model, provider="cuda", batch_size=1, detect_resolution=128)
    assert on_gpu.warnings == [
        f"{name}.onnx: CUDA graphs gave other {difference} than the plain path; using plain fp32"
    ]


def test_nan_from_a_landmark_network_is_not_taken_for_nobody(holistic_model, woman, gpu):
    on_gpu = Estimator(holistic_model, provider="cuda", batch_size=1, detect_resolution=128)
    expected = on_gpu(woman)
    gpu.after_run = lambda session, outputs: session.uses_graph and outputs[-1].fill(np.nan)
    assert_same_people([on_gpu(woman)], [expected])
    assert "hand.onnx: CUDA graphs gave NaN or infinity; using plain fp32" in on_gpu.warnings
