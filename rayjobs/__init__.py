"""Whole-body poses from videos, on Ray inside Slurm.

`Estimator` finds the people in a picture or in one video, and `draw` draws them. `extract_poses` turns many
videos into a dataset, which `load` and `Corpus` read. `map_videos` runs a `Stage` of your own on videos.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from rayjobs.errors import RayjobsError, VideoError

if TYPE_CHECKING:
    from rayjobs.corpus.samples.corpus import Corpus, collate
    from rayjobs.dataset.loading import load
    from rayjobs.engine.stage import Stage
    from rayjobs.extract.api import extract_poses
    from rayjobs.extract.estimator import Estimator
    from rayjobs.inputs.video import Video
    from rayjobs.mapping.api import map_videos
    from rayjobs.video.drawing import draw
    from rayjobs.video.reader import read_frames

__all__ = [
    "Corpus",
    "Estimator",
    "RayjobsError",
    "Stage",
    "Video",
    "VideoError",
    "collate",
    "draw",
    "extract_poses",
    "load",
    "map_videos",
    "read_frames",
]

# Imported on first use, so that `rayjobs --help` loads neither ONNX Runtime nor OpenCV.
_HOMES = {
    "Corpus": "rayjobs.corpus.samples.corpus",
    "collate": "rayjobs.corpus.samples.corpus",
    "draw": "rayjobs.video.drawing",
    "Estimator": "rayjobs.extract.estimator",
    "extract_poses": "rayjobs.extract.api",
    "load": "rayjobs.dataset.loading",
    "map_videos": "rayjobs.mapping.api",
    "Stage": "rayjobs.engine.stage",
    "Video": "rayjobs.inputs.video",
    "read_frames": "rayjobs.video.reader",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'rayjobs' has no attribute '{name}'")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    """For a notebook's completion, which would miss the names that have not been imported."""
    return sorted([*__all__, *(name for name in globals() if name.startswith("__"))])
