"""The clips that the benchmarks read, made once with the ffmpeg program."""

import hashlib
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.harness import run, work_folder
from rayjobs.files import atomic_writer
from rayjobs.models.samples import WHEEL
from rayjobs.models.wheels import read_members

FPS = 24
"""The rate at which every contender reads."""

CLIP_FPS = 30
MAX_LOOP_FRAMES = 120


def reference_path(name: str) -> Path | None:
    folder = os.environ.get("RAYJOBS_REFERENCE_DATA")
    return Path(folder, name).absolute() if folder else None


def signing_clip(width: int, height: int, duration_s: float, source: Path | None = None) -> Path:
    """`source` played forwards and backwards to length, so that there is no cut, as 30 fps H.264."""
    source = source or reference_path("real/signer.mp4")
    if source is None:
        sys.exit("Give --clip, a video of one signer, or set RAYJOBS_REFERENCE_DATA.")
    filters = (
        f"trim=end_frame={MAX_LOOP_FRAMES},split[forth][copy];[copy]reverse[back];[forth][back]concat",
        f"scale={width}:{height}:force_original_aspect_ratio=decrease:force_divisible_by=2",
        f"pad={width}:{height}:-1:-1,loop=-1:{2 * MAX_LOOP_FRAMES},setpts=N/{CLIP_FPS}/TB",
    )
    encoding = f"-an -r {CLIP_FPS} -t {duration_s} -c:v libx264 -preset veryfast -crf 20 -pix_fmt yuv420p"

    def encode(path: Path) -> None:
        run(
            "ffmpeg",
            "-y",
            "-i",
            source.absolute(),
            "-filter_complex",
            ",".join(filters),
            *encoding.split(),
            path,
        )

    name = f"{fingerprint(source)}-{width}x{height}-{duration_s:g}s.mp4"
    return made_once(work_folder("clips") / name, encode)


def pose2sim_clips(*scenes: str) -> list[Path]:
    """All four views of each scene in the Pose2Sim wheel: "SinglePerson" or "MultiPerson"."""
    paths = {
        f"Pose2Sim/Demo_{scene}/videos/cam0{view}.mp4": work_folder("clips") / f"{scene}-{view}.mp4"
        for scene in scenes
        for view in range(1, 5)
    }
    if missing := [member for member, path in paths.items() if not path.exists()]:
        for member, data in read_members(WHEEL, missing).items():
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
