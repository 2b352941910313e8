"""The per-pixel operations on a real GPU, beside OpenCV on one core."""

import sys
from collections.abc import Callable
from functools import partial

import cv2
import numpy as np

from benchmarks.support.harness import in_turns, new_parser, report, say, seconds
from rayjobs.device import Cpu, Device, DeviceError, Gpu
from rayjobs.hardware import visible_gpus
from rayjobs.pose.ops.cuda import CudaOperations, kernel_source
from rayjobs.pose.ops.kernel_check import differing_operations, fixed_picture
from rayjobs.pose.ops.opencv import OpenCvOperations
from rayjobs.pose.ops.operations import MAX_PEOPLE, Levels, Operations, Rectangle, cell_count

FRAME, DETECTOR, CROP = (896, 512), (640, 640), (288, 384)
BATCH = 8
OPENCV = "OpenCV"


def steps(device: Device, operations: Operations) -> dict[str, Callable[[], object]]:
    """DWPose's steps at their real sizes."""

    def on_device(values: np.ndarray) -> object:
        array = device.zeros(values.shape)
        device.write(array, values)
        return array

    random = np.random.default_rng(0)
    frames = [fixed_picture(FRAME, seed) for seed in range(BATCH)]
    images = device.upload(*frames)
    device.join_uploads()
    boxes, peaks = device.zeros((1, MAX_PEOPLE, 5)), device.zeros((BATCH, 133, 3))
    boxed, cropped = (device.zeros((BATCH, 3, height, width)) for width, height in (DETECTOR, CROP))
    cells = random.random((cell_count(DETECTOR), 85)) / 2
    cells[:, 2:4] = 3
    for first in (2000, 2030, 4000):  # Three people, each seen by ten cells.
        cells[first : first + 5, 4:6] = cells[first + 80 : first + 85, 4:6] = 0.9
    simcc = [on_device(random.random((BATCH, 133, 2 * side))) for side in CROP]
    matrices = np.array([[[1.3, 0, 200], [0, 1.3, 5]]] * BATCH)
    places = [Rectangle(0, 0, 640, 365)] * BATCH
    return {
        f"letterbox of {BATCH}": partial(operations.letterbox, images, places, 114, Levels(), boxed),
        "boxes": partial(operations.find_boxes, on_device(cells[None]), DETECTOR, 0.7, boxes),
        f"crop of {BATCH}": partial(operations.crop, images, matrices, Levels.between(-2, 2), cropped),
        f"peaks of {BATCH}": partial(operations.find_peaks, *simcc, peaks),
        f"upload of {BATCH}": partial(device.upload, *frames),
    }


def microseconds(device: Device, step: Callable[[], object], calls: int) -> float:
    marker = device.zeros((1,))

    def repeat() -> None:
        for _ in range(calls):
            step()
        device.join_uploads()
        device.download(marker)  # Waits for the kernels.

    repeat()
    return seconds(repeat) / calls * 1e6


def main() -> None:
    parser = new_parser(__doc__)
    parser.add_argument("--calls", type=int, default=200, help="in each round")
    options = parser.parse_args()
    if not visible_gpus():
        say("There is no GPU, so there is nothing to measure.")
        return
    try:
        gpu = Gpu()
        kernels = CudaOperations(gpu, gpu.compile(kernel_source()))
    except DeviceError as error:
        sys.exit(str(error))
    if differing := differing_operations(gpu, kernels):
        sys.exit(f"These kernels give wrong answers: {', '.join(differing)}")

    cv2.setNumThreads(1)
    on_cpu = steps(Cpu(), OpenCvOperations())
    for name, step in steps(gpu, kernels).items():
        contenders = {gpu.name: partial(microseconds, gpu, step, options.calls)}
        baselines = [] if name.startswith("upload") else [OPENCV]
        if baselines:
            contenders[OPENCV] = partial(microseconds, Cpu(), on_cpu[name], options.calls)
        samples = in_turns(contenders, options.rounds)
        key = f"kernel_{name.split()[0]}"
        report(key, name, "microseconds", samples, baselines=baselines, lower_is_better=True)


if __name__ == "__main__":
    main()
