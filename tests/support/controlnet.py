"""controlnet_aux's own drawing, as the reference for the `dwpose` style."""

import runpy
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from tests.support.poses import OPENPOSE_ORDER


@cache
def _functions():
    """The one file, since the package's own import needs all of its models' libraries."""
    return runpy.run_path(str(Path(find_spec("controlnet_aux").origin).parent / "dwpose" / "util.py"))


def arguments(people, size):
    """As its detector hands them over: bodies, their joints' numbers, hands and faces."""
    points, seen = people.keypoints.astype(float) / size, people.scores > 0.3
    one, other = ([shoulder if k is None else k for k in OPENPOSE_ORDER] for shoulder in (5, 6))
    bodies = ((points[:, one] + points[:, other]) / 2).reshape(-1, 2)
    numbers = np.where(seen[:, one] & seen[:, other], np.arange(len(bodies)).reshape(-1, 18), -1)
    points[~seen] = -1
    return bodies, numbers, np.vstack([points[:, 91:112], points[:, 112:]]), points[:, 23:91]


def drawing(bodies, numbers, hands, faces, size):
    own = _functions()
    canvas = own["draw_bodypose"](np.zeros((size[1], size[0], 3), np.uint8), bodies, numbers)
    return own["draw_facepose"](own["draw_handpose"](canvas, hands), faces)


def equal_share(ours, theirs):
    """Of the pixels that either has drawn."""
    return (ours == theirs).all(axis=-1)[ours.any(axis=-1) | theirs.any(axis=-1)].mean()
