"""Whole models on a real GPU. Needs rayjobs[gpu], and rayjobs[tensorrt] for that provider."""

from dataclasses import asdict
from importlib.util import find_spec

import numpy as np
import pytest

import rayjobs
from rayjobs.pose.options import FAST, PoseOptions
from tests.support.markers import walking_frames, walking_people, worst_error, write_marker_model

pytest.importorskip("onnx")
pytest.importorskip("onnxruntime")

NEEDS_TENSORRT = pytest.mark.skipif(not find_spec("tensorrt_libs"), reason="TensorRT is not installed")
PROVIDERS = ["cuda", pytest.param("tensorrt", marks=NEEDS_TENSORRT)]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gpu")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAYJOBS_CACHE", str(folder / "cache"))
        yield write_marker_model(folder / "model", gain=1)


@pytest.mark.parametrize("provider", PROVIDERS)
def test_a_convolution_needs_no_step_down(model, provider):
    from rayjobs.pose.runtime.gpu_probe import probe_gpu

    assert probe_gpu(provider)[1] == []


@pytest.mark.parametrize("provider", PROVIDERS)
@pytest.mark.parametrize("options", [PoseOptions(), FAST, PoseOptions(precision="fp16")], ids=str)
def test_markers_come_back_within_a_pixel(model, provider, options):
    estimator = rayjobs.Estimator(model, provider=provider, **asdict(options))
    for size in ((640, 360), (360, 640)):
        for number, people in enumerate(estimator(walking_frames(150, 3, size)), start=1):
            assert worst_error(people, walking_people(number, 3, size)) < 1


def test_the_batch_size_moves_no_keypoint(model):
    frames = walking_frames(20, 3)
    small, large = (rayjobs.Estimator(model, provider="cuda", batch_size=size)(frames) for size in (1, 16))
    np.testing.assert_allclose(
        [people.keypoints for people in small], [people.keypoints for people in large], atol=0.5
    )
