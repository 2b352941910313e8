"""One step of gpu.py, in a process of its own. The last line printed is its answer, as JSON."""

import json
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import asdict
from itertools import islice
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import av
import numpy as np

from benchmarks.support.clips import FPS
from benchmarks.support.harness import cores
from benchmarks.support.peers import POSE_BATCH, open_session
from rayjobs.dataset.formats.frames import PoseFrames
from rayjobs.errors import VideoError
from rayjobs.extract.request import Hardware
from rayjobs.extract.segment import SegmentRunner
from rayjobs.models.catalogue import resolve
from rayjobs.pose.dwpose import _LEVELS as POSE_LEVELS
from rayjobs.pose.loading import LoadedModel, load_model
from rayjobs.pose.ops.opencv import OpenCvOperations
from rayjobs.pose.ops.operations import MAX_PEOPLE, Levels, Rectangle, crop_areas, crop_matrices
from rayjobs.pose.ops.scaling import Scaling
from rayjobs.pose.options import PoseOptions, Sampling
from rayjobs.pose.runtime.network import Network
from rayjobs.video.reader import probe, read_frames
from tests.support.frame_checks import ordinary_video
from tests.support.videos import overwrite_bytes

COMPARED_FRAMES = 48
DAMAGED_FRAMES = (20, 31, 42, 53)  # past those on which NVDEC is checked
WORKING_SIZE = (896, 512)  # of 1080p


def _load(job: SimpleNamespace) -> tuple[LoadedModel, SegmentRunner]:
    options = PoseOptions(**job.mode)
    hardware = Hardware(**job.hardware)
    how = hardware.batch_size, cores(), hardware.decoder, hardware.layout
    model = load_model(resolve(job.model), options, job.provider, *how)
    return model, SegmentRunner(model, Sampling(FPS, options=options), cores())


def _warnings(model: LoadedModel) -> list[str]:
    return model.runtime.warnings + model.runtime.notes


def poses(job: SimpleNamespace) -> dict[str, Any]:
    model, runner = _load(job)
    with closing(runner):
        clips = (runner.estimate(clip, range(1, COMPARED_FRAMES + 1))[0] for clip in job.clips)
        frames = PoseFrames.from_frames(pair for clip in clips for pair in clip)
    np.savez(job.out, person_offsets=frames.person_offsets, **asdict(frames.people))
    return {"warnings": _warnings(model)}


