"""How the time grows with the number of tracks, and with the ids in a condition.

Each track is a person who is seen for half a second, in a place of their own, so few are joined.
"""

import time
from collections.abc import Callable

import numpy as np

from benchmarks.support.harness import new_parser, print_table
from rayjobs.corpus.samples.joining import joined
from rayjobs.corpus.where import Where
from rayjobs.dataset.formats.frames import PoseFrames
from rayjobs.dataset.formats.meta import Meta
from rayjobs.dataset.poses import poses_of
from rayjobs.people import People

TRACK_FRAMES = 12


def joining(tracks: int) -> Callable[[], object]:
    random, rows = np.random.default_rng(0), tracks * TRACK_FRAMES
    corners = random.uniform(0, 4000, (tracks, 2))
    boxes = np.c_[corners, corners + random.uniform(10, 60, (tracks, 1))].repeat(TRACK_FRAMES, axis=0)
    points = np.broadcast_to(np.float32(0), (rows, 133, 2))
    people = People(points, points[..., 0], boxes.astype(np.float32), points[:, 0, 0])
    frames = PoseFrames(np.arange(1, rows + 1, dtype=np.int32), np.arange(rows + 1), people)
    meta = Meta("crowd", "", 4096, 4096, 24, rows, "", {}, {})
    poses = poses_of(meta, frames, np.arange(tracks, dtype=np.int32).repeat(TRACK_FRAMES))
    return lambda: joined(poses)


def filtering(count: int) -> Callable[[], object]:
    """As many rows are tested as the condition has ids."""
    ids = [f"video-{number}" for number in range(count)]

    def work() -> int:
        where = Where(f"id in {tuple(ids)}", {"id": str})
        return sum(where.holds({"id": one}) for one in ids)

    return work


def main() -> None:
    options = new_parser(__doc__).parse_args()

    def best_seconds(work: Callable[[], object]) -> str:
        times = []
        for _ in range(options.rounds):
            start = time.process_time()
            work()
            times.append(time.process_time() - start)
        return f"{min(times):.2f}"

    counts = (5_000, 10_000, 40_000)
    rows = [["CPU seconds", *(f"{count:,}" for count in counts)]]
    for name, make in {"joining tracks": joining, "id in (...)": filtering}.items():
        rows.append([name, *(best_seconds(make(count)) for count in counts)])
    print_table("Growth", rows)


if __name__ == "__main__":
    main()
