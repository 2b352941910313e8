"""Tables of clips: the start of a run on 600,000 of them, and what clips cost beside their whole video.

The large table has How2Sign's form, with 100 sentences for each video; the videos are hard links. The other
covers a tenth of one video with clips of 5 s that start anywhere in a group of pictures. Its cost is the
time from the first task to the last result, as the run's summary gives it.
"""

import tempfile
from contextlib import nullcontext
from functools import partial
from pathlib import Path

from benchmarks.scale.corpus_scale import first_frame, link_many
from benchmarks.support.clips import signing_clip
from benchmarks.support.harness import RAYJOBS, in_turns, new_parser, report
from benchmarks.support.networks import Pair, add_input_options, free_pair, trained_pair
from rayjobs.cluster.session import ray_session
from rayjobs.extract.job import extract
from rayjobs.extract.request import Hardware, Request
from rayjobs.inputs.manifest import read_manifest
from rayjobs.models.catalogue import resolve
from tests.support.corpora import QUICK, make_clip
from tests.support.markers import write_marker_model

CLIPS_A_VIDEO, CLIP_S = 100, 5
HEADER = "VIDEO_ID VIDEO_NAME SENTENCE_ID SENTENCE_NAME START_REALIGNED END_REALIGNED SENTENCE"


def large_table(folder: Path, clips: int) -> Path:
    names = [f"video{number:06d}-5-rgb_front" for number in range(clips // CLIPS_A_VIDEO)]
    link_many(make_clip(folder / "clip.mp4", 12 * CLIPS_A_VIDEO), [folder / f"{name}.mp4" for name in names])
    with (folder / "large.csv").open("w") as table:
        print(*HEADER.split(), sep="\t", file=table)
        for name in names:
            for n in range(CLIPS_A_VIDEO):
                text = f"This is sentence {n} of {name}, which is about as long as they are in a real corpus."
                print(name[:11], name, n, f"{name}_{n}", n / 2, n / 2 + 0.4, text, sep="\t", file=table)
    return folder / "large.csv"


def working_s(manifest: Path, pair: Pair, provider: str) -> float:
    with tempfile.TemporaryDirectory() as dataset:
        request = Request(Path(dataset), resolve(pair.folder), hardware=Hardware(provider))
        summary = extract(request, read_manifest(manifest), nullcontext)
    assert summary.exit_status == 0, summary
    return summary.working_s


def main() -> None:
    parser = new_parser(__doc__)
    add_input_options(parser)
    parser.add_argument("--clips", type=int, default=600_000)
    parser.add_argument("--seconds", type=int, default=200, help="of the video that clips cover a tenth of")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        folder, peaks = Path(temporary), []
        table, model = large_table(folder, options.clips), write_marker_model(folder / "model")
        command = [*RAYJOBS, "extract", table, "--local", "--model", model, *QUICK]
        name = f"{options.clips:,} clips"
        samples = in_turns({name: partial(first_frame, command, folder / "out", peaks)}, options.rounds)
        report("clips_start", "To the first frame", "s", samples, lower_is_better=True)
        report("clips_memory", "The driver's peak memory", "MB", {name: peaks})

        video = signing_clip(1280, 720, options.seconds, options.clip)
        starts = [start + 6.7 * (start / 50 + 1) % 40 for start in range(0, options.seconds, 10 * CLIP_S)]
        (folder / "tenth.csv").write_text(
            "file,start,end\n" + "".join(f"{video},{s},{s + CLIP_S}\n" for s in starts)
        )
        manifests = {"whole": video, "a tenth": folder / "tenth.csv"}
        with ray_session(local=True):
            for key, pair in (
                ("free", free_pair(options.standin, video)),
                ("trained", trained_pair(options.standin)),
            ):
                runs = {k: partial(working_s, one, pair, options.provider) for k, one in manifests.items()}
                title, samples = f"720p, {pair.label}", in_turns(runs, options.rounds)
                report(f"clips_{key}", title, "s", samples, baselines=["whole"], lower_is_better=True)


if __name__ == "__main__":
    main()
