"""Made-up poses with known answers, and results as the old SignVerse pipeline wrote them."""

import numpy as np

from rayjobs.dataset import layout
from rayjobs.dataset.formats.frames import PoseFrames
from rayjobs.dataset.formats.meta import Meta
from rayjobs.dataset.layout import Format
from rayjobs.dataset.results import publish_result, write_result
from rayjobs.people import FACE, FEET, LEFT_HAND, LEFT_WRIST, RIGHT_HAND, RIGHT_WRIST, People
from rayjobs.storage.writing import discard, make_folder, temporary_name

WIDTH, HEIGHT = 320, 240
OPENPOSE_ORDER = [0, None, 6, 8, 10, 5, 7, 9, 12, 14, 16, 11, 13, 15, 2, 1, 4, 3]


def _standing():
    """133 points about the origin, for a person of height 1."""
    points = np.zeros((133, 2))
    pairs = [(0.02, -0.45), (0.05, -0.44), (0.12, -0.3), (0.19, -0.14), (0.2, 0), (0.07, 0.03), (0.08, 0.25)]
    points[:17] = [(0, -0.43), *((side * x, y) for x, y in [*pairs, (0.08, 0.46)] for side in (1, -1))]
    points[FEET] = [(side * x, 0.49) for side in (1, -1) for x in (0.1, 0.13, 0.07)]
    turn = np.linspace(0, 2 * np.pi, 68)
    points[FACE] = points[0] + 0.05 * np.c_[np.cos(turn), np.sin(turn)]
    hand = [
        (0, 0),
        *((finger * joint * 0.004, joint * 0.015) for finger in range(-2, 3) for joint in range(1, 5)),
    ]
    points[LEFT_HAND], points[RIGHT_HAND] = points[LEFT_WRIST] + hand, points[RIGHT_WRIST] + hand
    return points


_STANDING = _standing()


def people_at(*places, hand_score=0.8):
    """One person for each (x, y, height). Each hand's root is on its wrist, and each score is distinct."""
    places = np.array(places, float).reshape(-1, 1, 3)
    centres, heights = places[..., :2], places[..., 2:]
    scores = np.tile(np.linspace(0.9, 0.8, 133), (len(places), 1))
    scores[:, LEFT_HAND.start :] *= hand_score
    scores -= 0.01 * np.arange(len(places))[:, None] * (scores > 0)
    boxes = (centres + heights * [[-0.22, -0.5], [0.22, 0.5]]).reshape(-1, 4)
    arrays = centres + heights * _STANDING, scores, boxes, np.full(len(places), 0.9)
    return People(*(array.astype(np.float32) for array in arrays))


def three_people(count=6):
    """A list of frames' people: three, of whom the second is the largest; nobody in the third frame."""
    frames = [people_at((50 + k, 120, 80), (160, 120 + k, 200), (270 - k, 120, 100)) for k in range(count)]
    return [People.nobody() if k == 2 else people for k, people in enumerate(frames)]


def meta_for(video_id, frame_count, *, fps=24, stride=1, source="", **settings):
    total = 1 + (frame_count - 1) * stride
    settings = {"frame_stride": stride, "detect_resolution": 512, **settings}
    return Meta(video_id, str(source), WIDTH, HEIGHT, fps, total, "made-up", {"pose": "ab12"}, settings)


def segments(frames, *, stride=1, length=4):
    numbered = [(1 + k * stride, people) for k, people in enumerate(frames)]
    return [
        PoseFrames.from_frames(numbered[first : first + length]) for first in range(0, len(frames), length)
    ]


def store_result(dataset, meta, chunks, format, before_publish=lambda: None):
    """As the engine does: into a temporary folder, which is then published."""
    layout.result_folder(dataset, meta.video_id)  # It refuses a bad id.
    folder = temporary_name(dataset / "new")
    try:
        make_folder(folder)
        write_result(folder, meta, chunks, format)
        before_publish()
        publish_result(folder, dataset, meta.video_id)
    finally:
        discard(folder)


