"""One actor on one 1080p video, beside decoding that video on all cores and doing nothing else.

The actor is `rayjobs extract` with one worker, timed by its journal from the first segment's start to the
result. On the CPU provider its networks cost nothing. For the GPU's path the device is simulated and does
no work, which leaves the host's part: decoding, the copy into pinned memory, launches and bookkeeping.
"""

import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, nullcontext
from functools import partial
from pathlib import Path

import av
import pytest
import ray.cloudpickle

from benchmarks.hardware.host_ceiling import command_rate, journal_rate
from benchmarks.support.clips import CLIP_FPS, FPS, signing_clip
from benchmarks.support.contenders import Trial
from benchmarks.support.harness import cores, in_turns, new_parser, report
from benchmarks.support.networks import Pair, add_input_options, free_pair
from rayjobs.cluster.session import ray_session
from rayjobs.extract.job import extract, load_for
from rayjobs.extract.request import Hardware, Request
from rayjobs.extract.segment import SegmentRunner
from rayjobs.inputs.manifest import read_manifest
from rayjobs.models.catalogue import resolve
from rayjobs.pose.loading import LoadedModel
from rayjobs.pose.options import FAST, PoseOptions, Sampling
from tests.support.gpu_clock import INSTANT
from tests.support.simulated_gpu import SimulatedGpu

A_DECODER_A_CORE, FFMPEGS_THREADS = "a decoder a core", "FFmpeg's threads"


def decoding_rate(video: Path, decoders: int, threads: int) -> float:
    """In the frames that would be kept, as the other figures are."""

    def decode(_: int) -> int:
        with av.open(video) as container:
            codec = container.streams.video[0].codec_context
            codec.thread_type, codec.thread_count = "AUTO", threads
            return sum(1 for _ in container.decode(video=0))

    start = time.perf_counter()
    with ThreadPoolExecutor(decoders) as pool:
        return sum(pool.map(decode, range(decoders))) * FPS / CLIP_FPS / (time.perf_counter() - start)


def load_on_a_free_gpu(video: Path, request: Request, *how: object) -> LoadedModel:
    gpu = SimulatedGpu(pytest.MonkeyPatch())
    model = load_for(request, *how)
    with closing(SegmentRunner(model, request.sampling, 1)) as runner:
        runner.estimate(video, range(1, 10))  # The answers that it repeats from here on.
    assert not model.runtime.warnings, model.runtime.warnings
    gpu.clock = INSTANT
    return model


def gpu_path_rate(video: Path, pair: Pair, options: PoseOptions) -> float:
    with tempfile.TemporaryDirectory() as dataset, ray_session(local=True, gpus=1):
        sampling, hardware = Sampling(FPS, options=options), Hardware("cuda")
        request = Request(Path(dataset), resolve(pair.folder), sampling=sampling, hardware=hardware)
        summary = extract(
            request, read_manifest(video), nullcontext, loader=partial(load_on_a_free_gpu, video)
        )
        assert summary.exit_status == 0, summary
        return journal_rate(Path(dataset))


def contenders(video: Path, pair: Pair) -> dict[str, Callable[[], float]]:
    return {
        A_DECODER_A_CORE: partial(decoding_rate, video, cores(), 1),
        FFMPEGS_THREADS: partial(decoding_rate, video, 1, cores() + 1),
        "--fast on the CPU": partial(
            command_rate, Trial(pair, video, 0, "cpu"), 1, "--fast", "--workers", "1"
        ),
        "the GPU's path": partial(gpu_path_rate, video, pair, PoseOptions()),
        "the GPU's path, --fast": partial(gpu_path_rate, video, pair, FAST),
    }


def main() -> None:
    parser = new_parser(__doc__)
    add_input_options(parser, provider=False)
    parser.add_argument("--seconds", type=int, default=120, help="the clip's length")
    parser.add_argument(
        "--megabits",
        type=int,
        nargs="+",
        default=[48, 24, 0],
        help="each clip's rate; 0 is a light one, without grain",
    )
    options = parser.parse_args()
    ray.cloudpickle.register_pickle_by_value(sys.modules[__name__])

    for megabits in options.megabits:
        clip = signing_clip(1920, 1080, options.seconds, options.clip, megabits)
        samples = in_turns(contenders(clip, free_pair(options.standin, clip)), options.rounds)
        title = f"1080p at {8e-6 * clip.stat().st_size / options.seconds:.1f} Mbit/s, one actor"
        report(
            f"decoding_{megabits}", title, "frames/s", samples, baselines=[A_DECODER_A_CORE, FFMPEGS_THREADS]
        )


if __name__ == "__main__":
    main()
