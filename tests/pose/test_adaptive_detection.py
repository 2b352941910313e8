"""`--fastest`: long gaps where nothing happens, and none where something does."""

from dataclasses import asdict, replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rayjobs import Estimator
from rayjobs.pose.dwpose import DWPose
from rayjobs.pose.options import FAST, FASTEST
from tests.support.markers import Figure, assert_same_people, draw_people, worst_error

SIZE = (256, 192)
SIGNER, VISITOR = Figure(70, 96, 50, 84), Figure(200, 96, 40, 70)


def estimator_for(model, preset=FASTEST, provider="cpu", **options):
    return Estimator(model, provider=provider, **asdict(replace(preset, detect_resolution=192)), **options)


def film(scenes, brightened=()):
    """A wall that the marker networks ignore makes the `brightened` frames another shot."""
    frames = [draw_people(figures, SIZE) for figures in scenes]
    for number in brightened:
        frames[number][frames[number].max(axis=2) == 0] = (40, 40, 0)
    return frames


@pytest.fixture
def detections(monkeypatch):
    """A list with an item for each picture that was detected."""
    pictures, detect = [], DWPose.detect
    monkeypatch.setattr(
        DWPose, "detect", lambda self, images: pictures.extend(images) or detect(self, images)
    )
    return pictures


def assert_follows(found, scenes):
    assert [len(people) for people in found] == [len(figures) for figures in scenes]
    assert max(map(worst_error, found, scenes)) < 1.5


@pytest.mark.parametrize(("preset", "expected"), [(FASTEST, 3), (FAST, 17)])
def test_a_still_signer_is_detected_every_64th_frame(marker_model, detections, preset, expected):
    scenes = [[replace(SIGNER, x=70 + np.sin(number / 5))] for number in range(129)]
    assert_follows(estimator_for(marker_model, preset)(film(scenes)), scenes)
    assert len(detections) == expected


def test_a_calm_empty_picture_is_detected_no_more_often(marker_model, detections):
    assert not any(estimator_for(marker_model)(film([[]] * 65)))
    assert len(detections) == 2


def test_a_visitor_between_two_detections_is_found(marker_model, detections):
    scenes = [[SIGNER, VISITOR] if 21 <= number < 30 else [SIGNER] for number in range(65)]
    assert_follows(estimator_for(marker_model)(film(scenes)), scenes)
    assert len(detections) < 16
    blind = estimator_for(marker_model, replace(FASTEST, adaptive_detection=False))(film(scenes))
    assert max(map(len, blind)) == 1


def test_both_sides_of_a_cut_are_detected_even_in_a_short_shot(marker_model, detections):
    scenes = [[VISITOR] if 34 <= number < 37 else [SIGNER] for number in range(65)]
    assert_follows(estimator_for(marker_model)(film(scenes, brightened=range(34, 37))), scenes)
    assert len(detections) == 6


def test_poses_show_that_someone_strayed_and_came_back(marker_model, detections, monkeypatch):
    monkeypatch.setattr("rayjobs.pose.pipeline.changes_outside", lambda *_: False)
    monkeypatch.setattr(DWPose, "outgrown", lambda *_: [])
    scenes = [[replace(SIGNER, x=70 + 40 * np.sin(np.pi * number / 64))] for number in range(65)]
    assert_follows(estimator_for(marker_model)(film(scenes)), scenes)
    assert 2 < len(detections) < 17


def test_a_box_just_under_the_threshold_shortens_the_gap_but_is_nobody(marker_model, detections, monkeypatch):
    detect, hint = DWPose.detect, np.array([[180, 60, 220, 130, 0.25]], np.float32)
    monkeypatch.setattr(DWPose, "detect", lambda *given: [np.vstack([one, hint]) for one in detect(*given)])
    scenes = [[SIGNER]] * 17
    assert_follows(estimator_for(marker_model)(film(scenes)), scenes)
    assert len(detections) == 17


def test_a_gpu_skips_the_same_detections(marker_model, gpu, detections):
    scenes = [[SIGNER, VISITOR] if 21 <= number < 30 else [SIGNER] for number in range(65)]
    frames = film(scenes, brightened=range(50, 65))
    estimator_for(marker_model)(frames)
    on_cpu, estimator = len(detections), estimator_for(marker_model, provider="cuda")
    detections.clear()
    assert_follows(estimator(frames), scenes)
    assert (len(detections), estimator.warnings) == (on_cpu, [])


@pytest.fixture(scope="module")
def estimators(marker_model):
    short = replace(FASTEST, detect_every=16)
    return [estimator_for(marker_model, short, batch_size=size) for size in (1, 3, 32)]


@settings(max_examples=8)
@given(
    shots=st.lists(
        st.tuples(st.sets(st.sampled_from([SIGNER, VISITOR])), st.integers(1, 30), st.booleans()),
        min_size=2,
        max_size=4,
    ),
    gaps_a_segment=st.integers(1, 2),
)
def test_segments_and_batches_change_nothing(estimators, shots, gaps_a_segment):
    shown = [(figures, is_bright) for figures, length, is_bright in shots for _ in range(length)]
    scenes = [[replace(one, y=one.y + k / 9) for one in figures] for k, (figures, _) in enumerate(shown)]
    frames = film(scenes, [number for number, (_, is_bright) in enumerate(shown) if is_bright])
    length = 16 * gaps_a_segment
    segments = enumerate(frames[start : start + length + 1] for start in range(0, len(frames), length))
    joined = [people for turn, segment in segments for people in estimators[turn % 2](segment)[:length]]
    assert_same_people(joined, estimators[2](frames))
