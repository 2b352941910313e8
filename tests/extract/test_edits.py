"""Edited video, and the detector's channels, through the command."""

import shutil
from itertools import islice

import cv2
import numpy as np
import pytest

from rayjobs import load, read_frames
from rayjobs.dataset.poses import frame_of_row
from tests.support.corpora import make_clip, results
from tests.support.markers import write_marker_model
from tests.support.videos import make_video


@pytest.mark.parametrize(
    "mode",
    [pytest.param(("--frame-stride", 2), marks=pytest.mark.thorough), ("--fastest",)],
    ids=["strided", "fastest"],
)
def test_real_people_in_an_edit_keep_their_own_tracks(tmp_path, extract, reference_data, mode):
    def shot(name, start, crop=np.s_[:]):
        frames = islice(read_frames(reference_data / "real" / name), start, start + 12)
        return [cv2.resize(image[crop], (270, 360), interpolation=cv2.INTER_AREA) for _, image in frames]

    man, woman = np.s_[250:1250, 150:800], np.s_[700:1850, 400:1088]
    card = cv2.putText(np.full((360, 270, 3), 40, np.uint8), "Two", (60, 200), 0, 2, (255, 255, 255), 5)
    shots = [shot("signer.mp4", 0), shot("three_people.mp4", 0, man), shot("three_people.mp4", 0, woman)]
    shots += [shot("signer.mp4", 14), [card] * 12, shot("signer.mp4", 34)]
    video = make_video(tmp_path / "edit.mp4", [image for one in shots for image in one], pix_fmt="yuv420p")
    options = ("--model", reference_data / "standin", "--detect-resolution", 256, "--tight-detector", *mode)

    extract(video, tmp_path / "whole", *options)
    extract(video, tmp_path / "pieces", *options, "--segment-frames", 7, "--batch-size", 3)

    poses = load(tmp_path / "whole/edit")
    assert poses.cuts == [13, 25, 37, 49, 61]
    shot_of_row = (poses.frame_index[frame_of_row(poses)] - 1) // 12
    areas = np.prod(poses.boxes[:, 2:] - poses.boxes[:, :2], axis=1)
    largest = [np.bincount(poses.track_id, areas * (shot_of_row == one)).argmax() for one in (0, 1, 2, 3, 5)]
    assert len(set(largest[:3])) == 3 and largest[0] == largest[3] == largest[4]
    assert results(tmp_path / "pieces") == results(tmp_path / "whole")


def test_a_dataset_goes_on_with_the_channels_that_it_began_with(tmp_path, extract):
    model = write_marker_model(tmp_path / "model")
    (model / "model.toml").unlink()  # Its detector finds people only in RGB.
    first, second = (make_clip(tmp_path / name, 3) for name in ("a.mp4", "b.mp4"))

    def channels(video, out, *options):
        extract(video, tmp_path / out, "--model", model, *options)
        poses = load(tmp_path / out / video.stem)
        used = poses.meta.settings["detector_channels"]
        assert (len(poses.boxes) == 3 and np.ptp(poses.boxes[0, ::2]) > 9) == (used == "rgb")
        return used

    assert channels(first, "new") == "bgr"
    assert channels(first, "signverse", "--format=signverse") == "rgb"
    assert channels(first, "old", "--detector-channels=rgb") == "rgb"
    shutil.rmtree(tmp_path / "old/.rayjobs")  # as in a copy of its results
    assert channels(second, "old") == "rgb"
    refused = extract(second, tmp_path / "old", "--model", model, "--detector-channels=bgr", status=2)
    assert "--detector-channels: the dataset has rgb, this run bgr" in refused.stderr
