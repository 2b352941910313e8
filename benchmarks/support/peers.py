"""One peer on one video. This runs in the peers' environment, where there is no rayjobs.

The last line printed is its frames a second, with the networks loaded and warm.
"""

import json
import math
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnxruntime

POSE_BATCH = 8

Found = tuple[np.ndarray, np.ndarray, np.ndarray]
"""One frame's keypoints (P, 133, 2), scores (P, 133) and boxes (P, 4)."""
Peer = Callable[[Iterable[np.ndarray]], Iterator[Found]]
NOBODY = np.zeros((0, 133, 2)), np.zeros((0, 133)), np.zeros((0, 4))


def piped_frames(video: Path, width: int, height: int, fps: int, count: int) -> Iterator[np.ndarray]:
    output = f"-vf fps={fps} -frames:v {count} -f rawvideo -pix_fmt rgb24 -".split()
    with subprocess.Popen(
        ["ffmpeg", "-v", "error", "-nostdin", "-i", video, *output], stdout=subprocess.PIPE
    ) as pipe:
        while data := pipe.stdout.read(width * height * 3):
            yield np.frombuffer(data, np.uint8).reshape(height, width, 3)
    if pipe.returncode:
        raise RuntimeError(f"ffmpeg could not read {video}")


def open_session(path: Path, provider: str, threads: int) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    # Left to spin, the idle session's threads take cores from the other session and from ffmpeg.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    if provider != "cpu":
        onnxruntime.preload_dlls()
    wanted = "CPUExecutionProvider" if provider == "cpu" else "CUDAExecutionProvider"
    session = onnxruntime.InferenceSession(path, options, [wanted], enable_fallback=False)
    if session.get_providers()[0] != wanted:
        raise RuntimeError(f"{wanted} did not start")
    return session


def easy_dwpose(detector: onnxruntime.InferenceSession, pose: onnxruntime.InferenceSession) -> Peer:
    """As the SignVerse pipeline drives it: a detection on every frame, and the poses of 8 frames at once."""
    from easy_dwpose.body_estimation import resize_image
    from easy_dwpose.body_estimation.detector import inference_detector
    from easy_dwpose.body_estimation.pose import postprocess, preprocess

    name, crop_size = pose.get_inputs()[0].name, pose.get_inputs()[0].shape[:1:-1]

    def estimate(frames: Iterable[np.ndarray]) -> Iterator[Found]:
        images = map(resize_image, frames)
        while batch := list(islice(images, POSE_BATCH)):
            boxes = [inference_detector(detector, image) for image in batch]
            cut = [
                preprocess(image, found, crop_size) if len(found) else ([], [], [])
                for image, found in zip(batch, boxes, strict=True)
            ]
            crops = [crop.transpose(2, 0, 1) for crops, _, _ in cut for crop in crops]
            x, y = pose.run(None, {name: np.array(crops, np.float32)}) if crops else ([], [])
            rows = ((row_x[None], row_y[None]) for row_x, row_y in zip(x, y, strict=True))
            for found, (_, centres, scales) in zip(boxes, cut, strict=True):
                own = list(islice(rows, len(found)))
                yield (*postprocess(own, crop_size, centres, scales), found) if own else NOBODY

    return estimate


def rtmlib_on_onnxruntime(
    detector: onnxruntime.InferenceSession, pose: onnxruntime.InferenceSession, every: int
) -> Peer:
    from unittest.mock import patch

    from rtmlib import YOLOX, RTMPose

    # It takes no session options, so it is handed the sessions ready-made.
    with patch.object(onnxruntime, "InferenceSession", side_effect=[detector, pose]):
        detect = YOLOX(__file__, det_mode="multiclass", score_thr=0.3)
        locate = RTMPose(__file__, model_input_size=pose.get_inputs()[0].shape[:1:-1])
    return rtmlib(detect, locate, every)


