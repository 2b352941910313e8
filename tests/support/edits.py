"""Made-up shots and made-up looks."""

import cv2
import numpy as np

from rayjobs.dataset.formats.frames import PoseFrames
from rayjobs.dataset.layout import Format
from rayjobs.device import Cpu
from rayjobs.people import SIGNATURE_PARTS
from rayjobs.pose.appearance import Appearance
from rayjobs.pose.cuts import reduce
from rayjobs.pose.ops.kernel_check import fixed_picture
from rayjobs.pose.ops.opencv import OpenCvOperations
from tests.support.poses import meta_for, people_at, store_result

APPEARANCE = Appearance(Cpu(), OpenCvOperations())
WEARS = {
    "red": (190, 40, 40),
    "green": (50, 150, 60),
    "black": (22, 20, 24),
    "white": (235, 235, 230),
}


def scene(seed, shift=0, size=(128, 72)):
    """A view of a wide picture, in a light of its own."""
    wide = np.hstack([fixed_picture(size, 10 * seed + part) for part in range(4)])
    light = np.random.default_rng(seed).uniform(0.35, 1, 3)
    return (wide[:, shift : shift + size[0]] * light).astype(np.uint8)


def blend(position):
    """The scene of that seed, or a mix of the two whose seeds are next to it."""
    share = position % 1
    return cv2.addWeighted(scene(int(position)), 1 - share, scene(int(position) + 1), share, 0)


def shot(seed, length, speed=0.2):
    """The camera drifts, and there is grain."""
    grain = np.random.default_rng(seed).normal(0, 2, (length, 72, 128, 1))
    return [cv2.convertScaleAbs(scene(seed, int(speed * step)) + grain[step]) for step in range(length)]


def thumbnails(images):
    return reduce(APPEARANCE.thumbnails(images))


def signature(wears):
    return np.array([(90, 60, 40), (200, 150, 130), *[WEARS[wears]] * (len(SIGNATURE_PARTS) - 2)], np.uint8)


def store_edit(dataset, frames, format=Format.NATIVE, length=16):
    """Each frame is its scene's seed, and a (wears, x, y, height) for each person."""
    random, chunks = np.random.default_rng(0), []
    for first in range(0, len(frames), length):
        part = frames[first : first + length]
        numbered = [
            (first + k, people_at(*(one[1:] for one in shown))) for k, (_, shown) in enumerate(part, 1)
        ]
        plain = PoseFrames.from_frames(numbered)
        looks = np.reshape(
            [signature(one[0]) for _, shown in part for one in shown], (-1, len(SIGNATURE_PARTS), 3)
        )
        looks = (looks + random.integers(-4, 5, looks.shape)).astype(np.uint8)
        small = thumbnails([blend(seed) if seed % 1 else scene(int(seed)) for seed, _ in part])
        chunks.append(PoseFrames(plain.frame_index, plain.person_offsets, plain.people, looks, small))
    store_result(dataset, meta_for("edit", len(frames)), chunks, format)
    return dataset / "edit"
