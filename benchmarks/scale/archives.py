"""Videos in archives against loose files: the start of a run on 100 shards, and the rate of extraction.

Each video is one tiny clip, with a text beside it, so that the cost of opening a video shows in full. The
start is timed with no archive indexed yet. The rate is that of videos from all the shards, from the first
result to the last.
"""

import shutil
import tempfile
from functools import partial
from pathlib import Path

import pytest

from benchmarks.scale.corpus_scale import first_frame, link_many
from benchmarks.support.harness import RAYJOBS, in_turns, new_parser, report, run
from rayjobs.settings import CACHE_VARIABLE
from tests.support.archives import pack
from tests.support.corpora import QUICK, events, make_clip
from tests.support.markers import write_marker_model

SHARD_NAMES = {"tar": "{}.tar", "zip": "{}-deflated.zip"}


def make_corpora(folder: Path, video_ids: list[str], shards: int) -> None:
    clip = make_clip(folder / "clip.mp4", 8)
    link_many(clip, [folder / "loose" / f"{key}.mp4" for key in video_ids])
    files = {".mp4": clip.read_bytes(), ".txt": "A sentence."}
    for number in range(shards):
        members = {key + suffix: data for key in video_ids[number::shards] for suffix, data in files.items()}
        for kind, name in SHARD_NAMES.items():
            pack(folder / kind / name.format(number), members)


def cold_start_s(command: list[object], folder: Path, peaks: list[float]) -> float:
    shutil.rmtree(folder / "cache/archives", ignore_errors=True)
    return first_frame(command, folder / "out", peaks)


def videos_a_second(command: list[object], dataset: Path) -> float:
    shutil.rmtree(dataset, ignore_errors=True)
    run(*command, "--out", dataset)
    times = [event["time"] for event in events(dataset, "ok")]
    return (len(times) - 1) / (max(times) - min(times))


def main() -> None:
    parser = new_parser(__doc__)
    parser.add_argument("--members", type=int, default=100_000, help="videos in all")
    parser.add_argument("--shards", type=int, default=100)
    parser.add_argument("--extracted", type=int, default=600, help="videos whose rate is measured")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary, pytest.MonkeyPatch.context() as patch:
        folder = Path(temporary)
        patch.setenv(CACHE_VARIABLE, str(folder / "cache"))
        video_ids = [f"video-{number:06d}" for number in range(options.members)]
        make_corpora(folder, video_ids, options.shards)
        (folder / "some.txt").write_text("\n".join(video_ids[: options.extracted]))
        extract = [*RAYJOBS, "extract", "--local", "--model", write_marker_model(folder / "model"), *QUICK]
        peaks: dict[str, list[float]] = {kind: [] for kind in ("loose", *SHARD_NAMES)}
        starts = {
            kind: partial(cold_start_s, [*extract, folder / kind], folder, peaks[kind]) for kind in peaks
        }
        rates = {
            kind: partial(
                videos_a_second, [*extract, folder / "some.txt", "--video-dir", folder / kind], folder / "out"
            )
            for kind in peaks
        }
        start_samples = in_turns(starts, options.rounds)
        rate_samples = in_turns(rates, options.rounds)
    report("archives_start", "To the first frame", "s", start_samples, lower_is_better=True)
    report("archives_memory", "The driver's peak memory", "MB", peaks)
    report("archives_rate", "Extraction", "videos/s", rate_samples, baselines=["loose"])


if __name__ == "__main__":
    main()
