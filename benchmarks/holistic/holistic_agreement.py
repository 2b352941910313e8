"""How closely the holistic model follows MediaPipe's own Holistic, on the same frames of one-person clips.

A point counts if MediaPipe is sure of it: a body point of visibility above 0.5, or any point of a hand or
face that it gives. It agrees if we give it within 5% of the diagonal of the box about those points.
A hand is on its wrist if it begins nearer to that wrist than to the other.
"""

import argparse
import sys
import tempfile
from dataclasses import asdict
from pathlib import Path

import numpy as np

from benchmarks.support.clips import reference_path
from benchmarks.support.environments import mediapipe_python
from benchmarks.support.harness import ROOT, print_table, run, work_folder
from rayjobs import Estimator, read_frames
from rayjobs import people as skeleton
from rayjobs.models.samples import WHEEL
from rayjobs.models.wheels import read_members
from rayjobs.people import People
from rayjobs.pose.holistic.bodies import BODY_FROM_LANDMARKS, FACE_FROM_MESH
from rayjobs.pose.options import FAST, PoseOptions

TOLERANCE = 0.05
REACH = 0.9
PARTS = {
    "body": np.r_[skeleton.BODY, skeleton.FEET],
    "hands": np.r_[skeleton.LEFT_HAND, skeleton.RIGHT_HAND],
    "face": np.r_[skeleton.FACE],
    "all": np.arange(skeleton.POINT_COUNT),
}
WRISTS = [skeleton.LEFT_WRIST, skeleton.RIGHT_WRIST]
HAND_ROOTS = [skeleton.LEFT_HAND.start, skeleton.RIGHT_HAND.start]


def usual_clips() -> list[Path]:
    folder = work_folder("single-person")
    clips = {f"Pose2Sim/Demo_SinglePerson/videos/cam0{n}.mp4": folder / f"cam0{n}.mp4" for n in range(1, 5)}
    if not all(path.exists() for path in clips.values()):
        for member, data in read_members(WHEEL, clips).items():
            clips[member].write_bytes(data)
    return [*filter(None, [reference_path("real/signer.mp4")]), *clips.values()]


def peer_points(frames: np.ndarray) -> np.ndarray:
    """(frames, 133, 3): x, y, and how sure MediaPipe is."""
    points = np.zeros((len(frames), skeleton.POINT_COUNT, 3))
    with tempfile.TemporaryDirectory() as folder:
        given, answer = Path(folder, "frames.npy"), Path(folder, "landmarks.npz")
        np.save(given, frames)
        run(mediapipe_python(), ROOT / "benchmarks/holistic/holistic_peer.py", "landmarks", given, answer)
        with np.load(answer) as found:
            points[:, list(BODY_FROM_LANDMARKS)] = found["pose"][:, list(BODY_FROM_LANDMARKS.values())]
            points[:, skeleton.FACE] = found["face"][:, FACE_FROM_MESH]
            points[:, skeleton.LEFT_HAND] = found["left_hand"]
            points[:, skeleton.RIGHT_HAND] = found["right_hand"]
    return points


def compare(peer: np.ndarray, people: People) -> np.ndarray:
    """(parts + 1, 2): how many points of each part agree and count, then the same for hands on wrists."""
    sure, agrees, on_wrist = peer[:, 2] > 0.5, np.zeros(len(peer), bool), []
    if len(people) and sure.any():
        distances = np.linalg.norm(people.keypoints - peer[:, :2], axis=2)
        same = distances[:, skeleton.BODY].mean(axis=1).argmin()
        diagonal = np.linalg.norm(np.ptp(peer[sure, :2], axis=0))
        keypoints, scores = people.keypoints[same], people.scores[same]
        agrees = sure & (scores > 0) & (distances[same] < TOLERANCE * diagonal)
        on_wrist = [
            np.linalg.norm(keypoints[WRISTS] - keypoints[root], axis=1).argmin() == side
            for side, root in enumerate(HAND_ROOTS)
            if scores[root] > skeleton.CONFIDENT
        ]
    counts = [(agrees[part].sum(), sure[part].sum()) for part in PARTS.values()]
    return np.array([*counts, (sum(on_wrist), len(on_wrist))])


def shares(counts: np.ndarray) -> list[str]:
    return [f"{good / total:.1%} of {total:,}" if total else "none" for good, total in counts]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("clips", nargs="*", type=Path, help="default: the signer and Pose2Sim's four views")
    clips = parser.parse_args().clips or usual_clips()
    modes = {"default": PoseOptions(), "--fast": FAST}
    estimators = {mode: Estimator("holistic", **asdict(options)) for mode, options in modes.items()}
    counts: dict[str, dict[str, np.ndarray]] = {mode: {} for mode in modes}
    for clip in clips:
        frames = np.stack([image for _, image in read_frames(clip)])
        peer = peer_points(frames)
        for mode, estimator in estimators.items():
            counts[mode][clip.stem] = sum(map(compare, peer, estimator(frames)))
    for mode, by_clip in counts.items():
        by_clip["all clips"] = sum(by_clip.values())
        rows = [[name, *shares(counted)] for name, counted in by_clip.items()]
        print_table(f"Agreement with MediaPipe, {mode}", [["clip", *PARTS, "hands on wrists"], *rows])
    if any(good < REACH * total for good, total in counts["default"]["all clips"]):
        sys.exit(f"Agreement is below {REACH:.0%}.")


if __name__ == "__main__":
    main()
