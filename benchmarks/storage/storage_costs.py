"""What costs time on shared storage, beside release 93c6b76: calls, bytes, state, memory and tracking.

Calls and bytes are counted by a FUSE mount that caches nothing, so each folder of each path is a call.
"""

import argparse
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.support.harness import digits, print_table, run, say, seconds
from tests.support.corpora import QUICK, make_clip
from tests.support.crowds import crowd, link_saved
from tests.support.faulty_storage import faulty_storage, why_no_fuse
from tests.support.markers import write_marker_model
from tests.support.release import RELEASE, WHAT_IT_NEEDS, unpack_release
from tests.support.videos import make_numbered_video

PYTHON = (sys.executable, "-P")  # so that the checkout does not hide the release
Figures = Iterator[tuple[str, float]]
Variables = Mapping[str, str]

_WRITE_AND_READ_BACK = """
import pathlib, re, sys, numpy
from rayjobs.dataset import results
from rayjobs.people import People
try:
    from rayjobs.dataset.formats.frames import PoseFrames
except ImportError:
    from rayjobs.dataset.frames import PoseFrames
peak = lambda: int(re.findall(r"VmHWM:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[0]) / 1024
dataset, format, count = pathlib.Path(sys.argv[1]), results.Format(sys.argv[2]), int(sys.argv[3])
boxes = numpy.float32([[200 * n, 0, 200 * n + 99, 99] for n in range(3)])
people = People(*(numpy.ones(shape, "f") for shape in ((3, 133, 2), (3, 133))), boxes, numpy.ones(3, "f"))
meta = results.Meta("a", "", 640, 480, 24, count, "made-up", {}, {"frame_stride": 1})
chunks = (PoseFrames.from_frames((n + k, people) for k in range(500)) for n in range(1, count, 500))
if hasattr(results, "publish_result"):
    (dataset / "new").mkdir(parents=True)
    results.write_result(dataset / "new", meta, chunks, format)
    marker = results.marker_of_new(dataset / "new")
    results.publish_result(dataset / "new", dataset, "a")
    read_back = lambda: results.read_back(dataset, "a", marker)
else:
    results.write_result(dataset, meta, chunks, format)
    read_back = lambda: results.check_result(dataset, "a")
print(peak())
assert not read_back()
print(peak())
"""


def extract(folder: Path, variables: Variables, *arguments: object) -> None:
    options = "--local", "--workers", 1, "--model", write_marker_model(folder / "model"), *QUICK
    run(*PYTHON, "-m", "rayjobs", "extract", *arguments, *options, env=variables, cwd=folder)


def file_calls(folder: Path, variables: Variables) -> Figures:
    """The difference between 22 videos and 2, so that a run's own calls are left out."""
    clip, calls = make_clip(folder / "clip.mp4", 48), []
    with faulty_storage(folder) as storage:
        for count in (2, 22):
            videos, out = storage.path / f"videos-{count}", storage.path / f"out-{count}"
            videos.mkdir()
            for number in range(count):
                shutil.copy(clip, videos / f"{number}.mp4")
            storage.order()
            extract(folder, variables, videos, "--out", out)
            calls.append(len(storage.calls()))
    yield "File calls for one more short video", (calls[1] - calls[0]) / 20


def mpeg_ts(folder: Path, variables: Variables) -> Figures:
    with faulty_storage(folder) as storage:
        for frames in (4000, 16000):
            video = make_numbered_video(storage.disk / f"{frames}.ts", frames, width=480, height=272)
            options = "--segment-frames", 1000, "--frame-stride", 50, "--out", folder / str(frames)
            storage.order()
            (folder / "list.txt").write_text(str(storage.path / video.name))
            extract(folder, variables, folder / "list.txt", *options)
            yield (
                f"Times that MPEG-TS of {frames:,} frames is read",
                storage.bytes_read() / video.stat().st_size,
            )


def tracking(folder: Path, variables: Variables) -> Figures:
    for people in (100, 256):
        crowd(people, 60).save(folder / "crowd.npz")
        ids, frame_s = link_saved(folder / "crowd.npz", variables)
        assert ids == link_saved(folder / "crowd.npz", {})[0], "the track ids differ"
        yield f"Linking {people} people, ms a frame", 1000 * frame_s


def missing_videos(folder: Path, variables: Variables, lines: int = 400_000) -> Figures:
    (folder / "list.txt").write_text("".join(f"video-{number:06d}\n" for number in range(lines)))
    make_clip(folder / "video-000000.mp4", 3)
    sizes, times = [], []
    for _ in range(3):
        try:
            extract(folder, variables, folder / "list.txt", "--out", folder / "out")
        except SystemExit as end:  # Missing videos are failures.
            assert "exited with 1" in str(end) and "Traceback" not in str(end), end
        sizes.append(sum(path.stat().st_size for path in (folder / "out").rglob("*") if path.is_file()))
        times.append(seconds(partial(run, *PYTHON, "-m", "rayjobs", "status", folder / "out", env=variables)))
    yield f"{lines:,} missing videos: kB that a repeated run adds", (sizes[2] - sizes[1]) / 1000
    yield "Seconds of `status` after one such run", times[0]
    yield "Seconds of `status` after three", times[2]


def long_results(folder: Path, variables: Variables) -> Figures:
    for format in ("native", "signverse"):
        for frames in (10_000, 100_000):
            peaks = run(*PYTHON, "-c", _WRITE_AND_READ_BACK, folder, format, frames, env=variables).split()
            for work, peak in zip(("writing", "reading back"), peaks, strict=True):
                yield f"Peak MiB after {work} {frames:,} frames, {format}", float(peak)


MEASURES: dict[str, Callable[[Path, Any], Figures]] = {
    one.__name__: one for one in (file_calls, mpeg_ts, tracking, missing_videos, long_results)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=MEASURES, action="append")
    options = parser.parse_args()
    rows: dict[str, list[str]] = {}
    with tempfile.TemporaryDirectory() as release:
        if reason := why_no_fuse() or (None if (released := unpack_release(release)) else WHAT_IT_NEEDS):
            sys.exit(reason)
        for name in options.only or MEASURES:
            for variables in (released, {}):
                with tempfile.TemporaryDirectory() as folder:
                    for what, figure in MEASURES[name](Path(folder), variables):
                        say(f"{what}: {digits(figure)}")
                        rows.setdefault(what, []).append(digits(figure))
    print_table("Costs", [["", RELEASE, "now"], *([what, *figures] for what, figures in rows.items())])


if __name__ == "__main__":
    main()
