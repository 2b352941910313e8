from dataclasses import asdict, replace

import cv2
import numpy as np
import pytest

from rayjobs import Estimator
from rayjobs.pose import cuts
from rayjobs.pose.changes import may_dissolve
from rayjobs.pose.cuts import CutFinder, find_cuts
from rayjobs.pose.options import FAST, FASTEST
from tests.support.edits import APPEARANCE, scene, shot, thumbnails
from tests.support.markers import Figure, assert_same_people, draw_people
from tests.support.poses import people_at

BLACK = np.zeros((72, 128, 3), np.uint8)


def cuts_of(images, rate=24):
    return [cut.position for cut in find_cuts(thumbnails(images), rate)]


def mixed(first, second, length):
    return [cv2.addWeighted(first, 1 - share, second, share, 0) for share in np.linspace(0, 1, length)]


def with_figure(images, x):
    return [
        cv2.rectangle(image.copy(), (int(at), 15), (int(at) + 25, 70), (250, 240, 230), -1)
        for image, at in zip(images, x, strict=True)
    ]


@pytest.mark.parametrize("rate", [2, 10, 24, 60])
def test_hard_cuts_are_found_at_their_frames(rate):
    assert cuts_of(shot(1, 30) + shot(2, 30) + shot(3, 5) + shot(4, 30), rate) == [30, 60, 65]


def test_a_jump_cut_is_found_before_a_wall_that_stays():
    assert cuts_of(with_figure(shot(1, 60, speed=0), [30] * 30 + [50] * 30)) == [30]


