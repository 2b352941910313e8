import numpy as np
import pytest


@pytest.mark.parametrize("metric", ["ssim", "ms-ssim"])
def test_cupy_gives_numpys_scores(metric):
    pytest.importorskip("av")
    from rayjobs.ssim.compare import array_module
    from rayjobs.ssim.metric import score

    first, noise = np.random.default_rng(0).integers(0, 256, (2, 361, 643, 3), np.uint8)
    second = first // 2 + noise // 4
    on_gpu = score(first, second, metric, array_module("cuda"))
    assert on_gpu == pytest.approx(score(first, second, metric), abs=1e-5)
