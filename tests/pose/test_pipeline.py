"""Which frames are detected and estimated, with a family that reads its answers from a script."""

from itertools import count, islice

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rayjobs import Estimator
from rayjobs.device import Cpu
from rayjobs.people import People
from rayjobs.pose.interpolation import pair_up
from rayjobs.pose.pipeline import Pipeline
from rayjobs.pose.windows import Prepared
from tests.support.edits import APPEARANCE
from tests.support.markers import Figure, assert_same_people, draw_people, worst_error


class Scripted:
    """Picture i shows people whose boxes begin at `lefts[i]`."""

    def __init__(self, lefts, outgrowing=()):
        self.lefts, self.outgrowing = lefts, outgrowing
        self.detected, self.estimated = [], []

    def detect(self, images):
        self.detected.append([int(image.item(0)) for image in images])
        return [boxes_at(self.lefts[picture]) for picture in self.detected[-1]]

    def estimate(self, images, detections):
        self.estimated += [int(image.item(0)) for image in images]
        return [
            People(
                np.full((len(found), 133, 2), image.item(0), np.float32),
                np.ones((len(found), 133)),
                found[:, :4],
                found[:, 4],
            )
            for image, found in zip(images, detections, strict=True)
        ]

    def outgrown(self, images, detections, people):
        return [len(own) > 0 and own.keypoints.item(0) in self.outgrowing for own in people]


def boxes_at(lefts):
    return np.array([[left, 0, left + 100, 100, 0.9] for left in lefts], np.float32).reshape(-1, 5)


def picture(number):
    return Prepared(np.full((1, 1, 3), number, np.uint8), (1, 1))


def run(family, shown, detect_every, batch_size=8):
    """`shown` is the picture in each frame."""
    prepared = {number: picture(number) for number in shown}
    stream = Pipeline(family, Cpu(), batch_size, detect_every, APPEARANCE).stream(
        enumerate(map(prepared.get, shown))
    )
    numbers, people = zip(*stream, strict=True)
    assert numbers == tuple(range(len(shown)))
    return list(people)


def test_steady_motion_is_interpolated_between_one_batch_of_detections():
    family = Scripted([[step, 500 - step] for step in range(20)])
    people = run(family, range(20), detect_every=8)
    assert family.detected == [[0, 8, 16, 19]]
    np.testing.assert_allclose([frame.boxes[:, 0] for frame in people], family.lefts, atol=1e-4)


@pytest.mark.parametrize("after", [[300], [], [0, 300]], ids=["moves", "leaves", "is joined"])
def test_a_cut_is_bisected_until_both_of_its_sides_are_detected(after):
    family = Scripted([[0]] * 3 + [after] * 6)
    people = run(family, range(9), detect_every=8)
    assert family.detected == [[0, 8], [4], [2], [3]]
    assert [frame.boxes[:, 0].tolist() for frame in people] == family.lefts


def test_people_are_paired_by_place_and_one_to_one():
    assert pair_up(boxes_at([0, 300]), boxes_at([305, 5]), 8).last[:, 0].tolist() == [5, 305]
    assert pair_up(boxes_at([0, 10]), boxes_at([5, 300]), 8) is None


def test_a_doubtful_box_is_not_interpolated():
    doubtful = boxes_at([0])
    doubtful[:, 4] = 0.4
    assert pair_up(boxes_at([0]), doubtful, 8) is None


def test_a_doubtful_piece_of_a_person_does_not_start_a_bisection():
    piece, neighbour = np.array([[10, 10, 40, 60, 0.35], [90, 10, 120, 60, 0.35]], np.float32)
    ends = pair_up(np.vstack([boxes_at([0]), piece]), boxes_at([4]), 8)
    np.testing.assert_array_equal(ends.interpolate([0.5]), [boxes_at([2])])
    assert pair_up(np.vstack([boxes_at([0]), neighbour]), boxes_at([4]), 8) is None


def test_an_empty_stretch_is_looked_at_more_often():
    family = Scripted([[]] * 9)
    assert not any(run(family, range(9), detect_every=8))
    assert family.detected == [[0, 8], [4]]


def test_a_frame_that_outgrows_its_interpolated_box_is_detected_afresh():
    family = Scripted([[0], [0], [70], [0], [0]], outgrowing=[0, 2])
    people = run(family, range(5), detect_every=4)
    assert family.detected == [[0, 4], [2]]
    assert people[2].boxes[0, 0] == 70


def test_a_limb_thrown_between_two_detections_is_found(marker_model):
    still, thrown = Figure(160, 120, 60, 100), Figure(160 + 37, 120, 60, 100)
    figures = [still, still, thrown, still, still]
    found = Estimator(marker_model, provider="cpu", detect_every=4)(draw_people([one]) for one in figures)
    assert worst_error(found[2], [thrown]) < 1
    np.testing.assert_allclose(found[2].boxes[0], thrown.box, atol=1)


@pytest.mark.parametrize("detect_every", [1, 3])
def test_a_repeated_frame_costs_nothing_and_shares_no_array(detect_every):
    family = Scripted([[0], [1], [2]])
    people = run(family, [0] * 50 + [1] * 2 + [2] * 50, detect_every, batch_size=2)
    assert sorted(number for batch in family.detected for number in batch) == family.estimated == [0, 1, 2]
    assert_same_people(people[:49], people[1:50])
    assert not np.shares_memory(people[0].scores, people[1].scores)


@pytest.mark.parametrize("is_still", [False, True])
def test_a_stream_reads_only_a_little_ahead(is_still):
    numbers, still = count(), picture(0)
    endless = ((number, still if is_still else picture(0)) for number in numbers)
    results = Pipeline(Scripted([[0]]), Cpu(), batch_size=4, detect_every=1, appearance=APPEARANCE).stream(
        endless
    )
    assert [number for number, _ in islice(results, 100)] == list(range(100))
    assert next(numbers) <= 100 + 32


def test_large_pictures_shorten_the_read_ahead():
    numbers, large = count(), np.zeros((2160, 3840, 3), np.uint8)
    endless = ((number, Prepared(large, (1, 1))) for number in numbers)
    next(
        Pipeline(Scripted([[0]]), Cpu(), batch_size=8, detect_every=8, appearance=APPEARANCE).stream(endless)
    )
    assert next(numbers) == 9


@given(
    scenes=st.lists(
        st.tuples(st.lists(st.sampled_from([0, 7, 13, 300, 309]), max_size=2), st.integers(1, 3)),
        min_size=1,
        max_size=40,
    ),
    detect_every=st.integers(1, 6),
    batch_size=st.integers(1, 5),
    keys_per_segment=st.integers(1, 4),
)
def test_segments_and_batches_change_nothing(scenes, detect_every, batch_size, keys_per_segment):
    family = Scripted([lefts for lefts, _ in scenes], outgrowing=range(0, 40, 7))
    shown = [number for number, (_, repeats) in enumerate(scenes) for _ in range(repeats)]
    length = detect_every * keys_per_segment
    segments = (shown[start : start + length + 1] for start in range(0, len(shown), length))
    joined = [
        people for segment in segments for people in run(family, segment, detect_every, batch_size)[:length]
    ]
    assert_same_people(joined, run(family, shown, detect_every, batch_size=64))
