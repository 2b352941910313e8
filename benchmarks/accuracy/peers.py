"""The peers and the measures of tracking. This runs in their environment, where there is no rayjobs."""

import json
import sys
from itertools import pairwise
from pathlib import Path

import numpy as np


def scene_cuts(video: str) -> list[int]:
    """PySceneDetect's adaptive detector, with its defaults. Frames count from 1."""
    from scenedetect import AdaptiveDetector, detect

    return [start.frame_num + 1 for start, _ in detect(video, AdaptiveDetector())[1:]]


def byte_track(boxes: list, scores: list, offsets: list, fps: float) -> list[int]:
    """Each box's track, or -1."""
    from supervision import Detections
    from trackers import ByteTrackTracker

    tracker, ids = ByteTrackTracker(frame_rate=fps), np.full(len(boxes), -1)
    for start, stop in pairwise(offsets):
        rows = np.arange(start, stop)
        found = np.reshape(boxes[start:stop], (-1, 4))
        tracked = tracker.update(
            Detections(found, confidence=np.array(scores[start:stop]), data={"row": rows})
        )
        ids[tracked.data.get("row", rows[:0])] = tracked.tracker_id
    return ids.tolist()


def identity_figures(boxes: list, offsets: list, ids: list, labels: list) -> list[float]:
    """IDF1 and the switches, by py-motmetrics, at an overlap of 0.5. A label is a frame, an id and a box."""
    import motmetrics
    from supervision import box_iou_batch

    boxes, ids, labels = np.array(boxes), np.array(ids), np.array(labels)
    events = motmetrics.MOTAccumulator(auto_id=True)
    for number, (start, stop) in enumerate(pairwise(offsets), 1):
        rows = start + np.flatnonzero(ids[start:stop] >= 0)
        truths = labels[labels[:, 0] == number]
        overlaps = box_iou_batch(truths[:, 2:], boxes[rows]).reshape(len(truths), len(rows))
        events.update(truths[:, 1].astype(int), ids[rows], np.where(overlaps >= 0.5, 1 - overlaps, np.nan))
    return motmetrics.metrics.create().compute(events, metrics=["idf1", "num_switches"]).iloc[0].tolist()


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](**json.loads(Path(sys.argv[2]).read_text()))))