def rtmlib_on_openvino(detector: str, pose: str, every: int, may_use_bf16: bool) -> Peer:
    """With its own settings, under which OpenVINO takes bf16 where the CPU has it."""
    sys.modules["openvino_telemetry"] = None
    import openvino
    from rtmlib import YOLOX, RTMPose

    if not may_use_bf16:  # rtmlib has no option for it.
        core = openvino.Core()
        core.set_property("CPU", {"INFERENCE_PRECISION_HINT": "f32"})
        openvino.Core = lambda: core
    size = open_session(pose, "cpu", 1).get_inputs()[0].shape[:1:-1]
    detect = YOLOX(detector, det_mode="multiclass", score_thr=0.3, backend="openvino")
    return rtmlib(detect, RTMPose(pose, model_input_size=size, backend="openvino"), every)


def rtmlib(detect: Callable, locate: Callable, every: int) -> Peer:
    """Plain if `every` is 1. Its tracker keeps no identities, which is its faster setting."""
    from rtmlib import PoseTracker

    models = SimpleNamespace(det_model=detect, pose_model=locate, det_categories=[0])

    def plain(frames: Iterable[np.ndarray]) -> Iterator[Found]:
        for frame in frames:
            boxes, classes = detect(frame)
            boxes = boxes[classes == 0]
            yield (*locate(frame, boxes), boxes) if len(boxes) else NOBODY

    def tracked(frames: Iterable[np.ndarray]) -> Iterator[Found]:
        tracker = PoseTracker(lambda **_: models, det_frequency=every, tracking=False)
        for frame in frames:
            yield *tracker(frame), np.array(tracker.bboxes_last_frame)

    return plain if every == 1 else tracked


def bare_seconds(path: Path, job: SimpleNamespace) -> float:
    """What one input costs a network on ready tensors, in the best of the ways to use the cores."""

    def seconds_each(threads: int, callers: int, batch: int) -> float:
        session = open_session(path, job.provider, threads)
        (tensor,) = session.get_inputs()
        batch = tensor.shape[0] if isinstance(tensor.shape[0], int) else batch
        feed = {tensor.name: np.random.default_rng(0).random((batch, *tensor.shape[1:]), np.float32)}
        runs = callers * math.ceil(job.frames / batch / callers)
        with ThreadPoolExecutor(callers) as pool:
            list(pool.map(session.run, [None] * callers, [feed] * callers))
            start = time.perf_counter()
            list(pool.map(session.run, [None] * runs, [feed] * runs))
            return (time.perf_counter() - start) / (runs * batch)

    ways = (
        [(job.threads, 1, POSE_BATCH), (1, job.threads, 1)] if job.provider == "cpu" else [(1, 1, POSE_BATCH)]
    )
    return min(seconds_each(*way) for way in ways)


def main() -> None:
    job = SimpleNamespace(**json.loads(sys.argv[1]))
    if job.contender == "bare networks":
        print(1 / (bare_seconds(job.detector, job) + bare_seconds(job.pose, job)))
        return
    if job.provider == "openvino":
        peer = rtmlib_on_openvino(job.detector, job.pose, job.detect_every, job.may_use_bf16)
    else:
        sessions = [open_session(path, job.provider, job.threads) for path in (job.detector, job.pose)]
        is_easy = job.contender == "easy-dwpose"
        peer = easy_dwpose(*sessions) if is_easy else rtmlib_on_onnxruntime(*sessions, job.detect_every)
    list(peer(piped_frames(job.video, *job.size, job.fps, job.warm_up_frames) if job.warm_up_frames else []))

    start = time.perf_counter()
    found = list(peer(piped_frames(job.video, *job.size, job.fps, job.frames)))
    keypoints, scores, boxes = map(np.concatenate, zip(*found, strict=True))
    offsets = np.cumsum([0, *(len(people[0]) for people in found)])
    np.savez(job.out, keypoints=keypoints, scores=scores, boxes=boxes, person_offsets=offsets)
    print(len(found) / (time.perf_counter() - start))


if __name__ == "__main__":
    main()
