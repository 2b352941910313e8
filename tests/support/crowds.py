"""Crowds for the tracker, and linking them with any release of it."""

import json
import os
import subprocess
import sys

import numpy as np

from rayjobs.dataset.formats.frames import PoseFrames
from tests.support.poses import people_at

_LINK = """
import json, sys, time, types, numpy, scipy.optimize
from rayjobs.dataset.tracks import Tracker
from rayjobs.people import People
saved = numpy.load(sys.argv[1])
people = People(*(saved[name] for name in ("keypoints", "scores", "boxes", "box_scores")))
frames = types.SimpleNamespace(people=people, **saved)
began = time.perf_counter()
ids = Tracker(24).link(frames)
print(json.dumps([ids.tolist(), (time.perf_counter() - began) / len(frames.frame_index)]))
"""


def crowd(people, frames):
    """They walk through each other in a 1080p picture, and each is missed in one frame of twenty."""
    random = np.random.default_rng(people)
    places = random.uniform((0, 0, 80), (1920, 1080, 240), (people, 3))
    steps = random.normal(0, (4, 2, 0), (people, 3))
    moved = (places + number * steps + random.normal(0, 1, places.shape) for number in range(frames))
    seen = (people_at(*random.permutation(now[random.random(people) > 0.05])) for now in moved)
    return PoseFrames.from_frames(enumerate(seen, 1))


def link_saved(path, variables):
    """The track ids, and the seconds a frame."""
    command = [sys.executable, "-P", "-c", _LINK, path]
    return json.loads(subprocess.check_output(command, env=os.environ | variables))