def damage(job: SimpleNamespace) -> dict[str, Any]:
    """How many videos with garbage inside a frame fail, as they should."""
    model, runner = _load(job)
    refused = 0
    with closing(runner), tempfile.TemporaryDirectory() as folder:
        for index in DAMAGED_FRAMES:
            path = ordinary_video(Path(folder, f"{index}.mp4"), 60)
            with av.open(path) as container:
                packet = [packet for packet in container.demux(video=0) if packet.size][index]
            overwrite_bytes(path, packet.pos + packet.size // 2, packet.size // 4)
            try:
                runner.estimate(path, range(1, 100))
            except VideoError:
                refused += 1
    return {"refused": refused, "damaged": len(DAMAGED_FRAMES), "warnings": model.runtime.warnings}


def speed(job: SimpleNamespace) -> dict[str, Any]:
    """Two segments at once, as an actor has them, each for half of the time."""
    started = time.perf_counter()
    model, runner = _load(job)
    load_s, numbers = time.perf_counter() - started, range(1, round(probe(job.clip).duration_s * FPS))
    with closing(runner), ThreadPoolExecutor(2) as callers:
        started = time.perf_counter()
        calls = [
            callers.submit(runner.estimate, job.clip, numbers, limit_s=job.seconds / 2) for _ in range(2)
        ]
        segments, spent = [call.result()[0] for call in calls], Counter[str]()
        frames, elapsed_s = sum(map(len, segments)), time.perf_counter() - started
        for call in calls:
            spent.update(call.result()[1])
    return {
        "rate": frames / elapsed_s,
        "bare_rate": _bare_rate(model, job, sum(len(one.people) for one in segments) / frames),
        "seconds": spent,
        "load_s": load_s,
        "gpu": getattr(model.runtime.device, "name", None),
        "warnings": _warnings(model),
    }


def _bare_rate(model: LoadedModel, job: SimpleNamespace, people_per_frame: float) -> float:
    """The very sessions that were just timed, on whatever their buffers hold, with no bisection."""
    family = model.pipeline._family
    (detector,) = family._detector._networks.values()
    detect_s, pose_s = (
        _seconds_each(network, model, job.seconds / 8) for network in (detector, family._pose)
    )
    return 1 / (detect_s / job.mode.get("detect_every", 1) + people_per_frame * pose_s)


def _seconds_each(network: Network, model: LoadedModel, limit_s: float) -> float:
    items, count, started = range(network.rows * model.runtime.workers), 0, time.perf_counter()
    while time.perf_counter() - started < limit_s:
        network.run(items, lambda *_: None, lambda *_: None)
        model.runtime.device.download()  # A run may only have been queued.
        count += len(items)
    return (time.perf_counter() - started) / count


def peers_loop(job: SimpleNamespace) -> dict[str, Any]:
    """The work as easy-dwpose and the SignVerse pipeline arrange it, since those can't be installed there.

    Frames are decoded ahead on one thread. The rest is on another: every per-pixel step on the host, the
    detector on one frame at a time, the poses of 8 frames at once, and NumPy arrays into and out of `run`.
    """
    files, opencv = resolve(job.model).files, OpenCvOperations()
    detector, pose = (open_session(files[role], job.provider, cores()) for role in ("detector", "pose"))
    square, crop_size = (tuple(one.get_inputs()[0].shape[:1:-1]) for one in (detector, pose))
    ratio = square[0] / WORKING_SIZE[0]

    def crops_of(frame: np.ndarray) -> np.ndarray:
        image, boxes = Scaling(WORKING_SIZE, enlarges=False)(frame), np.zeros((1, MAX_PEOPLE, 5), np.float32)
        boxed = np.empty((1, 3, *square[::-1]), np.float32)
        opencv.letterbox(
            [image], [Rectangle(0, 0, square[0], int(WORKING_SIZE[1] * ratio))], 114, Levels(), boxed
        )
        opencv.find_boxes(detector.run(None, {detector.get_inputs()[0].name: boxed})[0], square, ratio, boxes)
        areas = crop_areas(boxes[boxes[..., 4] > 0], crop_size)
        crops = np.empty((len(areas), 3, *crop_size[::-1]), np.float32)
        opencv.crop([image] * len(areas), crop_matrices(areas, crop_size), POSE_LEVELS, crops)
        return crops

    def estimate(batch: list[tuple[int, np.ndarray]]) -> int:
        if len(crops := np.concatenate([crops_of(frame) for _, frame in batch])):
            simcc = pose.run(None, {pose.get_inputs()[0].name: crops})
            opencv.find_peaks(*simcc, np.empty((*simcc[0].shape[:2], 3), np.float32))
        return len(batch)

    frames = read_frames(job.clip, FPS)
    with ThreadPoolExecutor(1) as decoder:
        estimate(list(islice(frames, 1 if job.provider == "cpu" else POSE_BATCH)))
        count, started = 0, time.perf_counter()
        ahead = decoder.submit(list, islice(frames, POSE_BATCH))
        while time.perf_counter() - started < job.seconds and (batch := ahead.result()):
            ahead = decoder.submit(list, islice(frames, POSE_BATCH))
            count += estimate(batch)
        return {"rate": count / (time.perf_counter() - started)}


if __name__ == "__main__":
    given = SimpleNamespace(**json.loads(sys.argv[1]))
    print(
        json.dumps(
            {"poses": poses, "damage": damage, "speed": speed, "peers_loop": peers_loop}[given.step](given)
        )
    )
