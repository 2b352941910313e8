"""Small corpora of marker people, and ways to look at the datasets made from them."""

import json
from pathlib import Path

import numpy as np

from rayjobs.engine.state.journal import read_journals
from tests.support.commands import rayjobs
from tests.support.markers import walking_frames
from tests.support.videos import make_video

SIZE = (160, 120)
QUICK = ("--provider", "cpu", "--detect-resolution", 128)


def make_clip(path, frame_count, people=1, size=SIZE):
    return make_video(path, walking_frames(frame_count, people, size))


def make_corpus(folder, **frame_counts):
    """Videos with these ids and lengths, and the manifest that lists them."""
    for video_id, count in frame_counts.items():
        make_clip(folder / f"{video_id}.mp4", count)
    manifest = folder / "manifest.txt"
    manifest.write_text("".join(f"{video_id}\n" for video_id in frame_counts))
    return manifest


def results(dataset):
    """Every array of every complete native result, by video, in a form that == compares."""
    found = {}
    for marker in Path(dataset).glob("*/npz/.complete"):
        with np.load(marker.with_name("poses.npz")) as arrays:
            found[marker.parts[-3]] = {name: arrays[name].tobytes() for name in arrays if name != "meta"}
    return found


def poses_in(dataset):
    """As `results`, with only what the model gave, which every release stores."""
    later = ("format_version", "cuts", "signatures", "track_id")
    found = results(dataset).items()
    return {
        video: {name: data for name, data in arrays.items() if name not in later} for video, arrays in found
    }


def events(dataset, kind):
    return [event for _, event in read_journals(dataset) if event["event"] == kind]


def status_of(dataset):
    return json.loads(rayjobs("status", dataset, "--json", check=True).stdout)


def stray_files(dataset):
    """Whatever is neither a result nor one of the records that a dataset keeps for good."""
    kept = ("*/npz/poses.npz", "*/npz/.complete", "recipe.json", "journal/*.jsonl", "plans/*.json")
    kept += ("plans/*.missing",)
    paths = [path for path in Path(dataset).rglob("*") if not path.is_dir() or path.parent.name == "work"]
    return [path for path in paths if not any(map(path.match, kept))]
