"""The clips that the benchmarks read, each made once."""

import hashlib
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import cycle, islice
from pathlib import Path

import av
import cv2
import numpy as np

from benchmarks.support.harness import work_folder
from rayjobs.models.samples import WHEEL
from rayjobs.models.wheels import Wheel, read_members
from rayjobs.storage.writing import atomic_writer
from rayjobs.video.reader import read_every_frame

FPS = 24
"""The rate at which every contender reads."""

CLIP_FPS = 30
MAX_LOOP_FRAMES = 120
KEYFRAME_GAP = 250  # x264's default, and here the most
GRAIN_LEVELS = 10
OPENCV_SAMPLES = Path("/usr/share/doc/opencv-doc/examples/data")  # from Debian's opencv-doc


def reference_path(name: str) -> Path | None:
    folder = os.environ.get("RAYJOBS_REFERENCE_DATA")
    return Path(folder, name).absolute() if folder else None


def signing_clip(
    width: int, height: int, duration_s: float, source: Path | None = None, megabits: int | None = None
) -> Path:
    """`source` played forwards and backwards to length, so that there is no cut, as 30 fps H.264.

    With `megabits`, it has grain and that rate a second, as a camera's own file does.
    """
    source = source or reference_path("real/signer.mp4")
    if source is None:
        sys.exit("Give --clip, a video of one signer, or set RAYJOBS_REFERENCE_DATA.")
    name = f"{fingerprint(source)}-{width}x{height}-{duration_s:g}s-{megabits or 'crf'}.mp4"
    count = round(duration_s * CLIP_FPS)
    return made_once(
        work_folder("clips") / name, lambda path: _encode_loop(path, source, (width, height), count, megabits)
    )


def _encode_loop(path: Path, source: Path, size: tuple[int, int], count: int, megabits: int | None) -> None:
    """One group of pictures is encoded, and repeated until the last, shorter one."""
    forth = [padded(image, size) for image in islice(read_every_frame(source), MAX_LOOP_FRAMES)]
    loop = forth + forth[::-1]
    period = len(loop) * (KEYFRAME_GAP // len(loop))
    repeats, rest = divmod(count, period)
    rate = (
        {"b": f"{megabits}M", "maxrate": f"{megabits}M", "bufsize": f"{megabits}M"}
        if megabits
        else {"crf": "20"}
    )
    options = {"preset": "veryfast", "x264-params": f"keyint={period}:scenecut=0", **rate}
    grain = np.random.default_rng(0).integers(
        -GRAIN_LEVELS, GRAIN_LEVELS, (2 * size[1], size[0], 1), np.int16
    )
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", CLIP_FPS, options, width=size[0], height=size[1])
        packets = []
        for index, image in enumerate(islice(cycle(loop), min(repeats, 1) * period + rest)):
            if megabits:
                image = (image + grain[37 * index % size[1] :][: size[1]]).clip(0, 255).astype(np.uint8)
            packets += stream.encode(av.VideoFrame.from_ndarray(image, "rgb24"))
        packets += stream.encode()
        groups = [(packets[:period], turn) for turn in range(repeats)]
        for group, turn in [*groups, (packets[period:], repeats - 1) if repeats else (packets, 0)]:
            for packet in group:
                copy = av.Packet(bytes(packet))
                copy.stream, copy.time_base, copy.is_keyframe = stream, packet.time_base, packet.is_keyframe
                copy.pts, copy.dts, copy.duration = packet.pts + turn * period, packet.dts + turn * period, 1
                container.mux(copy)


def padded(image: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    scale = min(size[0] / image.shape[1], size[1] / image.shape[0])
    image = cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_CUBIC)
    spare = size[1] - image.shape[0], size[0] - image.shape[1], 0
    return np.pad(image, [(length // 2, length - length // 2) for length in spare])


def pose2sim_clips(*scenes: str) -> list[Path]:
    """All four views of each scene in the Pose2Sim wheel: "SinglePerson" or "MultiPerson"."""
    views = [(scene, view) for scene in scenes for view in range(1, 5)]
    return from_wheel(
        WHEEL, {f"Pose2Sim/Demo_{scene}/videos/cam0{n}.mp4": f"{scene}-{n}" for scene, n in views}
    )


def from_wheel(wheel: Wheel, names: dict[str, str]) -> list[Path]:
    """Each member, under its name."""
    paths = {member: work_folder("clips") / f"{name}.mp4" for member, name in names.items()}
    if missing := [member for member, path in paths.items() if not path.exists()]:
        for member, data in read_members(wheel, missing).items():
            with atomic_writer(paths[member]) as file:
                file.write(data)
    return list(paths.values())


@contextmanager
def copies(clip: Path, count: int) -> Iterator[Path]:
    """A folder of them, which `rayjobs extract` takes as its manifest."""
    with tempfile.TemporaryDirectory() as folder:
        for number in range(count):
            shutil.copy(clip, Path(folder, f"clip{number}{clip.suffix}"))
        yield Path(folder)


def fingerprint(*paths: Path) -> str:
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()[:8]


def made_once(path: Path, make: Callable[[Path], None]) -> Path:
    if not path.exists():
        partial = path.with_name(f"partial-{os.getpid()}-{path.name}")
        make(partial)
        partial.replace(path)
    return path
