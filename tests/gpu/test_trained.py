"""Trained networks on real clips: a real GPU's poses against the CPU's, with nothing stepped down."""

import os
from contextlib import closing
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("av")
pytest.importorskip("onnxruntime")

from rayjobs.errors import RayjobsError
from rayjobs.extract.segment import SegmentRunner
from rayjobs.models import catalogue
from rayjobs.models.samples import sample_clips
from rayjobs.people import CONFIDENT
from rayjobs.pose.loading import load_model
from rayjobs.pose.options import FAST, FASTEST, PoseOptions, Sampling

REFERENCE_DATA = os.environ.get("RAYJOBS_REFERENCE_DATA")
MODES = {
    "default": (PoseOptions(), "host"),
    "nvdec": (PoseOptions(), "nvdec"),
    "fp16": (PoseOptions(precision="fp16"), "host"),
    "fp16-all": (PoseOptions(precision="fp16-all"), "host"),
    # A GPU ignores decoder scaling, so the CPU must too.
    "fast": (replace(FAST, decoder_scaling=False), "host"),
    "fastest": (replace(FASTEST, decoder_scaling=False, precision="fp16-all"), "auto"),
}


def available(name):
    """The model and the clips. A machine without a network has only what it was given."""
    if (name == "standin" and not REFERENCE_DATA) or (name == "dwpose" and not catalogue.is_cached(name)):
        pytest.skip(f"{name} is not here")
    try:
        clips = sorted(Path(REFERENCE_DATA, "real").glob("*.mp4")) if REFERENCE_DATA else sample_clips()
        return catalogue.resolve(Path(REFERENCE_DATA, name) if name == "standin" else name), clips
    except RayjobsError as error:
        pytest.skip(str(error))


@cache
def poses(name, options, provider, decoder="host"):
    model, clips = available(name)
    loaded = load_model(model, options, provider, 8, os.cpu_count(), decoder)
    with closing(SegmentRunner(loaded, Sampling(options=options), os.cpu_count())) as runner:
        found = [people for clip in clips for _, people in runner.estimate(clip, range(1, 34))[0]]
    assert loaded.runtime.warnings == loaded.runtime.notes == []
    return found


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", ["standin", "holistic", "dwpose"])
def test_the_gpu_finds_the_cpus_people(name, mode):
    options, decoder = MODES[mode]
    expected, found = (
        poses(name, replace(options, precision="fp32"), "cpu"),
        poses(name, options, "cuda", decoder),
    )
    same_count, shares_of_diagonal = [], []
    for ours, theirs in zip(found, expected, strict=True):
        same_count.append(len(ours) == len(theirs))
        for points, scores, box in zip(theirs.keypoints, theirs.scores, theirs.boxes, strict=True):
            gaps = np.linalg.norm(ours.keypoints - points, axis=-1)[:, scores > CONFIDENT]
            nearest = min(gaps, key=np.sum, default=np.full(gaps.shape[1], np.inf))
            shares_of_diagonal += list(nearest / np.linalg.norm(box[2:] - box[:2]))
    # TF32 moves a box a little, and these small networks' points move with it.
    assert len(shares_of_diagonal) > 133 * len(expected) / 2
    assert np.mean(same_count) >= 0.9
    assert np.median(shares_of_diagonal) < 0.01 and np.mean(np.less(shares_of_diagonal, 0.05)) >= 0.9
