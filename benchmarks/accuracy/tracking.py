"""IDF1 and identity switches, beside ByteTrack on the same boxes."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.accuracy.extraction import Extraction, ask_peer
from benchmarks.support.harness import print_table
from benchmarks.support.product import options_for
from rayjobs.dataset.formats.frames import PoseFrames, select
from rayjobs.dataset.poses import Poses
from rayjobs.video.reader import probe

BYTE_TRACKS_BAR = 0.7


def print_accuracy(video: Path, tracks: Path, model: str, provider: str, channels: str) -> None:
    table = np.genfromtxt(tracks, delimiter=",", names=True)
    corners = table["left"], table["top"], table["left"] + table["width"], table["top"] + table["height"]
    labels = np.column_stack([table["frame"], table["id"], *corners])
    fps = float(probe(video).fps)
    extraction = Extraction(
        model, replace(options_for("", provider), detector_channels=channels), provider, fps
    )
    whole, _ = extraction.estimate(video)
    middle = (len(whole) + 1) // 2
    parts = {"first half": (0, middle), "second half": (middle, len(whole)), "whole": (0, len(whole))}

    rows = [["frames", "tracker", "IDF1", "switches", "tracks"]]
    for part, (start, stop) in parts.items():
        frames = _part_of(whole, start, stop)
        poses, _ = extraction.link(video, frames)
        without_looks, _ = extraction.link(video, replace(frames, signatures=None))
        boxes = {"boxes": poses.boxes, "offsets": poses.person_offsets}
        contenders = {
            "ByteTrack": np.array(ask_peer("byte_track", scores=poses.box_scores, fps=fps, **boxes)),
            "rayjobs": _sure_tracks(poses),
            "rayjobs, without looks": _sure_tracks(without_looks),
            "rayjobs, with every track": poses.track_id,
        }
        own_labels = labels - [start, 0, 0, 0, 0, 0]
        for name, ids in contenders.items():
            idf1, switches = ask_peer("identity_figures", ids=ids, labels=own_labels, **boxes)
            rows.append([part, name, f"{100 * idf1:.1f}", f"{switches:.0f}", str(len(set(ids) - {-1}))])
    print_table(f"Tracks in {video.name}, from the boxes of {Path(model).name} on {channels}", rows)


def _sure_tracks(poses: Poses) -> np.ndarray:
    is_sure = np.isin(poses.track_id, poses.track_id[poses.box_scores >= BYTE_TRACKS_BAR])
    return np.where(is_sure, poses.track_id, -1)


def _part_of(frames: PoseFrames, start: int, stop: int) -> PoseFrames:
    """As a video of its own."""
    offsets = frames.person_offsets[start : stop + 1]
    rows = slice(offsets[0], offsets[-1])
    numbers = frames.frame_index[: stop - start]
    people = select(frames.people, rows)
    return PoseFrames(
        numbers, offsets - offsets[0], people, frames.signatures[rows], frames.thumbnails[start:stop]
    )