@pytest.mark.parametrize("length", [8, 20, 40])
@pytest.mark.parametrize("through", [None, BLACK, BLACK + 255], ids=["dissolve", "black", "white"])
def test_a_dissolve_or_a_fade_is_one_cut(length, through):
    before, after = shot(1, 50), shot(2, 50)
    if through is None:
        between = mixed(before[-1], after[0], length)
    else:
        between = mixed(before[-1], through, length // 2) + mixed(through, after[0], length // 2)
    (cut,) = find_cuts(thumbnails(before + between + after), 24)
    assert 50 < cut.position < 50 + length
    # The first and the last frame of `between` are pure.
    assert 46 <= cut.transition.start <= 51 and 49 + length <= cut.transition.stop <= 54 + length


def test_a_fade_at_either_end_of_a_video_is_no_cut():
    middle = shot(1, 60)
    assert cuts_of(mixed(BLACK, middle[0], 20) + middle + mixed(middle[-1], BLACK, 20)) == []


@pytest.mark.parametrize("frames", [1, 2, 4])
@pytest.mark.parametrize("brightness", [70, 255])
def test_a_flash_is_no_cut(frames, brightness):
    images = shot(1, 60)
    images[30 : 30 + frames] = [cv2.convertScaleAbs(images[30], beta=brightness)] * frames
    assert cuts_of(images) == []


def test_a_light_that_comes_on_is_no_cut():
    assert cuts_of([image // 2 for image in shot(1, 30, speed=0)] + shot(1, 30, speed=0)) == []


@pytest.mark.parametrize("speed", [2, 8, 24])
def test_a_pan_is_no_cut(speed):
    shifts = np.clip(speed * (np.arange(90) - 30), 0, 380)
    assert cuts_of([scene(1, shift) for shift in shifts]) == []


@pytest.mark.parametrize("top", [2, 54])
def test_a_caption_is_no_cut(top):
    images = shot(1, 70)
    for image in images[20:50]:
        image[top : top + 14, 8:120] = 255
    assert cuts_of(images) == []


@pytest.mark.parametrize("speed", [0.1, 0.3, 1])
def test_somebody_who_moves_before_a_plain_wall_is_no_dissolve(speed):
    assert cuts_of(with_figure([BLACK] * 80, 10 + speed * np.arange(80))) == []


def test_repeated_frames_make_no_cuts():
    images = shot(1, 20, speed=6) + shot(2, 20, speed=6)
    assert cuts_of([image for image in images for _ in range(3)]) == [60]


@pytest.mark.parametrize("count", [0, 1, 2])
def test_a_few_frames_have_no_cuts(count):
    finder = CutFinder(24)
    finder.add(thumbnails(shot(1, 2))[:count])
    assert finder.finish() == []


@pytest.mark.parametrize("run", [1, 37, 10_000])
def test_cuts_depend_neither_on_runs_nor_on_blocks(monkeypatch, run):
    monkeypatch.setattr(cuts, "_BLOCK_FRAMES", 50)
    shots = [shot(seed, 40 + 5 * seed) for seed in range(1, 8)]
    images = shots[0] + shots[1]
    for following in shots[2:]:
        images += mixed(images[-1], following[0], 12 * (len(following) % 2)) + following
    small, finder = thumbnails(images), CutFinder(24)
    for first in range(0, len(small), run):
        finder.add(small[first : first + run])
    assert finder.finish() == find_cuts(small, 24) and len(finder.finish()) == 6


@pytest.mark.parametrize("is_adaptive", [False, True])
@pytest.mark.parametrize("cut", [1, 3, 8, 13])
def test_boxes_are_not_interpolated_across_a_cut(marker_model, is_adaptive, cut):
    """The two people's boxes overlap enough to pass for one person's."""

    def image(number):
        figure = draw_people([Figure(150 if number < cut else 158, 120, 80, 120)])
        wall = scene(1 + (number >= cut), size=(320, 240))[..., :1] // 3
        return np.where(figure.any(axis=-1, keepdims=True) & (figure[..., 2:] > 0), figure, wall)

    images = [image(number) for number in range(17)]
    found = Estimator(marker_model, detect_every=8, adaptive_detection=is_adaptive)(images)
    lefts = np.array([people.boxes[0, 0] for people in found])
    assert np.ptp(lefts[:cut]) == np.ptp(lefts[cut:]) == 0 and lefts[cut] - lefts[0] > 6


@pytest.mark.parametrize("length", [9, 24, 48])
@pytest.mark.parametrize("preset", [FAST, FASTEST], ids=["fast", "fastest"])
def test_boxes_are_not_interpolated_through_a_dissolve(marker_model, preset, length):
    """The boxes on its two sides overlap enough to pass for one person's, and fill the picture."""
    patterns = [scene(seed, size=(160, 120))[..., :1].repeat(3, axis=-1) for seed in (1, 2)]
    first, last = (np.where(one > np.median(one), 90, 10).astype(np.uint8) for one in patterns)
    last += 40  # so that the wall changes everywhere
    walls = [first] * 7 + mixed(first, last, length) + [last] * (58 - length)
    (cut,) = cuts_of(walls)
    figures = [
        draw_people([Figure(78 if number < cut else 79, 60, 50, 70)], (160, 120)) for number in range(65)
    ]
    images = [
        np.where(figure[..., 2:] > 0, figure, wall) for figure, wall in zip(figures, walls, strict=True)
    ]
    options = asdict(replace(preset, detect_resolution=128))
    found = Estimator(marker_model, provider="cpu", **options)(images)[cut - 1 : cut + 1]
    detected = Estimator(marker_model, provider="cpu", **options | {"detect_every": 1})(
        images[cut - 1 : cut + 1]
    )
    assert_same_people(found, detected)


@pytest.mark.parametrize("speed", [0, 0.2, 0.5, 1, 3])
def test_a_pan_or_a_change_of_light_is_not_taken_for_a_dissolve(speed):
    images = [
        cv2.convertScaleAbs(image, alpha=1 - step / 200) for step, image in enumerate(shot(1, 65, speed))
    ]
    assert may_dissolve(thumbnails(images).astype(np.float32)) == []


def test_a_signature_has_the_colours_of_the_parts_that_are_seen():
    image = np.full((150, 320, 3), (0, 0, 0), np.uint8)
    image[:34], image[34:52], image[52:] = (90, 60, 30), (220, 170, 140), (10, 200, 0)
    people = people_at((100, 130, 200), (250, 130, 200))  # Their thighs leave the picture.
    people.scores[1, 7:9] = 0.1  # the elbows
    (first, second), nobody = APPEARANCE.signatures([image, image], [people, people_at()])
    assert first.tolist() == [[90, 60, 30], [220, 170, 140], *[[10, 200, 1]] * 3, *[[0, 0, 0]] * 2]
    assert not second[4].any() and len(nobody) == 0
