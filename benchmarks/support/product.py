"""One actor's work on one video, without Ray: decode, estimate, link and write. The twin of peers.py.

The last line printed is its frames a second, with the networks loaded and warm.
"""

import json
import sys
import tempfile
import time
from contextlib import closing
from dataclasses import asdict, replace
from pathlib import Path
from types import SimpleNamespace

from rayjobs.dataset import layout
from rayjobs.dataset.formats.meta import Meta
from rayjobs.dataset.results import write_result
from rayjobs.extract.segment import SegmentRunner
from rayjobs.hardware import has_bf16
from rayjobs.models.catalogue import resolve
from rayjobs.pose.loading import load_model
from rayjobs.pose.options import PRESETS, PoseOptions, Sampling, usual_batch_size

VIDEO_ID = "clip"


def options_for(preset: str, provider: str, may_use_bf16: bool = True) -> PoseOptions:
    """As `extract` would choose them on this machine."""
    lowest = {"cpu": "fp32", "openvino": "bf16" if has_bf16() and may_use_bf16 else "fp32"}.get(
        provider, "fp16-all"
    )
    return replace(PRESETS[preset], precision=lowest if preset == "--fastest" else "fp32")


def main() -> None:
    job = SimpleNamespace(**json.loads(sys.argv[1]))
    preset = job.contender.partition(" ")[2]
    options = options_for(preset, job.provider, job.may_use_bf16)
    sampling = Sampling(job.fps, options=replace(options, detector_channels="rgb"))  # as the peers get them
    settings, size, model = asdict(sampling.options), tuple(job.size), resolve(job.model)
    loaded = load_model(model, sampling.options, job.provider, usual_batch_size(PRESETS[preset]), job.threads)

    with (
        closing(SegmentRunner(loaded, sampling, job.threads)) as runner,
        tempfile.TemporaryDirectory() as dataset,
    ):
        start = time.perf_counter()
        frames, _ = runner.estimate(job.video, range(1, job.frames + 1))
        if loaded.runtime.warnings:
            sys.exit("The product stepped down, so this would not be the figure that was asked for.")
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
        Path(job.out).write_bytes(Path(dataset, layout.POSES).read_bytes())
    print(rate)


if __name__ == "__main__":
    main()