def store(dataset, video_id, frames=None, format=Format.NATIVE, *, stride=1, length=4, **meta):
    """Write a result, and give the video's folder."""
    frames = frames or three_people()
    chunks = segments(frames, stride=stride, length=length)
    store_result(dataset, meta_for(video_id, len(frames), stride=stride, **meta), chunks, format)
    return dataset / video_id


def old_payload(people, mix_hands=True):
    payload = {"num_persons": len(people), "frame_width": WIDTH, "frame_height": HEIGHT}
    payload = {name: np.asarray(value, np.int32) for name, value in payload.items()}
    rows = np.concatenate([people.keypoints / (WIDTH, HEIGHT), people.scores[..., None]], axis=-1)
    hands = [row[hand] for row in rows for hand in (LEFT_HAND, RIGHT_HAND)]
    hands = hands[0::2] + hands[1::2] if mix_hands else hands
    for person, row in enumerate(rows):
        neck = [*row[5:7, :2].mean(axis=0), row[5:7, 2].min()]
        body = np.array([neck if point is None else row[point] for point in OPENPOSE_ORDER])
        body[:, 2] = [18 * person + joint if body[joint, 2] > 0.3 else -1 for joint in range(18)]
        parts = {"body": body, "face": row[FACE], "left_hand": hands.pop(0), "right_hand": hands.pop(0)}
        for name, part in parts.items():
            payload[f"person_{person:03d}_{name}_keypoints"] = part[:, :2].astype(np.float32)
            payload[f"person_{person:03d}_{name}_scores"] = part[:, 2].astype(np.float32)
    return payload


def store_old(dataset, video_id, frames=None, *, per_frame=False, stride=1, marker=None, **arrays):
    """Write a result as the old pipeline did, by NumPy's own pickling. `arrays` replace its own."""
    payloads = [old_payload(people) for people in frames or three_people()]
    indices = 1 + stride * np.arange(len(payloads), dtype=np.int32)
    folder = dataset / video_id / "npz"
    folder.mkdir(parents=True)
    if per_frame:
        for index, payload in zip(indices, payloads, strict=True):
            np.savez(folder / f"{index:08d}.npz", **payload)
    else:
        own = {
            "video_id": np.asarray(video_id),
            "fps": np.int32(24),
            "total_frames": indices[-1],
            "frame_widths": np.full(len(payloads), WIDTH, np.int32),
            "frame_heights": np.full(len(payloads), HEIGHT, np.int32),
            "frame_indices": indices,
            "frame_payloads": np.array(payloads, object),
        }
        np.savez(folder / "poses.npz", **own | arrays)
    lines = {
        "video_id": video_id,
        "fps": 24,
        "frames": indices[-1],
        "output_mode": "per_frame_npz" if per_frame else "single_poses_npy",
        "decode_mode": "stream",
        "optimized_mode": True,
        "optimized_detect_resolution": 512,
        "optimized_frame_stride": stride,
        "completed_at": "2026-03-04 05:06:07",
        **(marker or {}),
    }
    (folder / ".complete").write_text("".join(f"{key}={value}\n" for key, value in lines.items()))
    return folder.parent


def rewrite(folder, **changes):
    """Change a video's poses.npz: each change is a function of the old array, or None to drop it."""
    path = folder / "npz" / "poses.npz"
    with np.load(path, allow_pickle=True) as file:
        arrays = {name: file[name] for name in file.files if changes.get(name, True)}
    np.savez(path, **{name: changes.get(name, np.asarray)(array) for name, array in arrays.items()})


def hands_are_on_wrists(poses):
    roots = poses.keypoints[:, [LEFT_HAND.start, RIGHT_HAND.start]]
    return len(roots) > 0 and np.allclose(roots, poses.keypoints[:, [LEFT_WRIST, RIGHT_WRIST]], atol=0.01)


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
