"""A suite for the lane: frames go through a model and are drawn, and the video must match its reference.

    rayjobs ssim run tests/ssim --gpus 2

To renew the references, delete them, add --bootstrap-mode, look at the drafts and move them here.
"""

import numpy as np
import pytest

from rayjobs import Estimator
from rayjobs.video.draw import draw_skeletons
from rayjobs.video.writer import write_video
from tests.support.markers import walking_frames, write_marker_model

REQUIRED_GPUS = 1

MARKERS_MODEL_TO_PARAMS = {
    "markers-small": {"people": 2, "detector_size": (256, 256), "pose_size": (144, 192)},
    "markers-large": {"people": 3, "detector_size": (384, 384), "pose_size": (288, 384)},
}


@pytest.mark.parametrize("model_id", MARKERS_MODEL_TO_PARAMS)
def test_skeletons(ssim, tmp_path, model_id):
    params = MARKERS_MODEL_TO_PARAMS[model_id]
    frame_count, size = (24, (640, 480)) if ssim.full_quality else (8, (320, 240))
    model = write_marker_model(tmp_path / "model", params["detector_size"], params["pose_size"])
    frames = walking_frames(frame_count, params["people"], size)

    # The lane's GPUs may be logical slots.
    found = Estimator(model, provider="cpu", threads=1)(frames)
    drawn = (draw_skeletons(np.zeros_like(frames[0]), people, [0] * len(people)) for people in found)
    write_video(tmp_path / "skeletons.mp4", drawn, 24)

    ssim.assert_matches(tmp_path / "skeletons.mp4", f"{model_id}.mp4", min_mean=0.99, min_frame=0.98)
