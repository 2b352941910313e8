"""MediaPipe's own Holistic on one video. It runs in the peer's environment, so it imports nothing of ours."""

import argparse
import sys
import time

import av
import mediapipe
import numpy as np

PARTS = {"pose": 33, "face": 468, "left_hand": 21, "right_hand": 21}


def frames_of(path, fps):
    """The frame nearest to each tick of `fps`."""
    with av.open(path) as container:
        step, ticks = float(container.streams.video[0].average_rate) / fps, 0
        for number, frame in enumerate(container.decode(video=0)):
            while round(ticks * step) == number:
                ticks += 1
                yield frame.to_ndarray(format="rgb24")


def points(result, part, image):
    """(N, 3): x and y in pixels, and how sure MediaPipe is. Of a hand or face, it is sure or gives none."""
    found = getattr(result, f"{part}_landmarks")
    if found is None:
        return np.zeros((PARTS[part], 3))
    height, width = image.shape[:2]
    return np.array(
        [(p.x * width, p.y * height, p.visibility if part == "pose" else 1) for p in found.landmark]
    )


def landmarks(arguments):
    images = np.load(arguments.frames, mmap_mode="r")
    with mediapipe.solutions.holistic.Holistic(smooth_landmarks=False) as holistic:
        results = [holistic.process(np.array(image)) for image in images]
    np.savez(arguments.out, **{part: [points(r, part, images[0]) for r in results] for part in PARTS})


def speed(arguments):
    with mediapipe.solutions.holistic.Holistic(smooth_landmarks=False) as holistic:
        holistic.process(next(frames_of(arguments.video, arguments.fps)))
        print("ready", flush=True)
        sys.stdin.readline()
        start = time.process_time()
        count = sum(1 for image in frames_of(arguments.video, arguments.fps) if holistic.process(image))
        print(count, time.process_time() - start, flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    jobs = parser.add_subparsers(required=True)
    for job, fields in ((landmarks, {"frames": str, "out": str}), (speed, {"video": str, "fps": float})):
        command = jobs.add_parser(job.__name__)
        command.set_defaults(job=job)
        for name, kind in fields.items():
            command.add_argument(name, type=kind)
    parsed = parser.parse_args()
    parsed.job(parsed)
