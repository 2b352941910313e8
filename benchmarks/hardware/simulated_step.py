"""One round of simulated_gpu.py, in a process of its own. It also runs on the release faa2990.

The last line printed is its answer, as JSON.
"""

import copy
import json
import sys
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from rayjobs.extract.segment import SegmentRunner
from rayjobs.models.catalogue import resolve
from rayjobs.pose.loading import LoadedModel, load_model
from rayjobs.pose.options import PRESETS, Sampling
from rayjobs.video.reader import Video
from tests.support.gpu_clock import H100
from tests.support.simulated_gpu import SimulatedGpu

CORES = 7  # that a GPU commonly gets
WARM_UP_FRAMES = 12
DECODE_S = 0.0005
"""Short enough to be no limit. As in FFmpeg, the thread lets go of the interpreter meanwhile."""


def skip_decoding(job: SimpleNamespace, model: LoadedModel, patch: pytest.MonkeyPatch) -> None:
    """Every frame is the first one again. Unless `job.uploads`, it is on the device already."""
    video = Video(Path(job.video))
    frame, _ = next(video.select(1, 2))
    ((_, prepared),) = model.reader.read(video, range(1, 2))

    def select(_: Video, start: int, stop: int, *__: object) -> Iterator[tuple[object, range]]:
        for number in range(start, stop):
            time.sleep(DECODE_S)
            yield frame, range(number, number + 1)

    def read(_: Video, numbers: range) -> Iterator[tuple[int, object]]:
        return ((number, copy.copy(prepared)) for number in numbers)

    if job.uploads:
        patch.setattr(Video, "select", select)
    else:
        patch.setattr(model.reader, "read", read)


def network_threads_cpu_s() -> float:
    threads = [one for one in threading.enumerate() if one.name.startswith(("network", "window"))]
    return sum(time.clock_gettime(time.pthread_getcpuclockid(thread.ident)) for thread in threads)


def measure(job: SimpleNamespace) -> dict[str, float]:
    patch = pytest.MonkeyPatch()
    gpu = SimulatedGpu(patch)
    options = replace(PRESETS[job.preset], precision=job.precision)
    model = load_model(resolve(job.model), options, "cuda", job.batch_size, CORES)
    with closing(SegmentRunner(model, Sampling(options=options), CORES)) as runner:
        runner.estimate(job.video, range(1, WARM_UP_FRAMES + 1))  # The answers that it repeats from here on.
        assert not model.runtime.warnings, model.runtime.warnings
        gpu.clock = H100
        skip_decoding(job, model, patch)
        segments = [range(1, job.segment_frames + 1)] * (job.frames // job.segment_frames)
        cpu_s = network_threads_cpu_s()
        gpu.waits = 0
        started = time.perf_counter()
        with ThreadPoolExecutor(job.segments_at_once) as callers:
            done = list(callers.map(runner.estimate, [job.video] * len(segments), segments))
        elapsed_s = time.perf_counter() - started
        cpu_s = network_threads_cpu_s() - cpu_s
    frames = sum(len(found) for found, _ in done)
    assert frames == sum(len(found.people) for found, _ in done) == sum(map(len, segments))
    return {
        "rate": frames / elapsed_s,
        "busy": model.runtime.device.stream.busy_s / elapsed_s,
        "starved": sum(seconds["wait"] for _, seconds in done) / elapsed_s,
        "host_ms": 1000 * cpu_s / frames,
        "waits": gpu.waits / frames,
    }


if __name__ == "__main__":
    print(json.dumps(measure(SimpleNamespace(**json.loads(sys.argv[1])))))
