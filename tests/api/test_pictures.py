"""Pictures into an Estimator, and skeletons onto them."""

import pickle
import subprocess
import sys
from io import BytesIO

import numpy as np
import pytest
from PIL import Image

import rayjobs
from rayjobs.errors import UsageError
from rayjobs.people import PARTS
from rayjobs.pose.options import FAST
from tests.support.markers import assert_same_people, walking_frames, walking_people, worst_error
from tests.support.poses import store
from tests.support.videos import cut_short, make_video

(FRAME,) = walking_frames(1, 2)
EXIF_ORIENTATION = 0x0112


@pytest.fixture(scope="module")
def model(marker_model):
    return rayjobs.Estimator(marker_model, provider="cpu", fast=True)


def shown(thing):
    return np.asarray(Image.open(BytesIO(thing._repr_png_()), formats=["PNG"]))


def test_an_option_beside_a_preset_wins(marker_model, model):
    assert model.options == FAST
    changed = rayjobs.Estimator(marker_model, provider="cpu", fastest=True, tight_detector=False).options
    assert (changed.adaptive_detection, changed.tight_detector, changed.precision) == (True, False, "fp32")


def test_a_turned_picture_is_the_same_as_a_path_an_image_and_an_array(model, tmp_path):
    exif = Image.Exif()
    exif[EXIF_ORIENTATION] = 6
    path = tmp_path / "photo.png"
    Image.fromarray(np.rot90(FRAME)).save(path, exif=exif)
    expected = model(FRAME)
    assert worst_error(expected, walking_people(1, 2)) < 1
    with Image.open(path) as image:
        assert_same_people([model(path), model(str(path)), model(image)], [expected] * 3)
        np.testing.assert_array_equal(rayjobs.draw(expected, on=image), rayjobs.draw(expected, on=FRAME))
        assert image.size == FRAME.shape[:2] and image.getexif()[EXIF_ORIENTATION] == 6


@pytest.mark.parametrize("kind", ["rgba", "grey", "grey-16"])
def test_other_pixels_are_read_as_the_command_reads_their_file(tmp_path, kind):
    pixels = {
        "rgba": np.dstack([FRAME, np.full(FRAME.shape[:2], 9, np.uint8)]),
        "grey": FRAME[..., 2],
        "grey-16": FRAME[..., 2].astype(np.uint16) * 257,
    }[kind]
    path = tmp_path / "photo.png"
    Image.fromarray(pixels).save(path)
    ((_, expected),) = rayjobs.read_frames(path)
    assert expected.max() >= 200
    for picture in (path, Image.fromarray(pixels), pixels):
        np.testing.assert_array_equal(rayjobs.draw(np.zeros((133, 3)), on=picture), expected, strict=True)


def test_a_heic_file_is_a_picture(reference_data):
    path = reference_data / "reported-2/tiled_heic/photo.heic"
    ((_, expected),) = rayjobs.read_frames(path)
    np.testing.assert_array_equal(rayjobs.draw(np.zeros((133, 3)), on=path), expected)


def test_separate_pictures_are_not_interpolated_but_frames_are(model):
    frames = walking_frames(9, 2)
    alone = [model(frame) for frame in frames]
    assert_same_people(model([Image.fromarray(frame) for frame in frames]), alone)
    assert not np.array_equal(model(frames)[2].boxes, alone[2].boxes)


def test_a_file_that_is_no_picture_is_named(model, tmp_path):
    Image.fromarray(FRAME).save(tmp_path / "half.png")
    cut_short(tmp_path / "half.png")
    make_video(tmp_path / "clip.mp4", [FRAME])
    for name, cause in {"half.png": "damaged", "gone.jpg": "no such", "clip.mp4": "Estimator.video"}.items():
        with pytest.raises(rayjobs.RayjobsError, match=f"{name}: .*{cause}"):
            model(tmp_path / name)
    with Image.open(tmp_path / "half.png") as image, pytest.raises(rayjobs.VideoError, match=r"half\.png"):
        model(image)


