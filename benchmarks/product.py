"""One actor's work on one video, without Ray: decode, estimate, link and write. The twin of peers.py.

The last line printed is its frames a second, with the networks loaded and warm.
"""

import json
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from pathlib import Path
from types import SimpleNamespace

from rayjobs.dataset import layout
from rayjobs.dataset.frames import PoseFrames
from rayjobs.dataset.results import Meta, write_result
from rayjobs.extract.request import Sampling
from rayjobs.extract.segment import SegmentStream
from rayjobs.pose.estimator import Estimator
from rayjobs.pose.options import FAST, PoseOptions

VIDEO_ID = "clip"


def main() -> None:
    job = SimpleNamespace(**json.loads(sys.argv[1]))
    sampling = Sampling(job.fps, options=FAST if job.contender.endswith("--fast") else PoseOptions())
    settings, size = asdict(sampling.options), tuple(job.size)
    estimator = Estimator(job.model, provider=job.provider, threads=job.threads, **settings)
    if estimator.warnings:
        sys.exit("The product stepped down, so this would not be the figure that was asked for.")
    model = estimator.model

    with ThreadPoolExecutor(job.threads) as preparers, tempfile.TemporaryDirectory() as dataset:
        start = time.perf_counter()
        with SegmentStream(
            estimator, preparers, sampling, job.video, size, range(1, job.frames + 1)
        ) as stream:
            frames = PoseFrames.from_frames(stream)
        meta = Meta(
            VIDEO_ID,
            job.video,
            *size,
            job.fps,
            len(frames),
            model.name,
            model.hashes,
            {"frame_stride": 1, **settings},
        )
        write_result(Path(dataset), meta, [frames], layout.Format.NATIVE)
        rate = len(frames) / (time.perf_counter() - start)
        Path(job.out).write_bytes((layout.result_folder(Path(dataset), VIDEO_ID) / layout.POSES).read_bytes())
    print(rate)


if __name__ == "__main__":
    main()
