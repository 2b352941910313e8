"""Results with made-up people, as an extraction of a real file would describe and number them."""

import sys
from dataclasses import replace
from functools import partial
from unittest.mock import patch

import numpy as np

from rayjobs.dataset.formats.frames import PoseFrames
from rayjobs.dataset.layout import Format
from rayjobs.dataset.origin import Origin
from rayjobs.dataset.poses import poses_of
from rayjobs.dataset.results import write_result
from rayjobs.pose.options import SOURCE_RATE_KEY
from rayjobs.video.reader import Video, probe, timeline_of
from tests.support.poses import meta_for, store_result


def poses_from(frames, cuts=(), **meta):
    """Each person's track is their place in the frame."""
    tracks = np.concatenate([np.arange(len(people), dtype=np.int32) for people in frames])
    numbered = PoseFrames.from_frames(list(enumerate(frames, 1)))
    return poses_of(replace(meta_for("clip", len(frames)), **meta), numbered, tracks, None, np.int32(cuts))


def store_from(dataset, video_id, source, people_in, *, fps=24, stride=1, clip=None):
    """`people_in` takes a frame's number. With no `fps`, the frames are the source's own."""
    info = probe(source)
    timeline = timeline_of(source, info, fps)
    timeline = timeline.clipped(clip.start_s, clip.end_s) if clip else timeline
    numbers = [number for number, _ in Video(source, timeline).read(1, sys.maxsize, stride)]
    settings = {} if fps else {SOURCE_RATE_KEY: True}
    meta = meta_for(video_id, len(numbers), fps=float(timeline.fps), stride=stride, source=source, **settings)
    meta = replace(meta, width=info.width, height=info.height, pixel_ratio=info.pixel_ratio, clip=clip)
    times = None if fps else timeline.times_of(np.array(numbers))
    frames = PoseFrames.from_frames([(number, people_in(number)) for number in numbers])
    write = partial(write_result, origin=Origin.of(str(source)), times=times)
    with patch("tests.support.poses.write_result", write):
        store_result(dataset, meta, [frames], Format.NATIVE)
    return dataset / video_id
