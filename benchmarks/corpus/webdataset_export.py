"""`export --to webdataset` beside a loop of one ffmpeg call for each clip and crop, and its memory.

Both cut the same clips of a 1080p signer. The loop encodes with libx264 at `-crf 18 -preset veryfast`, and
once more with the settings that rayjobs uses. It is given each clip's boxes, keeps a call running on each
core, and seeks before it decodes. Its crops don't follow, and it writes no poses, reference picture or tar.
rayjobs is the whole command, with Ray's start.
Quality is the PSNR of the first clip's person against a lossless cut by the same tool.
"""

import io
import json
import shutil
import tarfile
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import av
import cv2
import numpy as np

from benchmarks.support.clips import copies, signing_clip
from benchmarks.support.contenders import extract
from benchmarks.support.harness import RAYJOBS, cores, in_turns, new_parser, print_table, report, run, seconds
from benchmarks.support.networks import Pair, add_input_options, free_pair
from rayjobs.video.cropping import cut
from rayjobs.video.reader import read_frames
from rayjobs.video.writer import QUICK_X264

CLIP_S = 5
FPS = 30
TWO_CROPS = {"person": (576, 1024), "face": (512, 512)}
FOUR_CROPS = TWO_CROPS | {"left_hand": (224, 224), "right_hand": (224, 224)}
LOOP = "a call a clip and crop"
TUNED_LOOP = "the same, with our encoder settings"
USUAL_X264 = {"preset": "veryfast", "crf": "18"}
# Not ru_maxrss, which starts at the size of the parent process.
PEAK = """
import atexit
from rayjobs.cli.main import main
atexit.register(lambda: print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]))
main()
"""


def export_flags(dataset: Path, length_s: int, crops: dict[str, tuple[int, int]], out: Path) -> list[object]:
    """For the first `length_s` of each video, in clips."""
    table = out.with_suffix(".csv")
    videos = sorted(path.name for path in dataset.glob("clip*"))
    rows = [f"{video},{start},{start + CLIP_S}" for video in videos for start in range(0, length_s, CLIP_S)]
    table.write_text("\n".join(["video,start,end", *rows]))
    shutil.rmtree(out, ignore_errors=True)
    sizes = [f"--crop={name}={width}x{height}" for name, (width, height) in crops.items()]
    return ["export", dataset, "--to=webdataset", "--clips", table, "--out", out, "--local", *sizes]


def members(out: Path, suffix: str) -> list[bytes]:
    found = []
    for path in sorted(out.glob("data/*.tar")):
        with tarfile.open(path) as shard:
            found += [shard.extractfile(one).read() for one in shard if one.name.endswith(suffix)]
    return found


def ffmpeg_crop(videos: Path, sample: dict[str, Any], name: str, out: Path, x264: dict[str, str]) -> None:
    crop = sample["crops"][name]
    # A hand that is never seen has an empty box, and both sides write a blank video for it.
    left, top, width, height = (max(round(value), 2) for value in crop["boxes"][0])
    filters = (
        f"crop=min({width}\\,iw):min({height}\\,ih):{left}:{top},scale={crop['size'][0]}:{crop['size'][1]}"
    )
    span = "-ss", sample["start"], "-t", CLIP_S, "-i", videos / f"{sample['video']}.mp4"
    encoder = ["-c:v", "libx264", "-threads", 1]
    for option, value in x264.items():
        encoder += [f"-{option}", value]
    run("ffmpeg", "-nostdin", "-y", "-threads", 1, *span, "-an", "-vf", filters, *encoder, out)


def loop_seconds(videos: Path, out: Path, x264: dict[str, str]) -> float:
    calls = [
        partial(ffmpeg_crop, videos, sample, name, out.with_name(f"{sample['id']}.{name}.mp4"), x264)
        for sample in map(json.loads, members(out, ".json"))
        for name in sample["crops"]
    ]
    with ThreadPoolExecutor(cores()) as pool:
        return seconds(lambda: list(pool.map(lambda call: call(), calls)))


