"""Where the holistic model loses the hands of small people: real clips, shrunk, against their own full size.

Each frame is shrunk and set in a grey picture of the old size, or of twice that. A hand is found if it scores
above 0.3, and is right if its points are, on average, within 15% of its own diagonal.
"""

import argparse
from collections import Counter
from dataclasses import asdict, replace
from pathlib import Path

import cv2
import numpy as np

from benchmarks.holistic.holistic_agreement import usual_clips
from benchmarks.support.harness import print_table, say
from rayjobs import Estimator, read_frames
from rayjobs.people import BODY, CONFIDENT, LEFT_HAND, RIGHT_HAND, People
from rayjobs.pose.agreement import SAME_PERSON
from rayjobs.pose.options import FAST, PoseOptions

RIGHT = 0.15
SCENES = {"1/2": (2, 1), "1/4": (4, 1), "1/6": (6, 1), "1/2, in twice the picture": (2, 2)}
"""How many times smaller the person is, and how many times larger the picture."""
MODES = {
    "default": PoseOptions(),
    "--detect-resolution 1920": PoseOptions(detect_resolution=1920),
    "--fast": FAST,
    "--fast --no-tight-detector": replace(FAST, tight_detector=False),
}


def staged(image: np.ndarray, smaller: int, larger: int) -> tuple[np.ndarray, np.ndarray]:
    """The picture, and where in it the frame's corner lies."""
    small = cv2.resize(image, None, fx=1 / smaller, fy=1 / smaller, interpolation=cv2.INTER_AREA)
    picture = np.full((image.shape[0] * larger, image.shape[1] * larger, 3), 110, np.uint8)
    top, left = (np.subtract(picture.shape, small.shape) // 3)[:2]
    picture[top : top + small.shape[0], left : left + small.shape[1]] = small
    return picture, np.array([left, top])


def compare(keypoints: np.ndarray, scores: np.ndarray, found: People) -> Counter[str]:
    apart = np.median(np.linalg.norm(found.keypoints - keypoints, axis=2)[:, BODY], axis=1)
    is_found = bool(len(found)) and apart.min() < SAME_PERSON * diagonal(keypoints[BODY])
    counts: Counter[str] = Counter()
    for hand in LEFT_HAND, RIGHT_HAND:
        if scores[hand][0] > CONFIDENT:
            size = diagonal(keypoints[hand])
            counts.update(hands=1, pixels=round(size), person=int(is_found))
            if is_found and found.scores[apart.argmin(), hand][0] > CONFIDENT:
                error = np.linalg.norm(found.keypoints[apart.argmin(), hand] - keypoints[hand], axis=1).mean()
                counts.update(found=1, right=int(error < RIGHT * size))
    return counts


def diagonal(points: np.ndarray) -> float:
    return float(np.linalg.norm(np.ptp(points, axis=0)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clips", nargs="*", type=Path, help="of one person; default: Pose2Sim's four views")
    parser.add_argument("--stride", type=int, default=5, help="take every N-th frame")
    options = parser.parse_args()
    estimators = {mode: Estimator("holistic", **asdict(chosen)) for mode, chosen in MODES.items()}
    totals = {(scene, mode): Counter[str]() for scene in SCENES for mode in MODES}
    for clip in options.clips or usual_clips()[-4:]:
        say(f"comparing on {clip.name}")
        for _, image in read_frames(clip, stride=options.stride):
            if not len(full := estimators["default"](image)):
                continue
            for scene, (smaller, larger) in SCENES.items():
                picture, corner = staged(image, smaller, larger)
                for mode, estimator in estimators.items():
                    expected = full.keypoints[0] / smaller + corner
                    totals[scene, mode].update(compare(expected, full.scores[0], estimator(picture)))
    rows = [["size", "mode", "hands", "pixels", "person found", "hand found", "hand right"]]
    for names, counts in totals.items():
        shares = (f"{counts[name] / counts['hands']:.0%}" for name in ("person", "found", "right"))
        rows.append([*names, str(counts["hands"]), str(counts["pixels"] // counts["hands"]), *shares])
    print_table("The hands of small people", rows)


if __name__ == "__main__":
    main()
