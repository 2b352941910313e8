"""Wan-Animate's face video on sources that are rotated, anamorphic or of variable rate, really extracted."""

from fractions import Fraction

import av
import numpy as np
import pytest

from rayjobs.video.reader import read_every_frame
from tests.support.markers import Figure, draw_people
from tests.support.videos import make_video

SIZE = (200, 150)
UNEVEN_S = [Fraction(n, 50) + Fraction(n // 4, 9) for n in range(12)]
FIGURES = [Figure(90 + n, 75, 50, 70) for n in range(12)]
# How each is stored, and the width of an upright pixel as it is shown.
KINDS = {
    "plain": ({}, 1),
    "rotated": ({"rotation": 90}, 1),
    "upside_down": ({"rotation": 180}, 1),
    "anamorphic": ({"pixel_ratio": Fraction(3, 2)}, 3 / 2),
    "rotated_anamorphic": ({"rotation": 270, "pixel_ratio": Fraction(3, 2)}, 2 / 3),
    "uneven": ({"fps": 50, "times_s": UNEVEN_S}, 1),
}


def upright_frames():
    """The blue between the markers tells each frame's number."""
    for number, figure in enumerate(FIGURES):
        frame = draw_people([figure], SIZE)
        x = round(figure.x)
        frame[70:77, x - 3 : x + 4, 2] = 20 * number
        yield frame


def centre_of(plane):
    rows, columns = np.nonzero(plane > 200)
    return np.array([columns.mean(), rows.mean()])


def times(path):
    with av.open(path) as container:
        return [frame.time for frame in container.decode()]


@pytest.mark.parametrize("fps", ["source", 24])
def test_the_face_is_upright_undistorted_and_in_step_with_the_drawing(tmp_path, extract, render, fps):
    for name, (stored, _) in KINDS.items():
        frames = [np.rot90(frame, -stored.get("rotation", 0) // 90) for frame in upright_frames()]
        make_video(tmp_path / f"videos/{name}.mp4", frames, **stored)
    extract(tmp_path / "videos", tmp_path / "dataset", "--fps", fps)
    render(tmp_path / "dataset", "--style=wan", "--lossless", "--start=0.03")

    for name, (_, pixel_ratio) in KINDS.items():
        drawing, face_video = (tmp_path / f"dataset-wan/{name}{tag}.mp4" for tag in ("", ".face"))
        assert times(face_video) == times(drawing), name
        if name != "uneven":
            numbers = range(1, 12)
        elif fps == "source":
            numbers = range(2, 12)
            assert times(face_video) == pytest.approx([one - UNEVEN_S[2] for one in UNEVEN_S[2:]], abs=1e-4)
        else:
            arrivals = [int(time_s * 24 + Fraction(1, 2)) for time_s in UNEVEN_S]  # as ffmpeg rounds them
            numbers = np.searchsorted(arrivals, range(1, 11), side="right") - 1
        for number, face, drawn in zip(numbers, *map(read_every_frame, (face_video, drawing)), strict=True):
            # The model puts the face's points on the two markers, so the box is about those.
            red, green = centre_of(face[..., 0]), centre_of(face[..., 1])
            across, down = green - red
            assert across / down == pytest.approx(15 * pixel_ratio / 31.5, rel=0.05), name
            x, y = ((red + green) / 2).round().astype(int)
            assert (x, y) == pytest.approx((256, 272), abs=35) and down > 350, name
            assert int(face[y, x, 2]) == pytest.approx(20 * number, abs=8), name
            rows, columns = np.nonzero(drawn.any(axis=-1))
            middle = (columns.min() + columns.max()) / 2, (rows.min() + rows.max()) / 2
            assert middle == pytest.approx(FIGURES[number].markers.mean(axis=0), abs=1.5), name
