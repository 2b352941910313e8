"""One actor's work on a video, in this process."""

import json
import tempfile
import time
from contextlib import closing
from importlib import import_module
from pathlib import Path
from typing import Any
from unittest.mock import patch

import cv2

from benchmarks.support.environments import peer_python
from benchmarks.support.harness import cores, run
from rayjobs import load
from rayjobs.dataset.formats.frames import PoseFrames
from rayjobs.dataset.formats.meta import Meta
from rayjobs.dataset.layout import POSES, Format
from rayjobs.dataset.poses import Poses
from rayjobs.dataset.results import write_result
from rayjobs.extract.segment import SegmentRunner
from rayjobs.models.catalogue import resolve
from rayjobs.pose.loading import load_model
from rayjobs.pose.ops.opencv import OpenCvOperations
from rayjobs.pose.options import BATCH_SIZE, PoseOptions, Sampling
from rayjobs.video.reader import probe


class Extraction:
    def __init__(self, model: str, options: PoseOptions, provider: str, fps: float) -> None:
        self._sampling = Sampling(fps, options=options)
        cv2.setNumThreads(1)  # The time of its own threads would not be counted.
        import_module("scipy.optimize")  # or the first linking would pay for it
        self._model = load_model(resolve(model), self._sampling.options, provider, BATCH_SIZE, cores())

    def estimate(self, video: Path) -> tuple[PoseFrames, dict[str, float]]:
        """The frames, and the seconds of each step. "thumbnails" are the decoding threads' own."""
        spent, thumbnail = [], OpenCvOperations.thumbnail

        def timed(*arguments: Any) -> None:
            start = time.thread_time()
            thumbnail(*arguments)
            spent.append(time.thread_time() - start)

        runner = SegmentRunner(self._model, self._sampling, cores())
        with closing(runner), patch.object(OpenCvOperations, "thumbnail", timed):
            frames, seconds = runner.estimate(video, range(1, 2**30))
        return frames, {**seconds, "thumbnails": sum(spent)}

    def link(self, video: Path, frames: PoseFrames) -> tuple[Poses, float]:
        """As they are stored, and the seconds of tracking and writing."""
        info = probe(video)
        meta = Meta("video", "", info.width, info.height, self._sampling.fps, len(frames), "", {}, {})
        with tempfile.TemporaryDirectory() as folder:
            start = time.perf_counter()
            write_result(Path(folder), meta, [frames], Format.NATIVE)
            seconds = time.perf_counter() - start
            return load(Path(folder, POSES)), seconds


def ask_peer(function: str, **arguments: Any) -> Any:
    """Call that function of peers.py, in the peers' environment."""
    shared = ["opencv-python-headless", "av", "scipy", "click", "platformdirs", "tqdm", "rich", "requests"]
    python = peer_python(
        "accuracy-peers",
        [*shared, "supervision", "pydeprecate", "motmetrics==1.4.0"],
        without_deps=["scenedetect==0.7.3", "trackers==2.6.1"],
    )
    with tempfile.NamedTemporaryFile("w") as file:
        json.dump(arguments, file, default=lambda value: value.tolist())
        file.flush()
        return json.loads(
            run(python, Path(__file__).with_name("peers.py"), function, file.name).splitlines()[-1]
        )
