"""Tiny networks with DWPose's tensors that really find coloured markers, and frames to try them on.

A person is a blue box on black with a red and a green marker in it. The detector measures the blue. The
pose network puts even points on the red marker and odd points on the green one.
"""

from dataclasses import dataclass

import numpy as np
import pytest

BLUE = 200
POINT_COUNT = 133


@dataclass(frozen=True)
class Figure:
    """A person: the centre and size of the box, in pixels.

    Keep figures apart by half their width, and no larger than 0.55 of the frame's long side.
    """

    x: float
    y: float
    width: float
    height: float

    @property
    def box(self):
        return (
            np.array([self.x, self.y] * 2)
            + np.array([-self.width, -self.height, self.width, self.height]) / 2
        )

    @property
    def markers(self):
        """The red marker and the green one."""
        return np.array([self.x, self.y]) + np.array([[-0.15, -0.25], [0.15, 0.2]]) * (
            self.width,
            self.height,
        )

    @property
    def keypoints(self):
        return self.markers[np.arange(POINT_COUNT) % 2]


def draw_people(figures, size=(320, 240)):
    """An RGB frame of `size` (width, height). Edges and markers lie between pixels where they should."""
    columns, rows = np.arange(size[0], dtype=np.float32), np.arange(size[1], dtype=np.float32)
    planes = np.zeros((3, size[1], size[0]), np.float32)
    for figure in figures:
        across = np.clip(figure.width / 2 - abs(columns + 0.5 - figure.x) + 0.5, 0, 1)
        down = np.clip(figure.height / 2 - abs(rows + 0.5 - figure.y) + 0.5, 0, 1)
        planes[2] += BLUE * np.outer(down, across)
        spread = max(min(figure.width, figure.height) / 12, 1.5)
        for plane, (x, y) in zip(planes, figure.markers, strict=False):
            bells = [np.exp(-0.5 * (offsets / spread) ** 2) for offsets in (rows - y, columns - x)]
            plane += 255 * np.outer(*bells)
    return np.ascontiguousarray(planes.clip(0, 255).round().astype(np.uint8).transpose(1, 2, 0))


def walking_people(frame_number, count=1, size=(320, 240)):
    """`count` figures side by side, each swaying about its own place, as they stand in that frame."""
    lane = size[0] / count
    height = min(size[1] * 0.5, lane * 0.7)
    return [
        Figure(
            x=lane * (index + 0.5 + 0.08 * np.sin(frame_number / 9 + index)),
            y=size[1] * (0.5 + 0.08 * np.cos(frame_number / 13 + index)),
            width=height * 0.6,
            height=height,
        )
        for index in range(count)
    ]


def walking_frames(frame_count, count=1, size=(320, 240)):
    """Frames 1 to `frame_count` of `walking_people`."""
    return [draw_people(walking_people(number, count, size), size) for number in range(1, frame_count + 1)]


def worst_error(people, figures):
    """How far, in pixels, the worst keypoint is from its marker. People are matched from left to right."""
    assert len(people) == len(figures)
    found = people.keypoints[np.argsort(people.boxes[:, 0])]
    expected = [figure.keypoints for figure in sorted(figures, key=lambda figure: figure.box[0])]
    return float(np.linalg.norm(found - np.reshape(expected, found.shape), axis=-1).max(initial=0))


def assert_finds_markers(estimator, frame_count=2, count=2, size=(320, 240)):
    for number, people in enumerate(estimator(walking_frames(frame_count, count, size)), start=1):
        assert worst_error(people, walking_people(number, count, size)) < 1


def write_marker_model(folder, detector_size=(256, 256), pose_size=(144, 192), gain=None, is_bgr=False):
    """Write detector.onnx and pose.onnx, with these input widths and heights, and return the folder.

    With a `gain`, each gets a backbone that multiplies its input by that, and a head that first divides it.
    """
    from tests.support.marker_networks import detector, pose_network

    folder.mkdir(parents=True, exist_ok=True)
    (folder / "detector.onnx").write_bytes(detector(detector_size, gain, is_bgr).SerializeToString())
    (folder / "pose.onnx").write_bytes(pose_network(pose_size, gain).SerializeToString())
    if not is_bgr:  # Earlier releases, which tests compare with, give a detector RGB.
        (folder / "model.toml").write_text('detector_channels = "rgb"')
    return folder


@pytest.fixture(scope="session")
def marker_model(tmp_path_factory):
    """A folder for --model."""
    return write_marker_model(tmp_path_factory.mktemp("marker-model"))


def assert_same_people(found, expected):
    """Two lists of People are equal to the last bit."""
    assert [len(people) for people in found] == [len(people) for people in expected]
    for ours, theirs in zip(found, expected, strict=True):
        for name in ("keypoints", "scores", "boxes", "box_scores"):
            np.testing.assert_array_equal(getattr(ours, name), getattr(theirs, name), strict=True)
