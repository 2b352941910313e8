"""How busy the driver keeps 32 real Ray actors whose model only sleeps, and how many it could feed.

Video lengths are log-normal. The array's figure is worked out, not run: the same videos, five to a task, on
as many GPUs, each task starting the moment that a GPU is free and paying nothing for its start.
"""

import heapq
import os
import random
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import ray.cloudpickle

from benchmarks.support.harness import new_parser, print_table, report
from rayjobs.cluster.session import ray_session
from rayjobs.device import Cpu
from rayjobs.engine.job import RunOptions
from rayjobs.engine.state.journal import Event
from rayjobs.extract.job import extract
from rayjobs.extract.request import Hardware, Request
from rayjobs.inputs.manifest import read_manifest
from rayjobs.models.catalogue import Model
from rayjobs.people import People
from rayjobs.pose.appearance import Appearance
from rayjobs.pose.frames import FrameReader
from rayjobs.pose.loading import LoadedModel
from rayjobs.pose.pipeline import Pipeline
from rayjobs.pose.runtime.runtime import Runtime
from tests.support.corpora import events
from tests.support.videos import make_video

SEGMENT_ON_A_GPU_S = 5.0  # 1,440 frames at about 290 frames/s


class SleepingNetworks:
    """They hold their "GPU" for a fixed time a frame."""

    def __init__(self, frame_s: float) -> None:
        self._frame_s = frame_s

    def detect(self, images: Sequence[object]) -> Sequence[object]:
        return images

    def estimate(self, images: Sequence[object], _: object) -> list[People]:
        time.sleep(self._frame_s * len(images))
        return [People.nobody()] * len(images)


def load_sleeping(frame_s: float, request: Request, _: str, batch_size: int, threads: int) -> LoadedModel:
    runtime = Runtime("cpu", Cpu(), batch_size, threads)
    reader = FrameReader(runtime, lambda size: size, request.sampling.options)
    return LoadedModel(
        runtime,
        reader,
        Pipeline(
            SleepingNetworks(frame_s),
            runtime.device,
            batch_size,
            1,
            Appearance(runtime.device, runtime.operations),
        ),
    )


@dataclass(frozen=True)
class Measurement:
    segments: list[Event]
    end: float  # of the last video
    driver_cpu_s: float

    def first_starts(self) -> list[float]:
        """When each actor began."""
        latest_first = sorted(self.segments, key=lambda event: -event["time"])
        return list({event["gpu"]: event["time"] - event["seconds"] for event in latest_first}.values())

    def busy_share(self, since: float, frame_s: float, actors: int) -> float:
        """Only the model's sleep counts as busy, not the time that a segment spends around it."""
        frames = sum(
            event["frames"] * min(1, max(0, event["time"] - since) / event["seconds"])
            for event in self.segments
            if event["frames"]
        )
        return frames * frame_s / (actors * (self.end - since))


def run_driver(videos: Path, dataset: Path, run: RunOptions, frame_s: float) -> Measurement:
    request = Request(dataset, Model("sleeping", "dwpose", {}, {}), hardware=Hardware("cuda"), run=run)
    cpu_s: list[float] = []
    summary = extract(
        request,
        read_manifest(videos),
        nullcontext,
        watcher=lambda *_: cpu_s.append(time.process_time()),
        loader=partial(load_sleeping, frame_s),
    )
    assert summary.exit_status == 0, summary
    return Measurement(events(dataset, "segment"), events(dataset, "ok")[-1]["time"], cpu_s[-1] - cpu_s[0])


def array_share(lengths: list[int], gpus: int) -> float:
    free_at = [0] * gpus
    for first in range(0, len(lengths), 5):
        heapq.heapreplace(free_at, free_at[0] + sum(lengths[first : first + 5]))
    return sum(lengths) / (gpus * max(free_at))


def make_videos(folder: Path, lengths: list[int]) -> Path:
    first_of_length: dict[int, Path] = {}
    for number, length in enumerate(lengths):
        path = folder / f"video-{number:04d}.mp4"
        if length in first_of_length:
            os.link(first_of_length[length], path)
        else:
            first_of_length[length] = make_video(path, np.zeros((length, 16, 16, 3), np.uint8))
    return folder


def main() -> None:
    parser = new_parser(__doc__, rounds=1)
    parser.add_argument("--actors", type=int, default=32)
    parser.add_argument("--videos", type=int, default=480)
    parser.add_argument("--frame-ms", type=float, default=40)
    options = parser.parse_args()
    ray.cloudpickle.register_pickle_by_value(sys.modules[__name__])
    chance, frame_s = random.Random(1), options.frame_ms / 1000
    lengths = [12 + 4 * round(chance.lognormvariate(3, 1.1)) for _ in range(options.videos)]
    shares: dict[str, list[float]] = {
        "rayjobs, from its first actor's start": [],
        "from its last actor's": [],
    }
    with tempfile.TemporaryDirectory() as temporary, ray_session(local=True, gpus=options.actors):
        folder = Path(temporary)
        videos = make_videos(folder / "videos", lengths)
        for turn in range(options.rounds):
            outcome = run_driver(videos, folder / f"busy-{turn}", RunOptions(), frame_s)
            for figures, pick in zip(shares.values(), (min, max), strict=True):
                figures.append(
                    100 * outcome.busy_share(pick(outcome.first_starts()), frame_s, options.actors)
                )
        flat_out = run_driver(videos, folder / "limit", RunOptions(segment_frames=24, workers=4), 0)
    shares["five videos to an array task"] = [100 * array_share(lengths, options.actors)]
    report("actor_scaling", f"{options.actors} actors, {sum(lengths):,} frames", "% busy", shares)
    count = len(flat_out.segments)
    limit, seen = count / flat_out.driver_cpu_s, count / (flat_out.end - min(flat_out.first_starts()))
    rows = [
        ["segments/s seen, the actors sharing the cores", f"{seen:,.0f}"],
        ["segments for each CPU-second of the driver", f"{limit:,.0f}"],
        [
            f"GPUs that one core feeds, at {SEGMENT_ON_A_GPU_S:g} s a segment",
            f"{limit * SEGMENT_ON_A_GPU_S:,.0f}",
        ],
    ]
    print_table("The driver's limit, with a model that takes no time", [["", "figure"], *rows])


if __name__ == "__main__":
    main()