def grey_frames(video: Any) -> np.ndarray:
    with av.open(video) as container:
        frames = container.decode(video=0)
        return np.vstack(
            [cv2.cvtColor(frame.to_ndarray(format="rgb24"), cv2.COLOR_RGB2GRAY) for frame in frames]
        )


def compare_quality(videos: Path, out: Path, folder: Path) -> None:
    sample = json.loads(members(out, ".json")[0])
    ours = members(out, ".person.mp4")[0]
    boxes, size = sample["crops"]["person"]["boxes"], TWO_CROPS["person"]
    frames = read_frames(videos / f"{sample['video']}.mp4", FPS)
    exact = [
        cv2.cvtColor(cut(image, box, size), cv2.COLOR_RGB2GRAY)
        for box, (_, image) in zip(boxes, frames, strict=False)
    ]
    theirs, lossless = folder / "theirs.mp4", folder / "lossless.mp4"
    ffmpeg_crop(videos, sample, "person", theirs, USUAL_X264)
    ffmpeg_crop(videos, sample, "person", lossless, USUAL_X264 | {"crf": "0"})
    rows = [
        ["", "PSNR, dB", "kB"],
        [
            LOOP,
            f"{cv2.PSNR(grey_frames(theirs), grey_frames(lossless)):.1f}",
            str(theirs.stat().st_size // 1000),
        ],
        [
            "rayjobs",
            f"{cv2.PSNR(grey_frames(io.BytesIO(ours)), np.vstack(exact)):.1f}",
            str(len(ours) // 1000),
        ],
    ]
    print_table("Quality", rows)


def compare_memory(pair: Pair, clip: Path | None, folder: Path) -> None:
    """Of one process that does all the work, as it does for a single shard."""
    rows = [["video", "clips", "peak MB"]]
    for length_s, cut_s in ((20, 20), (200, 20), (200, 200)):
        dataset = folder / f"memory-{length_s}"
        with copies(signing_clip(640, 360, length_s, clip), 1) as videos:
            extract(videos, dataset, pair, "cpu", "--fastest", f"--fps={FPS}")
            flags = export_flags(dataset, cut_s, {"person": (144, 256), "face": (128, 128)}, folder / "out")
            in_process = "import rayjobs.corpus.datasets as d; d.LARGE_BYTES = 2**62\n"
            peak_kb = run(RAYJOBS[0], "-c", in_process + PEAK, *flags, f"--source={videos}").split()[-1]
        rows.append([f"{length_s} s", str(cut_s // CLIP_S), str(int(peak_kb) // 1000)])
    print_table("Memory", rows)


def main() -> None:
    parser = new_parser(__doc__, rounds=2)
    add_input_options(parser, provider=False)
    parser.add_argument("--seconds", type=int, default=60, help="the length of each core's video")
    parser.add_argument("--megabits", type=int, default=8, help="of the video")
    options = parser.parse_args()

    clip = signing_clip(1920, 1080, options.seconds, options.clip, options.megabits)
    with copies(clip, cores()) as videos, tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        dataset = folder / "dataset"  # of a model that has real hands and a real face
        run(
            *RAYJOBS,
            "extract",
            videos,
            "--out",
            dataset,
            "--model=holistic",
            "--fastest",
            f"--fps={FPS}",
            "--local",
        )
        out = folder / "out"
        for crops in (TWO_CROPS, FOUR_CROPS):
            contenders = {
                "rayjobs": lambda crops=crops: seconds(
                    partial(run, *RAYJOBS, *export_flags(dataset, options.seconds, crops, out))
                ),
                LOOP: partial(loop_seconds, videos, out, USUAL_X264),
                TUNED_LOOP: partial(loop_seconds, videos, out, QUICK_X264),
            }
            title = f"{cores() * options.seconds // CLIP_S} clips of {CLIP_S} s, {len(crops)} crops"
            samples = in_turns(contenders, options.rounds)
            report(f"webdataset_{len(crops)}", title, "s", samples, baselines=[LOOP], lower_is_better=True)
        compare_quality(videos, out, folder)
        compare_memory(free_pair(options.standin, clip), options.clip, folder)


if __name__ == "__main__":
    main()