def test_people_have_the_parts_of_a_stored_frame(model):
    people = pickle.loads(pickle.dumps(model(FRAME)))
    assert repr(people) == "<People: 2 in a picture of 320x240>"
    whole = np.dstack([people.keypoints, people.scores])
    for name, points in PARTS.items():
        np.testing.assert_array_equal(getattr(people, name), whole[:, points], strict=True)
    assert model(FRAME * 0).left_hand.shape == (0, 21, 3)


@pytest.mark.parametrize("style", [None, "dwpose"])
@pytest.mark.parametrize("scale", [1, 2])
def test_skeletons_land_on_their_people_and_leave_the_picture_alone(tmp_path, style, scale):
    frame = rayjobs.load(store(tmp_path, "clip")).frame(1)
    picture = np.full((240 * scale, 320 * scale, 3), 77, np.uint8)
    drawn = rayjobs.draw(frame, on=picture, style=style)
    assert (picture == 77).all() and drawn.shape == picture.shape and drawn.dtype == np.uint8
    is_drawn = (drawn != 77).any(axis=-1)
    x, y = (frame.body[:, 5:, :2].reshape(-1, 2) * scale).astype(int).T
    assert is_drawn[y, x].all() and is_drawn.mean() < 0.25


def test_without_a_picture_the_drawing_has_the_size_of_the_one_that_was_estimated(model):
    people = model(FRAME)
    np.testing.assert_array_equal(rayjobs.draw(people), rayjobs.draw(people, (320, 240), "dwpose"))


def test_a_drawing_that_would_mislead_is_refused(model):
    people = model(FRAME)
    mistakes = {
        "320x240, and this one is 240x320": lambda: rayjobs.draw(people, on=np.rot90(FRAME)),
        "goes in as on=": lambda: rayjobs.draw(people, FRAME),
        "not both": lambda: rayjobs.draw(people, (32, 24), on=FRAME),
        "give a size": lambda: rayjobs.draw(np.zeros((133, 3))),
        "one frame at a time": lambda: rayjobs.draw([people, people], on=FRAME),
    }
    for cause, mistake in mistakes.items():
        with pytest.raises(UsageError, match=cause):
            mistake()


def test_a_frame_shows_itself_on_its_own_picture_or_else_on_black(tmp_path):
    greys = [np.full((240, 320, 3), 30 * number, np.uint8) for number in range(1, 7)]
    source = make_video(tmp_path / "clip.mp4", greys)
    poses = rayjobs.load(store(tmp_path / "dataset", "clip", source=source))
    assert repr(poses.frame(4)) == "<Frame 4 of 'clip': 3 people, tracks 0, 1, 2>"
    assert repr(poses.frame(3)) == "<Frame 3 of 'clip': nobody>"
    assert abs(np.median(shown(poses.frame(4))) - 120) < 3
    corners = shown(poses)[2::262, 2::324, 0]
    np.testing.assert_allclose(corners, [[30, 60, 90], [120, 150, 180]], atol=3)
    source.write_bytes(b"no video")
    assert np.median(shown(poses.frame(4))) == 0 < shown(poses.frame(4)).max()
    assert not shown(poses.frame(3)).any()


def test_a_corpus_shows_its_samples_whatever_their_units(tmp_path):
    for name in ("a", "b"):
        store(tmp_path, name)
    plain = rayjobs.Corpus(tmp_path)
    normalized = rayjobs.Corpus(tmp_path, normalize="shoulders", flip=0.5)
    assert repr(normalized) == f"<Corpus of 2 samples in {tmp_path}: normalize='shoulders', flip=0.5>"
    figures = shown(plain)[:240].astype(int)
    assert (figures[..., 2] > 200).mean() > 0.005
    assert np.abs(figures - shown(normalized)[:240]).mean() < 0.5
    assert shown(rayjobs.Corpus(tmp_path, parts="left_hand"))[:240].max() > 200


def test_without_opencv_results_show_as_text(tmp_path):
    store(tmp_path, "clip")
    program = """
import sys
sys.modules.update(cv2=None, av=None, PIL=None)
import rayjobs
poses = rayjobs.load("clip")
for shown in (poses, poses.frame(1), rayjobs.Corpus(".")):
    print(repr(shown).split()[0], shown._repr_png_())
"""
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True)
    assert printed.splitlines() == ["<Poses None", "<Frame None", "<Corpus None"]
