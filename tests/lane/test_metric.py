from importlib.util import find_spec
from types import ModuleType

import cv2
import numpy as np
import pytest
from skimage import data
from skimage.metrics import structural_similarity

from rayjobs.errors import UsageError
from rayjobs.ssim.metric import score
from tests.support.commands import require

# Flat areas are where float32 loses most.
FLAT_LEVELS = ((255, 0), (255, 251), (253, 120))


def pairs(width, height):
    photograph = cv2.resize(data.astronaut(), (width, height), interpolation=cv2.INTER_AREA)
    noise = np.random.default_rng(1).integers(0, 256, photograph.shape, np.uint8)
    drawing = cv2.line(np.zeros_like(photograph), (9, 9), (width - 20, height - 9), (255, 150, 30), 3)
    return {
        "noisy": (photograph, cv2.addWeighted(photograph, 0.9, noise, 0.1, 0)),
        "blurred": (photograph, cv2.GaussianBlur(photograph, (0, 0), 2)),
        "darker": (photograph, photograph // 2),
        "unrelated": (photograph, noise),
        "negative": (noise, 255 - noise),
        "shifted drawing": (drawing, np.roll(drawing, 3, axis=1)),
    }


def with_scikit_image(first, second, **options):
    options = {"gaussian_weights": True, "sigma": 1.5, "use_sample_covariance": False, **options}
    return structural_similarity(first / 255, second / 255, data_range=1, **options)


def ms_ssim_from_scikit_image(first, second):
    """A huge K1 makes the luminance term 1, which leaves the structure term."""
    products = []
    for channel in range(3):
        planes, product = [frame[..., channel].astype(float) for frame in (first, second)], 1
        for weight in (0.0448, 0.2856, 0.3001, 0.2363, 0.1333):
            product *= max(with_scikit_image(*planes, K1=0.01 if weight == 0.1333 else 1e6), 0) ** weight
            planes = [np.pad(plane, [(side % 2, 0) for side in plane.shape]) for plane in planes]
            planes = [plane.reshape(len(plane) // 2, 2, -1, 2).mean(axis=(1, 3)) for plane in planes]
        products.append(product)
    return np.mean(products)


@pytest.mark.parametrize("size", [(192, 176), (161, 163), (701, 215)])
def test_both_metrics_agree_with_scikit_image(size):
    flat = {
        f"flat {a} {b}": np.full((2, *size[::-1], 3), [[[[a]]], [[[b]]]], np.uint8) for a, b in FLAT_LEVELS
    }
    for name, pair in {**pairs(*size), **flat}.items():
        assert score(*pair, "ssim") == pytest.approx(with_scikit_image(*pair, channel_axis=2), abs=1e-4), name
        assert score(*pair, "ms-ssim") == pytest.approx(ms_ssim_from_scikit_image(*pair), abs=1e-4), name


def test_both_metrics_agree_with_pytorch_msssim():
    require(find_spec("pytorch_msssim"), "pytorch-msssim is not installed")
    import pytorch_msssim as peer
    import torch

    for name, pair in [*pairs(192, 176).items(), *pairs(167, 161).items()]:
        tensors = [torch.from_numpy(frame).permute(2, 0, 1)[None] / 255 for frame in pair]
        for metric, measure in (("ssim", peer.ssim), ("ms-ssim", peer.ms_ssim)):
            assert score(*pair, metric) == pytest.approx(float(measure(*tensors, data_range=1)), abs=1e-4), (
                name
            )


@pytest.mark.parametrize("metric", ["ssim", "ms-ssim"])
def test_the_gpus_way_gives_the_same_scores(metric):
    """Any module but NumPy itself takes CuPy's path. This one has only the calls that the path may make."""
    like_cupy = ModuleType("like_cupy")
    like_cupy.asarray, like_cupy.square, like_cupy.pad = np.asarray, np.square, np.pad
    for name, pair in pairs(165, 171).items():
        assert score(*pair, metric, like_cupy) == pytest.approx(score(*pair, metric), abs=1e-5), name


@pytest.mark.parametrize(("metric", "side"), [("ssim", 11), ("ms-ssim", 161)])
def test_equal_frames_score_exactly_one_down_to_the_smallest_size(metric, side):
    frame = data.astronaut()[:side, :side]
    assert score(frame, frame, metric) == 1
    with pytest.raises(UsageError, match=f"needs {side} pixels a side"):
        score(frame[1:], frame[1:], metric)


def test_frames_of_another_kind_are_refused():
    frame = data.astronaut()
    for other in (frame[1:], frame / 255, frame[..., 0]):
        with pytest.raises(UsageError, match="frames must be"):
            score(frame, other)
    with pytest.raises(UsageError, match="unknown metric"):
        score(frame, frame, "psnr")
